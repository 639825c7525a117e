"""The two sides of `benchmarks.peer`. Each job runs in a process of its own."""
