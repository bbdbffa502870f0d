gpucache-exporter(8)

# NAME

@NAME@

# SYNOPSIS

@SYNOPSIS@

# DESCRIPTION

@DESCRIPTION@

# OPTIONS

@OPTIONS@

# FILES

_share/gpucache/alerts.yml_
	Alert rules for Prometheus.

# EXIT STATUS

@EXIT_STATUS@

# EXAMPLES

@EXAMPLES@

# SEE ALSO

*gpucachectl*(1), *gpucached*(8)
