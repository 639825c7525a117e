"""`sweep`: a grid of methods, tasks, cameras, demonstrations and seeds, in shards that may run at once."""

import logging
import operator
import shutil
import time
import urllib.parse
from pathlib import Path
from typing import Any

import filelock

from ec2_jax import mt50
from ec2_jax.analysis import sections
from ec2_jax.commands import JOINT_TASKS, SweepConfig
from ec2_jax.envs.tasks import is_gymnasium
from ec2_jax.errors import UserError
from ec2_jax.evaluation.scoring import score
from ec2_jax.evaluation.setups import own_setup
from ec2_jax.imitation.adaptation import adapt
from ec2_jax.imitation.fitting import fit_head
from ec2_jax.plugins import import_paths
from ec2_jax.policy.model import Model, load_model
from ec2_jax.stages.analyze import r_squared_of
from ec2_jax.stages.few_shot import gather, online_scoring, online_successes
from ec2_jax.stages.pretrain import pretrain
from ec2_jax.stages.workdir import Results, opened, write_results
from ec2_jax.storage import files, remote
from ec2_jax.sweeps import following, grid
from ec2_jax.sweeps.cells import Cells
from ec2_jax.sweeps.costs import describe_cost
from ec2_jax.sweeps.results import sweep_outcome
from ec2_jax.sweeps.scores import Cell

_LOG = logging.getLogger(__name__)


def run(config: SweepConfig, workdir: files.PathLike) -> Results:
    cells, began = grid.cells_of(config), time.monotonic()
    index, count = config.shard_numbers()
    # Neighbours share a model and demonstrations, so a shard takes a run of them.
    own = cells[len(cells) * index // count : len(cells) * (index + 1) // count]
    with opened(workdir, "sweep", config, shared=True) as folder:
        store = Cells(folder)
        sweep, finished = _Sweep(config, folder, store), store.finished()
        due = [cell for cell in own if cell not in finished]
        store.check_one_release(adding=bool(due) and not config.dry_run)
        _LOG.info("To do: %d of the %d cells. %s", len(due), len(cells), describe_cost(config, due, folder))
        for task in {cell.task for cell in due if is_gymnasium(cell.task)}:
            own_setup(None, task, config.environment)  # A wrong environment is named before any training.
        failures = {}
        for cell in [] if config.dry_run else due:
            try:
                sweep.finish(cell)
            except Exception as error:
                name = grid.name_of(cell)
                failures[name] = str(error) if isinstance(error, UserError | OSError) else repr(error)
                _LOG.error("error: %s failed, and will be tried again next time: %s", name, failures[name])
        with store.lock:
            if (
                due and not config.dry_run
            ):  # Otherwise they may be an earlier release's, which must find them.
                store.pack()
            outcome = sweep_outcome(config, folder, cells, store.finished(), failures)
            write_results(folder, "sweep", config, outcome, time.monotonic() - began)
            return files.read_json(folder / "results.json", "results")


class _Sweep:
    def __init__(self, config: SweepConfig, folder: Path, store: Cells) -> None:
        self._config, self._folder, self._store = config, folder, store
        self._models: dict[str, Model | Exception] = {}
        self._earlier = list(store.finished())

    def finish(self, cell: Cell) -> None:
        fit = self._folder / "fits" / grid.name_of(cell)
        # Another run, sharded otherwise, may be at the same cell.
        with self._lock(grid.name_of(cell)):
            if cell in self._store.finished():
                return
            began = time.monotonic()
            content: dict[str, Any] = self._play(cell, fit) | {"listens": self._model(cell).method.listens}
            self._store.add(cell, {"seconds": round(time.monotonic() - began, 1), **content})
            shutil.rmtree(fit)
        records = [r for r in content.get("trials", ()) if r["trial"] == cell.instruction] or [
            content["record"]
        ]
        reward = records[0].get("best_reward")
        outcome = sections.rate(*sections.pooled(records)) if reward is None else f"best reward {reward:.3f}"
        _LOG.info("%s: %s", urllib.parse.unquote(grid.name_of(cell)), outcome)
        if mirror := remote.mirror_of(self._folder):
            mirror.push()

    def _play(self, cell: Cell, fit: Path) -> dict[str, Any]:
        config, model = grid.fit_settings(self._config, cell), self._model(cell)
        lessons = gather(config, model, recorded=self._recorded(cell))
        if cell.task not in JOINT_TASKS:
            policy = fit_head(config.imitation, model, fit, lessons, online_scoring(config))
            setup = own_setup(policy, cell.task, self._config.environment)
            return {"record": score(policy, setup, config.scoring).record(), **online_successes(fit)}
        if cell.task != mt50.NAME:
            lessons = following.without_unseen_sentences(lessons)
        with self._lock(name := grid.name_of(cell[:-1])):  # Both kinds of instruction take the same one.
            model = adapt(config.imitation, model, lessons, self._folder / "models" / name)
        policy = fit_head(config.imitation, model, fit, lessons, online_scoring(config))
        if cell.task == mt50.NAME:
            records = (
                score(policy, own_setup(policy, task), config.scoring).record() for task in config.tasks
            )
            return {"trials": [{"trial": cell.instruction, **record} for record in records]}
        return {"trials": list(following.trials(config.scoring, policy, lessons))}

    def _recorded(self, cell: Cell) -> int:
        """Fewer demonstrations are the first of more, so one recording serves every count."""
        scene = operator.attrgetter("seed", "task", "camera")
        earlier = (each.demonstrations for each in self._earlier if scene(each) == scene(cell))
        return max([*self._config.counts, *earlier])

    def _model(self, cell: Cell) -> Model:
        """Keeps the latest, or its error, so that a failed pre-training is not repeated for each cell."""
        if (name := grid.model_name(self._config, cell)) not in self._models:
            try:
                with self._lock(name):
                    self._models = {name: self._pretrained(cell, name)}
            except Exception as error:
                self._models = {name: error}
        if isinstance(model := self._models[name], Exception):
            raise model
        return model

    def _pretrained(self, cell: Cell, name: str) -> Model:
        config, folder = (
            grid.settings_of(self._config, cell.method, cell.seed),
            self._folder / "models" / name,
        )
        if not (folder / "model").exists():
            pretrain(config, folder, measure=False)
        model = load_model(folder / "model", import_paths(config.model, config.backbone))
        path = self._folder / "languages" / f"{name}.json"
        if config.model.method == "ec2" and not path.exists():
            method = name.partition("_")[2]
            files.write_json(
                path, "results", {"seed": cell.seed, "method": method, **r_squared_of(model, config)}
            )
        return model

    def _lock(self, name: str) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / ".locks" / name)
