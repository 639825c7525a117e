"""The one training loop, with its device mesh, checkpoints and metric writers."""
