"""A sweep's grid: its cells, and the settings of each."""

import dataclasses
import functools
import itertools
import urllib.parse
from typing import Any

from ec2_jax.analysis.scores import Cell
from ec2_jax.config import Modality, recast
from ec2_jax.methods import plugins
from ec2_jax.stages.configs import FewShotConfig, PretrainConfig, SweepConfig, policy_settings
from ec2_jax.stages.heads import head_settings
from ec2_jax.stages.presets import with_preset


def cells_of(config: SweepConfig) -> list[Cell]:
    kinds = {method: _instruction_kinds(config, method) for method in config.methods}
    axes = config.seeds, config.methods, config.cell_tasks(), config.cameras, config.counts
    return [Cell(*place, kind) for place in itertools.product(*axes) for kind in kinds[place[1]]]


def _instruction_kinds(config: SweepConfig, name: str) -> list[Modality]:
    plugins.check_carries_policy(model := settings_of(config, name).model)
    head_settings(_varied(config, name), model)  # A conflict is refused before any cell runs.
    method = plugins.resolve(model, "method")
    if not method.listens:  # Its policy is the same under either kind.
        return ["text"]
    kinds = [kind for kind in config.instructions if kind in method.modalities]
    if not kinds:
        plugins.check_carries_policy(model, *config.instructions)
    return kinds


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
    fit = policy_settings(_varied(config, cell.method), cell.task, cell.instruction)
    recording = dataclasses.replace(fit.demonstrations, camera=cell.camera, count=cell.demonstrations)
    # One policy gets the steps that its tasks' own would have had between them.
    fitting = dataclasses.replace(fit.fitting, steps=len(fit.tasks) * fit.fitting.steps)
    return dataclasses.replace(fit, seed=cell.seed, demonstrations=recording, fitting=fitting)


def name_of(parts: tuple[Any, ...]) -> str:
    return urllib.parse.quote("_".join(map(str, parts)), safe="@")


@functools.cache
def _varied(config: SweepConfig, method: str) -> SweepConfig:
    preset = method.partition("@")[2]
    return with_preset(config, preset) if preset else config
