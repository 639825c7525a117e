"""A sweep's grid, its cells and its tables."""
