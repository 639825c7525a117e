"""Batched physics on the device, through MJX."""

import contextlib
import importlib

# On import, MJX prints that it lacks Warp, a back end that this engine does not use.
with contextlib.redirect_stdout(None):
    importlib.import_module("mujoco.mjx")
