"""The map and its behaviours: a main road with three junctions, and a block on each side of each.

A turn takes the car round the block and back onto the main road. Lengths are in units of 10 metres.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

LANDMARKS = ("bakery", "school", "church")  # One at each junction, from south to north.
SIDES = {"left": -1, "straight": 0, "right": 1}
HALF_WIDTH = 0.35  # Of a road.
BLOCK_WIDTH, BLOCK_LENGTH = 1.5, 2.0
RUN_OUT = 1.0  # Of a centre line past its finish, so that the controller always has a point to aim at.
_SPACING = 3.0
_POINTS = 500

Route = tuple[str, ...]  # What to do at each junction; "" at one that the behaviour does not pass.


def junction(number: int) -> float:
    """How far north it is."""
    return 1.0 + _SPACING * number


def corners(route: Route) -> Float[np.ndarray, "corner 2"]:
    """From the start to the finish."""
    passed = [number for number, turn in enumerate(route) if turn]
    points = [(0.0, junction(passed[0]) - 1)]
    for number in passed:
        near, side = junction(number), BLOCK_WIDTH * SIDES[route[number]]
        points += [(0, near), (side, near), (side, near + BLOCK_LENGTH), (0, near + BLOCK_LENGTH)]
    return np.array([*points, (0, junction(passed[-1] + 1))])


def centre_line(route: Route) -> Float[np.ndarray, "point 2"]:
    """Evenly spaced, and as many for every route."""
    points = corners(route)
    points = np.vstack([points, points[-1] + (0, RUN_OUT)])
    along = np.cumsum([0, *np.linalg.norm(np.diff(points, axis=0), axis=1)])
    places = np.linspace(0, along[-1], _POINTS)
    return np.stack([np.interp(places, along, axis) for axis in points.T], axis=1, dtype=np.float32)


def _routes(*initials: str) -> tuple[Route, ...]:
    turns = {turn[0]: turn for turn in SIDES}
    return tuple(tuple(turns[letter] for letter in each) for each in initials)


MULTI = tuple(tuple(turn * (at == number) for at in range(3)) for number in range(3) for turn in SIDES)
WHOLE = tuple(itertools.product(SIDES, repeat=3))
ROUTES: tuple[Route, ...] = (*MULTI, *WHOLE)
COMPOSITE = _routes("lsr", "rls", "srl")
AMBIGUOUS = _routes("lss")  # The first composite behaviour up to the church, then the second.
# Every pair of turns comes once, so no turn gives another away.
_BALANCED = tuple(route for route in WHOLE if sum(SIDES[turn] for turn in route) % 3 == 0)


class Experiment(NamedTuple):
    title: str
    trained_on: tuple[Route, ...]
    tested_on: tuple[Route, ...]


EXPERIMENTS = {
    "multi": Experiment("Multi-confusion", MULTI, MULTI),
    "composite": Experiment("Composite-confusion", COMPOSITE, COMPOSITE),
    "ambiguous": Experiment("Composite-ambiguous", COMPOSITE, AMBIGUOUS),
    "harder": Experiment(
        "Harder ambiguous", _BALANCED, tuple(each for each in WHOLE if each not in _BALANCED)
    ),
}
