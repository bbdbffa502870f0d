gpucached(8)

# NAME

gpucached - cache a node's GPU memory for all its processes

# SYNOPSIS

@SYNOPSIS@

# DESCRIPTION

*gpucached* owns the memory of a node's GPUs, and some host memory, and leases it
in segments to programs that allocate through *gpucache*(7). What one leaves idle
it reclaims for whichever needs it, never while the GPU still uses it. With no
GPU or no driver it says so, and serves host memory alone. For a driver that is
not ready it waits.

It stays in the foreground, logs to standard error, and listens on one Unix
socket. It serves its own user and root, or with *users=all* everybody.

Under systemd, *gpucached.service* serves all users, and *gpucached@*_ACCOUNT_ or
the user unit serves one. Named buffers then survive a restart, but not a stop.
Elsewhere *--hold* and *--store* let them survive the daemon.

# OPTIONS

@OPTIONS@

# SIGNALS

*SIGHUP*
	Reads the file again. If it is bad, the old settings stay.

*SIGINT*, *SIGTERM*
	Stops. Clients keep their blocks, and reconnect to the next daemon.

# FILES

_/etc/gpucache/gpucached.conf_
	The settings, which need not exist; see *gpucached.conf*(5).

_/run/gpucached/gpucached.sock_
	The socket of the daemon for all users.

# EXIT STATUS

@EXIT_STATUS@

# EXAMPLES

@EXAMPLES@

# SEE ALSO

*gpucachectl*(1), *gpucached.conf*(5), *gpucache*(7), *gpucache-exporter*(8)

_operations.md_, _daemon.md_ and _security.md_, in _share/doc/gpucache_
