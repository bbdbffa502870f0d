gpucached(8)

# NAME

@NAME@

# SYNOPSIS

@SYNOPSIS@

# DESCRIPTION

@DESCRIPTION@

Under systemd, *gpucached.service* serves all users, and *gpucached@*_ACCOUNT_ or
the user unit serves one. Named buffers then survive a restart, but not a stop.
Elsewhere *--hold* and *--store* let them survive the daemon.

*gpucached.conf*(5) lists the settings, and so does *--help*.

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

_$STATE_DIRECTORY_, or else _$XDG_STATE_HOME/gpucache_, or else the socket's folder
	What *gpucachectl limit* has set, and the recent events, for the next daemon.

# EXIT STATUS

@EXIT_STATUS@

# EXAMPLES

@EXAMPLES@

# SEE ALSO

*gpucachectl*(1), *gpucached.conf*(5), *gpucache*(7), *gpucache-exporter*(8)

_operations.md_, _daemon.md_ and _security.md_, in _share/doc/gpucache_
