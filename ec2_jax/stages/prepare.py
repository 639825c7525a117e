"""`prepare`: writes a dataset, read from a user's source or recorded in simulation."""

import collections
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np

from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.analysis.sections import contact_card, episode_card
from ec2_jax.commands import PrepareConfig
from ec2_jax.data.converting import convert
from ec2_jax.data.lerobot_export import write_lerobot
from ec2_jax.data.opening import open_source
from ec2_jax.data.rlds import Dataset, write_dataset
from ec2_jax.data.video import spanning_indices
from ec2_jax.envs import recording
from ec2_jax.stages.workdir import stage
from ec2_jax.storage import files

_LOG = logging.getLogger(__name__)
_SHEET_EPISODES = 24


@stage
def run(config: PrepareConfig, workdir: Path) -> Outcome:
    return (_read if config.source else _record)(config, workdir / "dataset")


def _read(config: PrepareConfig, destination: Path) -> Outcome:
    source = open_source(config.source, config.reader)
    found = source.describe()
    _LOG.info("%s", "\n".join(found))
    if not destination.exists():
        convert(source, destination, config.image_size, config.workers)

    dataset = Dataset(destination)
    counts: collections.Counter[str] = collections.Counter()
    frozen = collections.defaultdict(list)
    for number, episode in zip(source.numbers, dataset, strict=True):
        for camera, film in episode.films.items():
            if len(episode) > 1 and len(set(cast(Sequence[bytes], film))) == 1:
                frozen[camera].append(str(number))
        counts.update(
            episodes=1,
            frames=len(episode),
            with_sentence=int(bool(episode.instructions)),
            with_actions=int(episode.actions is not None),
            one_frame=int(len(episode) == 1),
        )
    rate = dataset[0].fps
    found.append(
        f"Frames a second: {rate:g}."
        if rate
        else "The source has no frame rate. Set reader.fps if you know it."
    )
    found += [
        f"{camera} shows one unchanging image in these episodes: {','.join(numbers)}. "
        "If the camera was off, leave it out with reader.cameras, or them with reader.exclude."
        for camera, numbers in frozen.items()
    ]
    _LOG.info("%s", "\n".join(found[-1 - len(frozen) :]))

    shown = np.unique(spanning_indices(len(dataset), _SHEET_EPISODES)).tolist()
    text = (
        f"Each row is a camera, in this order: {', '.join(source.keys.cameras)}. "
        "If one is wrong or upside down, prepare it anew with reader.cameras, reader.rotate or reader.flip."
    )
    table = [("Figure", "Count"), *((name.replace("_", " "), str(count)) for name, count in counts.items())]
    sections = [
        Section("The dataset", " ".join(found), table=table),
        Section("Contact sheet", text, cards=[contact_card(dataset[index]) for index in shown]),
    ]
    details = {"layout": source.layout, "keys": source.keys.by_role(), "skipped": source.skipped}
    return Outcome({**counts, "skipped": len(source.skipped)}, details, sections, [destination])


def _record(config: PrepareConfig, destination: Path) -> Outcome:
    if not destination.exists():
        if config.record == "corpus":
            recordings = [recording.corpus(config.corpus, config.seed, config.workers)]
        else:
            recordings = [
                recording.demonstrations(task, config.demonstrations, config.seed, config.workers)
                for task in config.tasks
            ]
        with files.atomically(destination) as partial:
            write_dataset(partial, itertools.chain(*recordings))
    products = [destination]
    if config.lerobot:
        products.append(destination.with_name("lerobot"))
        if not products[-1].exists():
            with files.atomically(products[-1]) as partial:
                write_lerobot(partial, Dataset(destination))

    counts: collections.Counter[str] = collections.Counter()
    cards, frames = [], 0
    for episode in Dataset(destination):
        if episode.task not in counts:
            cards.append(episode_card(episode))
        counts[episode.task] += 1
        frames += len(episode)
    text = f"{counts.total()} episodes, {frames} frames. Each task's first, with a templated sentence:"
    summary = {"episodes": counts.total(), "frames": frames}
    return Outcome(summary, {"tasks": counts}, [Section("The dataset", text, cards=cards)], products)
