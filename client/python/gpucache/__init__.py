"""GPU memory from a cache that every process on the node shares."""
