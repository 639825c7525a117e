"""Faster ways to compute what the models define. `benchmarks.kernels` times each against its plain form."""
