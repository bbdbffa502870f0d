gpucachectl(1)

# NAME

gpucachectl - watch and control gpucached, run jobs under it, and replay traces

# SYNOPSIS

@SYNOPSIS@

# DESCRIPTION

*gpucachectl* shows who holds a node's GPU memory and why a request failed, sets
limits, runs jobs within them, and moves files in and out of named buffers.
*replay* and *inspect* read allocation traces, to draw them or to size a node.

Only an administrator sees other users' processes, or sets a limit: root or the
daemon's user outside a container, or a member of its *admin_group*.

In *run*, *replay*, *doctor* and the commands on buffers, cuda:_N_ follows your
*CUDA_VISIBLE_DEVICES*. In the others it is the daemon's number for the GPU.

# COMMANDS

@COMMANDS@

# OPTIONS

@OPTIONS@

# ENVIRONMENT

*GPUCACHE_SOCKET*, *GPUCACHE_OPTIONS*, *GPUCACHE_JOB*, *GPUCACHE_JOB_LIMITED*
	See *gpucache*(7).

*NO_COLOR*
	If it is set and not empty, there is no colour. There is never any unless
	the output is a terminal.

*TMPDIR*
	Where *replay --fit* keeps the sockets of its own daemons.

# EXIT STATUS

@EXIT_STATUS@

# EXAMPLES

@EXAMPLES@

# SEE ALSO

*gpucache*(7), *gpucached*(8), *gpucache-exporter*(8)

_gpucachectl.md_, _monitoring.md_ and _replay.md_, in _share/doc/gpucache_, have
the keys of the JSON, the metrics and the format of a trace.
