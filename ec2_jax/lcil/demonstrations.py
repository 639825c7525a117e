"""The controller's trajectories and their sentences, as batches."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ec2_jax.lcil import car, grammar, town

_NOISE = 0.25  # It takes the car off the line, so that the demonstrations show how to come back.
_SENTENCES = {False: 2000, True: 200}  # For each route: to train on, and held out.


class Commands(NamedTuple):
    tokens: Int[Any, "batch token"]
    routes: Int[Any, "batch"]  # Places in `town.ROUTES`. Only CIL reads them.


class Lessons(NamedTuple):
    commands: Commands
    observations: Float[Any, "batch state 4"]
    actions: Float[Any, "batch state 2"]


def episodes(routes: Sequence[town.Route], count: int, rng: np.random.Generator) -> tuple[Any, Any, Any]:
    """The routes in turn: their places in `routes`, their centre lines, and a key for each start."""
    turns = np.arange(count) % len(routes)
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), count)
    return turns, np.stack([town.centre_line(route) for route in routes])[turns], keys


@jax.jit
@jax.vmap
def _demonstrate(line: car.Line, key: Any) -> car.Drive:
    return car.drive(functools.partial(car.controller, line), line, key, _NOISE)


class Demonstrations:
    def __init__(self, routes: Sequence[town.Route], count: int, seed: int, held_out: bool) -> None:
        rng = np.random.default_rng([seed, held_out])
        self.routes, self._numbers = (
            routes,
            np.array([town.ROUTES.index(route) for route in routes], np.int32),
        )
        turns, lines, keys = episodes(routes, count, rng)
        self.drives: car.Drive = jax.device_get(_demonstrate(lines, keys))
        # Grouped by route, so that a sentence can be given several states of its own.
        order = np.argsort(turns, kind="stable")
        kept = self.drives.under_way[order]
        self.observations, self.actions = (
            self.drives.observations[order][kept],
            self.drives.actions[order][kept],
        )
        self._counts = np.bincount(turns, self.drives.under_way.sum(1)).astype(int)
        self._firsts = np.cumsum(self._counts) - self._counts
        self._owners = np.repeat(np.arange(len(routes)), self._counts)
        self.sentences = [grammar.draw(route, _SENTENCES[held_out], rng, held_out) for route in routes]
        self.tokens = np.array([[grammar.encode(each) for each in own] for own in self.sentences])

    def __len__(self) -> int:
        return len(self.actions)

    def commands(self, turns: Int[np.ndarray, "batch"], rng: np.random.Generator) -> Commands:
        return Commands(
            self.tokens[turns, rng.integers(self.tokens.shape[1], size=len(turns))], self._numbers[turns]
        )

    def sample(self, rng: np.random.Generator, size: int, states: int) -> Lessons:
        turns = self._owners[rng.integers(len(self), size=size)]
        rows = self._firsts[turns, None] + rng.integers(self._counts[turns, None], size=(size, states))
        return Lessons(self.commands(turns, rng), self.observations[rows], self.actions[rows])

    def everything(self, rng: np.random.Generator) -> Lessons:
        """Each state once, under a sentence of its own."""
        return Lessons(self.commands(self._owners, rng), self.observations[:, None], self.actions[:, None])
