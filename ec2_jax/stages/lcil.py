"""`lcil`: L-CIL's three experiments and a harder one, over several seeds, and driving a user's sentence."""

import itertools
import shutil
from pathlib import Path
from typing import Any

from ec2_jax.analysis.report import Outcome
from ec2_jax.config import LcilConfig
from ec2_jax.lcil import figures, grammar, town
from ec2_jax.lcil.driver import load_driver
from ec2_jax.lcil.methods import METHODS
from ec2_jax.lcil.repeats import Repeat
from ec2_jax.runtime.parallel import cores, map_ahead
from ec2_jax.runtime.progress import progress_bar
from ec2_jax.stages.workdir import Results, opened, stage
from ec2_jax.storage import files, remote

# By the routes that they train on, which two experiments share.
_COLLECTIONS = {name: town.EXPERIMENTS[name].trained_on for name in ("harder", "composite", "multi")}


def run(config: LcilConfig, workdir: files.PathLike) -> Results:
    if not config.say:
        return _experiments(config, workdir)
    grammar.encode(config.say)  # An unknown word is named before any training.
    results = _experiments(config, workdir)
    with opened(workdir, "lcil", config) as folder:
        journey = load_driver(folder / "driver").drive(config.say)
        (folder / "route.png").write_bytes(figures.journey_map(journey.path).content)
    return {**results, "protocols": [f"{journey} Its route is in {str(workdir).rstrip('/')}/route.png"]}


@stage
def _experiments(config: LcilConfig, workdir: Path) -> Outcome:
    def cell(job: tuple[int, str]) -> dict[str, Any]:
        seed, collection = job
        path, fits = (
            workdir / "cells" / f"{collection}-{seed}.json",
            workdir / "fits" / f"{collection}-{seed}",
        )
        exports = job == (config.seed, "harder") and not (workdir / "driver").exists()
        if exports or not path.exists():
            repeat = Repeat(config, _COLLECTIONS[collection], seed, fits)
            drivers = {method: repeat.fit(method) for method in METHODS}
            if exports:
                drivers["lcil"].save(workdir / "driver")
            files.write_json(path, "results", {method: repeat.test(each) for method, each in drivers.items()})
        for checkpoints in fits.glob("*/checkpoints"):
            shutil.rmtree(checkpoints)
        return files.read_json(path, "results")

    jobs = list(itertools.product(range(config.seed, config.seed + config.repeats), _COLLECTIONS))
    # One of these small steps cannot fill two cores, so each core trains drivers of its own.
    # Not for a bucket, to which one thread would upload another's half-written checkpoint.
    threads = 1 if remote.mirror_of(workdir) else cores()
    cells = list(progress_bar("Training drivers", len(jobs), map_ahead(cell, jobs, threads)))
    results = {
        experiment: {
            method: [cell[method][experiment] for cell in cells if experiment in cell[method]]
            for method in METHODS
        }
        for experiment in town.EXPERIMENTS
    }

    def routes(method: str, *experiments: str) -> float:
        return float(
            sum(figures.column(results, e, method, "followed").mean() for e in experiments) / len(experiments)
        )

    summary = {
        "routes_seen": routes("lcil", "multi", "composite"),
        "routes_unseen": routes("lcil", "harder"),
        "routes_unseen_bc": routes("bc", "harder"),
    }
    kept = {
        experiment: {
            method: {
                measure: figures.column(results, experiment, method, measure).tolist()
                for measure in ("action_error", "followed")
            }
            for method in METHODS
        }
        for experiment in results
    }
    makers = figures.routes_section, figures.errors_section, figures.claims_section, figures.contexts_section
    details = {"experiments": kept, "claims": figures.claims(results)}
    return Outcome(summary, details, [make(results) for make in makers], [workdir / "driver"])
