"""Files, the cache, buckets and format versions."""
