gpucache-exporter(8)

# NAME

gpucache-exporter - serve gpucached's totals to Prometheus

# SYNOPSIS

@SYNOPSIS@

# DESCRIPTION

*gpucache-exporter* answers HTTP requests for _/metrics_ by asking *gpucached*(8),
which itself never listens on a network. It has no authentication, and serves
nothing about a user or a process; for those, have *gpucachectl metrics --by*
write a file for the node exporter.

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
