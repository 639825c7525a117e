"""A sweep's grid: its cells, and the settings of each."""

import dataclasses
import functools
import itertools
import urllib.parse
from typing import Any

from ec2_jax import mt50, plugins
from ec2_jax.commands import FewShotConfig, PretrainConfig, SweepConfig, policy_settings
from ec2_jax.config import Modality, recast
from ec2_jax.envs.tasks import is_gymnasium
from ec2_jax.methods.base import check_carries_policy
from ec2_jax.presets import head_settings, with_preset
from ec2_jax.sweeps.scores import Cell


def cells_of(config: SweepConfig) -> list[Cell]:
    kinds = {method: _instruction_kinds(config, method) for method in config.methods}
    axes = config.seeds, config.methods, config.cell_tasks(), config.cameras, config.counts
    return [Cell(*place, kind) for place in itertools.product(*axes) for kind in kinds[place[1]]]


def _instruction_kinds(config: SweepConfig, name: str) -> list[Modality]:
    check_carries_policy(model := settings_of(config, name).model)
    head_settings(_varied(config, name), model)  # A conflict is refused before any cell runs.
    plugins.own_settings(model, "method")
    method = plugins.resolve(model, "method")
    if not method.listens:  # Its policy is the same under either kind.
        return ["text"]
    kinds = [kind for kind in config.instructions if kind in method.modalities]
    if not kinds:
        check_carries_policy(model, *config.instructions)
    return kinds


def settings_of(config: SweepConfig, method: str, seed: int = 0) -> PretrainConfig:
    """What pre-trains `METHOD` or `METHOD@PRESET`."""
    varied = _varied(config, method)
    model = dataclasses.replace(varied.model, method=method.partition("@")[0])
    if model.method not in plugins.import_paths(model) and any(":" in each for each in config.methods):
        model = dataclasses.replace(model, options=())  # They are for the user's method beside this one.
    return recast(varied, PretrainConfig, seed=seed, model=model)


def model_name(config: SweepConfig, cell: Cell) -> str:
    """A preset that changes nothing in pre-training shares the plain method's model."""
    plain = cell.method.partition("@")[0]
    shares = settings_of(config, plain) == settings_of(config, cell.method)
    return name_of((cell.seed, plain if shares else cell.method))


def fit_settings(config: SweepConfig, cell: Cell) -> FewShotConfig:
    data = (config.demonstrations_from,) if is_gymnasium(cell.task) else ()
    fit = policy_settings(_varied(config, cell.method), cell.task, cell.instruction, data)
    recording = dataclasses.replace(fit.demonstrations, camera=cell.camera, count=cell.demonstrations)
    # Where it is compared with its tasks' own policies, it gets the steps that they had between them.
    policies = 1 if cell.task == mt50.NAME else max(len(fit.tasks), 1)
    fitting = dataclasses.replace(fit.fitting, steps=policies * fit.fitting.steps)
    return dataclasses.replace(fit, seed=cell.seed, demonstrations=recording, fitting=fitting)


def name_of(parts: tuple[Any, ...]) -> str:
    return urllib.parse.quote("_".join(map(str, parts)), safe="@")


@functools.cache
def _varied(config: SweepConfig, method: str) -> SweepConfig:
    preset = method.partition("@")[2]
    return with_preset(config, preset) if preset else config
