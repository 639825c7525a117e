"""Held-out measures, statistics, figures and the report."""
