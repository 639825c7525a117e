"""Frozen models and policies as users hold them: batched, streaming and on disk."""
