"""`sweep`: a grid of methods, tasks, cameras, demonstrations and seeds, in shards that may run at once."""

import dataclasses
import itertools
import logging
import shutil
import time
import urllib.parse
from pathlib import Path
from typing import Any

import filelock

from ec2_jax import files, remote
from ec2_jax.analysis import sections, tables
from ec2_jax.analysis.report import Section
from ec2_jax.analysis.tables import Cell
from ec2_jax.config import ModelConfig, recast
from ec2_jax.envs.tasks import TASKS
from ec2_jax.errors import UserError
from ec2_jax.methods import plugins
from ec2_jax.policy.model import Model, load_model
from ec2_jax.stages.configs import FewShotConfig, PretrainConfig, SweepConfig
from ec2_jax.stages.demonstrations import gather
from ec2_jax.stages.few_shot import fit_head, online_successes
from ec2_jax.stages.pretrain import pretrain
from ec2_jax.stages.scoring import own_setup, score
from ec2_jax.stages.workdir import Outcome, Results, opened, write_results

_LOG = logging.getLogger(__name__)


def run(config: SweepConfig, workdir: files.PathLike) -> Results:
    cells, began = _grid(config), time.monotonic()
    index, count = map(int, config.shard.split("/"))
    # Neighbours share a model and demonstrations, so a shard takes a run of them.
    own = cells[len(cells) * index // count : len(cells) * (index + 1) // count]
    with opened(workdir, "sweep", config, shared=True) as folder:
        sweep = _Sweep(config, folder)
        due = [cell for cell in own if not sweep.path(cell).exists()]
        models = len({cell[:2] for cell in due})
        message = "To do: %d of the %d cells, with %d pre-trained model(s) and %d episodes."
        _LOG.info(message, len(due), len(cells), models, len(due) * config.evaluation.episodes)
        failures = {}
        for cell in due:
            try:
                sweep.finish(cell)
            except Exception as error:
                failures[_name(cell)] = str(error) if isinstance(error, UserError | OSError) else repr(error)
                _LOG.error(
                    "error: %s failed, and will be tried again next time: %s",
                    _name(cell),
                    failures[_name(cell)],
                )
        with filelock.FileLock(folder / ".results.lock"):
            write_results(folder, "sweep", config, sweep.outcome(cells, failures), time.monotonic() - began)
            return files.read_json(folder / "results.json", "results")


def _grid(config: SweepConfig) -> list[Cell]:
    readable = {}
    for method in config.methods:
        plugins.check_carries_policy(model := _model_config(config, method))
        readable[method] = plugins.resolve(model, "method").modalities
        if set(config.instructions).isdisjoint(readable[method]):
            plugins.check_carries_policy(model, *config.instructions)
    axes = config.seeds, config.methods, config.tasks, config.cameras, config.counts, config.instructions
    cells = itertools.starmap(Cell, itertools.product(*axes))
    return [cell for cell in cells if cell.instruction in readable[cell.method]]


def _model_config(config: SweepConfig, method: str) -> ModelConfig:
    return dataclasses.replace(config.model, method=method)


def _name(parts: tuple[Any, ...]) -> str:
    return urllib.parse.quote("_".join(map(str, parts)))


class _Sweep:
    def __init__(self, config: SweepConfig, folder: Path) -> None:
        self._config, self._folder = config, folder
        self._models: dict[tuple[int, str], Model | Exception] = {}

    def path(self, cell: Cell) -> Path:
        return self._folder / "cells" / f"{_name(cell)}.json"

    def finish(self, cell: Cell) -> None:
        fit = self._folder / "fits" / _name(cell)
        # Another run, sharded otherwise, may be at the same cell.
        with self._lock(cell):
            if self.path(cell).exists():
                return
            recording = dataclasses.replace(
                self._config.demonstrations, camera=cell.camera, count=cell.demonstrations
            )
            config = recast(
                self._config,
                FewShotConfig,
                seed=cell.seed,
                data=(),
                tasks=(cell.task,),
                demonstrations=recording,
                instruction=cell.instruction,
            )
            model = self._model(cell.seed, cell.method)
            policy = fit_head(config, model, fit, gather(config, model, recorded=max(self._config.counts)))
            record = score(policy, own_setup(policy, cell.task), config).record()
            files.write_json(
                self.path(cell),
                "results",
                {"cell": cell._asdict(), "record": record, **online_successes(fit)},
            )
            shutil.rmtree(fit)
        _LOG.info("%s: %s", _name(cell), sections.rate(*sections.pooled([record])))
        if mirror := remote.mirror_of(self._folder):
            mirror.push()

    def outcome(self, cells: list[Cell], failures: dict[str, str]) -> Outcome:
        """Of every shard's cells so far."""
        records = {
            cell: files.read_json(path, "results")["record"]
            for cell in cells
            if (path := self.path(cell)).exists()
        }
        rates = {cell: records[cell]["success_rate"] if cell in records else None for cell in cells}
        scores = tables.group_scores(rates, {task: TASKS[task].suite.key for task in self._config.tasks})
        summary: dict[str, float] = {"cells": len(cells), "finished": len(records), "failed": len(failures)}
        summary |= {
            f"success_{'_'.join(map(str, group))}": float(x.mean())
            for group, x in scores.items()
            if x is not None
        }
        rules = list(
            dict.fromkeys(sections.rule_in_words(each["horizon"], each["rule"]) for each in records.values())
        )
        table = tables.success_section(scores, self._config.methods)
        shown = [dataclasses.replace(table, text=" ".join([*rules, table.text]))]
        shown += [Section("Failed cells", table=[("Cell", "Error"), *failures.items()])] * bool(failures)
        return Outcome(summary, {"protocols": rules, "failures": failures}, shown)

    def _model(self, seed: int, method: str) -> Model:
        """Keeps the latest, or its error, so that a failed pre-training is not repeated for each cell."""
        if (key := (seed, method)) not in self._models:
            config = recast(
                self._config, PretrainConfig, seed=seed, model=_model_config(self._config, method)
            )
            folder = self._folder / "models" / _name(key)
            try:
                with self._lock(key):
                    if not (folder / "model").exists():
                        pretrain(config, folder, measure=False)
                self._models = {key: load_model(folder / "model")}
            except Exception as error:
                self._models = {key: error}
        if isinstance(model := self._models[key], Exception):
            raise model
        return model

    def _lock(self, parts: tuple[Any, ...]) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / ".locks" / _name(parts))
