"""A sweep's grid: its cells, and the settings of each."""

import dataclasses
import functools
import itertools
import urllib.parse
from typing import Any

from ec2_jax.analysis.scores import Cell
from ec2_jax.config import recast
from ec2_jax.envs.metaworld.tasks import METAWORLD
from ec2_jax.envs.tasks import TASKS
from ec2_jax.methods import plugins
from ec2_jax.stages.configs import JOINT_TASKS, FewShotConfig, PretrainConfig, SweepConfig
from ec2_jax.stages.presets import with_preset


def cells_of(config: SweepConfig) -> list[Cell]:
    readable = {}
    for method in config.methods:
        plugins.check_carries_policy(model := settings_of(config, method).model)
        readable[method] = plugins.resolve(model, "method").modalities
        if set(config.instructions).isdisjoint(readable[method]):
            plugins.check_carries_policy(model, *config.instructions)
    axes = (
        config.seeds,
        config.methods,
        config.cell_tasks(),
        config.cameras,
        config.counts,
        config.instructions,
    )
    cells = itertools.starmap(Cell, itertools.product(*axes))
    cells = (cell for cell in cells if cell.instruction in readable[cell.method])  # type: ignore[assignment]
    # A method that does not listen gives the same policy under either kind of instruction.
    deaf = {m for m in config.methods if not plugins.resolve(settings_of(config, m).model, "method").listens}
    return list(
        dict.fromkeys(cell._replace(instruction="text") if cell.method in deaf else cell for cell in cells)
    )


def settings_of(config: SweepConfig, method: str, seed: int = 0) -> PretrainConfig:
    """What pre-trains `METHOD` or `METHOD@PRESET`."""
    varied = _varied(config, method)
    model = dataclasses.replace(varied.model, method=method.partition("@")[0])
    return recast(varied, PretrainConfig, seed=seed, model=model)


def model_name(config: SweepConfig, cell: Cell) -> str:
    """A preset that changes nothing in pre-training shares the plain method's model."""
    plain = cell.method.partition("@")[0]
    shares = settings_of(config, plain) == settings_of(config, cell.method)
    return name_of((cell.seed, plain if shares else cell.method))


def fit_settings(config: SweepConfig, cell: Cell) -> FewShotConfig:
    varied, tasks = _varied(config, cell.method), JOINT_TASKS.get(cell.task, (cell.task,))
    recording = dataclasses.replace(varied.demonstrations, camera=cell.camera, count=cell.demonstrations)
    if (
        len(tasks) > 1 and TASKS[tasks[0]].suite is METAWORLD
    ):  # The Kitchen's tasks have the same starts already.
        recording = dataclasses.replace(recording, starts_from=tasks[0])
    # One policy gets the steps that its tasks' own would have had between them.
    fitting = dataclasses.replace(varied.fitting, steps=len(tasks) * varied.fitting.steps)
    changes: dict[str, Any] = {"seed": cell.seed, "data": (), "tasks": tasks, "instruction": cell.instruction}
    return recast(varied, FewShotConfig, demonstrations=recording, fitting=fitting, **changes)


def name_of(parts: tuple[Any, ...]) -> str:
    return urllib.parse.quote("_".join(map(str, parts)), safe="@")


@functools.cache
def _varied(config: SweepConfig, method: str) -> SweepConfig:
    preset = method.partition("@")[2]
    return with_preset(config, preset) if preset else config
