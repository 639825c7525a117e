"""Gymnasium, both ways: its environments here, and our tasks there."""
