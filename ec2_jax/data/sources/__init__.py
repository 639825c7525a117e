"""Readers of the layouts in which users keep their data."""
