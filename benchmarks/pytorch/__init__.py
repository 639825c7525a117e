"""The baselines, as a capable PyTorch user would write them. Each takes our weights by their stored names."""
