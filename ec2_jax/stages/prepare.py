"""`prepare`: writes a dataset recorded in simulation."""

import collections
import itertools
from pathlib import Path

from ec2_jax import files
from ec2_jax.analysis.report import Section
from ec2_jax.analysis.sections import episode_card
from ec2_jax.data.rlds import open_dataset, write_dataset
from ec2_jax.stages import datasets
from ec2_jax.stages.configs import PrepareConfig
from ec2_jax.stages.workdir import Outcome, stage


@stage
def run(config: PrepareConfig, workdir: Path) -> Outcome:
    destination = workdir / "dataset"
    if not destination.exists():
        if config.record == "corpus":
            recordings = [datasets.corpus(config.corpus, config.seed, config.workers)]
        else:
            recordings = [
                datasets.demonstrations(task, config.demonstrations, config.seed, config.workers)
                for task in config.tasks
            ]
        with files.atomically(destination) as partial:
            write_dataset(partial, itertools.chain(*recordings))

    counts: collections.Counter[str] = collections.Counter()
    cards, frames = [], 0
    for episode in open_dataset(destination):
        if episode.task not in counts:
            cards.append(episode_card(episode))
        counts[episode.task] += 1
        frames += len(episode)
    text = f"{counts.total()} episodes, {frames} frames. Each task's first, with a templated sentence:"
    summary = {"episodes": counts.total(), "frames": frames}
    return Outcome(summary, {"tasks": counts}, [Section("The dataset", text, cards=cards)], [destination])
