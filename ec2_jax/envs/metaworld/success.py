"""Upstream's success tests, restated for the device. The tests compare the two at every step."""

from typing import Any, NamedTuple

import numpy as np


class View(NamedTuple):
    """The state of either engine, by name."""

    model: Any  # An MjModel.
    data: Any
    goal: Any

    def body(self, name: str) -> Any:
        return self.data.xpos[self.model.body(name).id]

    def site(self, name: str) -> Any:
        return self.data.site_xpos[self.model.site(name).id]

    def joint(self, name: str) -> Any:
        return self.data.qpos[self.model.joint(name).qposadr[0]]


def _within(offset: Any, distance: float) -> Any:
    return (offset**2).sum() <= distance**2


def ring_on_peg(view: View) -> Any:
    offset = view.goal - view.site("RoundNut")
    return _within(offset[:2], 0.02) & (offset[2] > 0)


def block_in_bin(view: View) -> Any:
    return _within(view.body("obj") - view.goal, 0.05)


def button_down(view: View, tolerance: float = 0.024) -> Any:
    return _within(view.body("button")[2] + 0.193 - view.goal[2], tolerance)


def button_down_for_r3m(view: View) -> Any:
    """R3M's fork of MetaWorld has the tolerance of an earlier release."""
    return button_down(view, 0.02)


def drawer_out(view: View) -> Any:
    return _within(view.body("drawer_link") + np.array([0, -0.16, 0]) - view.goal, 0.03)


def nail_in(view: View) -> Any:
    return view.joint("NailSlideJoint") > 0.09


def faucet_open(view: View) -> Any:
    return _within(view.site("handleStartOpen") + np.array([-0.04, 0, 0.02]) - view.goal, 0.07)


def faucet_closed(view: View) -> Any:
    return _within(view.site("handleStartClose") + np.array([0, 0, -0.01]) - view.goal, 0.07)
