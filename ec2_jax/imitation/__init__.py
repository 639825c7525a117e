"""Demonstrations in, a policy out."""
