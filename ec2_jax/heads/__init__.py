"""Features to actions, each with its loss."""
