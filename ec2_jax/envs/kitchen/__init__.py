"""Franka Kitchen: the five tasks of the paper, in the scene that gymnasium-robotics ships."""
