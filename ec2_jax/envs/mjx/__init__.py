"""Batched physics on the device, through MJX."""

import contextlib
import importlib

# On import, MJX prints that it lacks Warp, which is optional.
with contextlib.redirect_stdout(None):
    importlib.import_module("mujoco.mjx")
