"""A policy in, scores out."""
