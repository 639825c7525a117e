"""Trains and tests the drivers of one repeat of L-CIL's experiments."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ec2_jax.config import LcilConfig
from ec2_jax.lcil import town
from ec2_jax.lcil.demonstrations import Demonstrations, Lessons, episodes
from ec2_jax.lcil.driver import TrainedDriver
from ec2_jax.lcil.methods import Driver, Word2Vec
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.training.loop import Monitor, train
from ec2_jax.training.metrics import read_metrics

_BLOCK = 256
_DRAWN_DRIVES = 18
_DRAWN_SENTENCES = 40  # Of each route.


class Repeat:
    """One seed's demonstrations of one collection of routes, and its word vectors. All methods share them."""

    def __init__(self, config: LcilConfig, routes: tuple[town.Route, ...], seed: int, folder: Path) -> None:
        self._config, self._seed, self._folder = config, seed, folder
        self._data = Demonstrations(routes, config.trajectories, seed, held_out=False)
        self._tests = {
            name: Demonstrations(each.tested_on, config.test_trajectories, seed, held_out=True)
            for name, each in town.EXPERIMENTS.items()
            if each.trained_on == routes
        }
        sentences = self._data.tokens.reshape(-1, self._data.tokens.shape[-1])
        self._words = train(
            Word2Vec(config.driver.word_size),
            lambda rng, size: sentences[rng.integers(len(sentences), size=size)],
            config.words,
            seed=seed,
            folder=folder / "word2vec",
            description="",
        )["params"]["words"]

    def fit(self, method: str) -> TrainedDriver:
        config, module = self._config, Driver(self._config.driver, method)
        training, states = config.driving, config.driver.states_per_sentence
        epoch = -(-len(self._data) // (training.batch_size * states))
        if config.epochs:
            # Rounded, so that repeats of nearly equal length share a compiled program.
            steps = training.log_every * max(1, round(config.epochs * epoch / training.log_every))
            training = dataclasses.replace(training, steps=steps)

        def run(name: str, freeze_from: float, monitor: Monitor | None = None) -> TrainedDriver:
            variables = train(
                module,
                functools.partial(self._data.sample, states=states),
                training,
                seed=self._seed,
                folder=self._folder / name,
                description="",
                constants={"words": self._words, "freeze_from": np.float32(freeze_from)},
                monitor=monitor,
            )
            return TrainedDriver(module, variables)

        if not (method == "lcil" and config.driver.freeze_encoder):
            return run(method, 1)
        # The best point is known only afterwards. Training repeats exactly, so a second run can stop there.
        checked = self._data.sample(np.random.default_rng([self._seed, 2**31]), _BLOCK, 1)

        def encoding_loss(variables: Any) -> dict[str, float]:
            return {"encoding_loss": float(_losses(module, variables, checked)["reconstruction"])}

        driver = run(method, 1, Monitor(encoding_loss, training.log_every))
        best = min(read_metrics(self._folder / method), key=lambda row: row["encoding_loss"])["step"]
        return driver if best == training.steps else run(f"{method}-frozen", best / training.steps)

    def test(self, driver: TrainedDriver) -> dict[str, Any]:
        """By experiment. Every method meets the same sentences and starts."""
        records = {}
        for name, data in self._tests.items():
            rng = np.random.default_rng([self._seed, 2])
            errors = in_blocks(
                functools.partial(_errors, driver.module, driver.variables), _BLOCK, data.everything(rng)
            )
            turns, lines, keys = episodes(data.routes, self._config.episodes, rng)
            drives = driver.drive_all(data.commands(turns, rng), lines, keys)
            records[name] = {
                "action_error": float(errors.mean()),
                "followed": drives.followed.astype(int).tolist(),
                "paths": [
                    seen[going, :2].astype(float).round(2).tolist()
                    for seen, going in zip(
                        drives.observations[:_DRAWN_DRIVES], drives.under_way, strict=False
                    )
                ],
            }
            if driver.module.method in ("elcil", "lcil"):
                turns = np.repeat(np.arange(len(data.routes)), _DRAWN_SENTENCES)
                contexts = in_blocks(
                    functools.partial(_contexts, driver.module, driver.variables),
                    _BLOCK,
                    data.commands(turns, rng),
                )
                records[name]["contexts"] = (
                    contexts.reshape(len(data.routes), _DRAWN_SENTENCES, -1).astype(float).round(3).tolist()
                )
        return records


@functools.partial(jax.jit, static_argnums=0)
def _losses(module: Driver, variables: Any, lessons: Lessons) -> Any:
    return module.apply(variables, lessons, None, 0.0, method="loss")[1]


@functools.partial(jax.jit, static_argnums=0)
def _errors(module: Driver, variables: Any, lessons: Lessons) -> Any:
    told = module.apply(variables, lessons.commands, method="read")
    return ((module.apply(variables, told, lessons.observations, method="act") - lessons.actions) ** 2).mean(
        (1, 2)
    )


@functools.partial(jax.jit, static_argnums=0)
def _contexts(module: Driver, variables: Any, commands: Any) -> Any:
    reading: Any = module.apply(variables, commands, method="read")
    return reading.context
