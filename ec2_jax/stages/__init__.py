"""One `run(config, workdir)` per command, with the work directories and the cache."""
