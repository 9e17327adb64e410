"""Loading, launching, threads and the cache. Nothing here imports xDSL, so a cache hit never does."""
