gpucachectl(1)

# NAME

@NAME@

# SYNOPSIS

@SYNOPSIS@

# DESCRIPTION

*gpucachectl* shows who holds a node's GPU memory and why a request failed, sets
limits, runs jobs within them, and moves files in and out of named buffers.
*replay* and *inspect* read allocation traces, to draw them or to size a node.

@DESCRIPTION@

# OPTIONS

These are for every command. Options must be written in full.

@OPTIONS@

# COMMANDS

@COMMANDS@

# ENVIRONMENT

*GPUCACHE_SOCKET*, *GPUCACHE_OPTIONS*, *GPUCACHE_SHIM*, *GPUCACHE_FRAMEWORKS*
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

In _share/doc/gpucache_, _tutorial.md_ is the place to start, and _glossary.md_ explains
the words. _gpucachectl.md_, _monitoring.md_ and _replay.md_ have
the keys of the JSON, the metrics and the format of a trace.
