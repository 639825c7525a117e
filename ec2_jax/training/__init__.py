"""The one training loop, with its checkpoints and metric writers."""
