gpucached.conf(5)

# NAME

gpucached.conf - settings of gpucached

# SYNOPSIS

_/etc/gpucache/gpucached.conf_

# DESCRIPTION

An INI file of lines _NAME_ = _VALUE_, with comments after a #.
*gpucached --check-config* checks it, and *gpucachectl reload* applies it. Only
*users* and *lease_timeout_ms* need a restart. Its sections are:

*[daemon]*
	The daemon as a whole, and the default of every memory.

*[cuda]*
	Every GPU.

*[host]*, *[pinned]*, *[cuda:*_N_*]*, *[GPU-*_UUID_*]*
	One memory.

*[gpus]*
	Only limits, on all GPUs together.

One memory's section overrides *[cuda]*, which overrides *[daemon]*. Any
*gpucached --set* overrides the file.

A size is like 4096, 512MiB, 2G or 80%. A time is in milliseconds, or like 30s,
5min, 2h or never. Letter case does not matter.

A _segment_ is a piece of memory that the daemon leases to a program, which carves
its blocks from it. It is _idle_ while it has no live block.

A _limit_ is the most that somebody may hold, and a _reservation_ is what nobody
else may take. Each is a size, a percentage of the capacity, or *none*. Outside a
memory's section it is for each GPU, or for host on a node with none.

@SECTIONS@

# EXAMPLES

```
[cuda]
headroom = 2GiB
limit.user = 50%
reserve.group.100 = 10%

[host]
capacity = 4GiB
```

# SEE ALSO

*gpucachectl*(1), *gpucached*(8)

_sharing.md_ and _operations.md_, in _share/doc/gpucache_
