gpucache(7)

# NAME

gpucache - one cache of GPU memory for all the processes on a node

# SYNOPSIS

```
#include <gpucache.h>

void *block;
if (gpucache_malloc(&block, bytes, stream) < 0)
    fprintf(stderr, "%s\\n", gpucache_last_error());
gpucache_free(block, stream);
```

Compile and link with *pkg-config --cflags --libs gpucache*. A program that cannot
be changed joins through *gpucachectl run*.

# DESCRIPTION

The library carves blocks from segments that it leases from *gpucached*(8). A
segment with no live block is idle, and goes to whichever process needs it. So
jobs that are busy at different times fit a GPU that their private caches would
not. Live memory stays where it is, unless its program lets it _sleep_: it then
moves to the host while others need the room, and comes back at the same addresses.

Calls return 0 or a negative errno value, and *gpucache_last_error*() then says
why. A _pool_ serves one memory: cuda:_N_, managed:_N_, pinned or host. A _named
buffer_ is filled once and read by many processes. _gpucache.h_ describes each
call.

# ENVIRONMENT

*GPUCACHE_OPTIONS*
	A comma list of the pool options below, such as *policy=paged,wait_ms=30s*.
	A program's own options override it.

*GPUCACHE_SOCKET*
	The daemon's socket. Without it, the user's own daemon is tried and then
	the node's.

*GPUCACHE_DAEMON_OPTIONS*
	A comma list of settings for a daemon that *daemon=spawn* starts.

*GPUCACHE_CLIENT_NAME*
	The name that *gpucachectl* shows for the process, in place of its program's.

*GPUCACHE_JOB*, *GPUCACHE_JOB_LIMITED*
	Set by *gpucachectl run*, to tell the processes of its job which that is, and
	where it has a limit.

*GPUCACHE_SHIM*
	With _off_, *gpucachectl run* does not count what its command gets from CUDA itself.

*GPUCACHE_FRAMEWORKS*
	With _off_, PyTorch and CuPy are not asked for their own caches under *gpucachectl run*.

*GPUCACHE_TORCH*
	With 1, the Python package makes gpucache PyTorch's allocator.

# POOL OPTIONS

Give them in *GPUCACHE_OPTIONS*, or to *gpucache_pool_open*(). A size is like 4096,
512MiB, 2G or 80%. A time is in milliseconds, or like 30s, 5min, 2h or forever.

@POOL_OPTIONS@

# BUFFER OPTIONS

A named buffer reads only the options that are given with the call.

@BUFFER_OPTIONS@

# SEE ALSO

*gpucachectl*(1), *gpucached.conf*(5), *gpucached*(8)

_tutorial.md_, _glossary.md_, _api.md_, _options.md_ and _python.md_, in _share/doc/gpucache_
