"""`pretrain`: trains a method on a corpus, exports the model and measures it on held-out clips."""

import collections
import functools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ec2_jax import files, hosts
from ec2_jax.analysis import sections
from ec2_jax.analysis.completion import completion_errors
from ec2_jax.analysis.game import game_accuracy
from ec2_jax.analysis.report import Section
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.episodes import Episode
from ec2_jax.data.features import Clip, Whitening, fit_whitening, join_features
from ec2_jax.data.rlds import Dataset
from ec2_jax.data.tokenizer import named_tokenizer
from ec2_jax.errors import UserError
from ec2_jax.methods.ec2 import EC2
from ec2_jax.methods.game import Game
from ec2_jax.policy.backbone import Backbone
from ec2_jax.policy.model import Model, build_method, load_model
from ec2_jax.stages import datasets
from ec2_jax.stages.configs import PretrainConfig
from ec2_jax.stages.workdir import Outcome, stage
from ec2_jax.training.loop import train
from ec2_jax.training.mesh import check_batch_size
from ec2_jax.training.metrics import read_metrics

_LOG = logging.getLogger(__name__)
_SHOWN_TASKS = 6


@stage
def run(config: PretrainConfig, workdir: Path) -> Outcome:
    return pretrain(config, workdir)


def pretrain(config: PretrainConfig, workdir: Path, measure: bool = True) -> Outcome:
    """Leaves the model at `workdir/model`."""
    # What can be refused comes before the minutes of recording.
    check_batch_size(config.training.batch_size)
    backbone, tokenizer = Backbone.pretrained(config.backbone), named_tokenizer(config.model.tokenizer)
    names = config.data or ["The corpus"]
    sources = [datasets.given(path, config.backbone, config.workers) for path in config.data]
    sources = sources or [datasets.corpus(config.corpus, config.seed, config.workers)]

    def check_sentences(name: str, episodes: Iterable[Episode | Clip]) -> None:
        for episode in episodes:
            with files.reading(f"Episode {episode.id} of {name}", naming=True):
                tokenizer.encode_batch(episode.instructions)

    @functools.cache
    def check_every_source() -> None:
        for name, source in zip(names, sources, strict=True):
            check_sentences(name, source)

    parts = []
    for name, source in zip(names, sources, strict=True):
        parts.append(datasets.features(source, backbone, check_every_source))
        check_sentences(name, parts[-1].clips)
    features = join_features(parts)
    training, held_out, skipped = _split(features.clips, names)

    destination = workdir / "model"
    if not hosts.on_leader(destination.exists):
        whitening = fit_whitening(features._replace(clips=training), config.model.latent_dim)
        # The leader's, because another make of CPU could turn an axis of nearly equal variance.
        whitening = Whitening(*hosts.from_leader(whitening))
        sampler = ClipSampler(
            training, datasets.latents(features, whitening), tokenizer, config.model, config.data_weights
        )
        method = build_method(config.model, sampler.vocabulary)
        variables = train(
            method,
            sampler.sample,
            config.training,
            seed=config.seed,
            folder=workdir,
            description="Pre-training",
        )
        hosts.on_leader(lambda: Model(method, variables, backbone, whitening, tokenizer).save(destination))
    if not (measure and hosts.is_leader()):
        return Outcome({}, {}, [], [destination])
    model = load_model(destination)

    summary: dict[str, float] = {}
    details: dict[str, Any] = {
        "clips": {"training": len(training), "held_out": len(held_out), "skipped": skipped}
    }
    shown = []
    # A round needs a rival from the same dataset and camera.
    distinct = collections.Counter(
        group[:2] for group in {(c.dataset, c.camera, c.content) for c in held_out}
    )
    held_out = [clip for clip in held_out if distinct[clip.dataset, clip.camera] > 1]
    if not held_out:
        shown.append(
            Section("Held-out clips", "Too few to measure the model on: about 15% of clips are held out.")
        )
    elif isinstance(model.method, Game):
        sampler = ClipSampler(held_out, datasets.latents(features, model.whitening), tokenizer, config.model)
        game = details["game"] = game_accuracy(model.apply, sampler, config.seed)
        for name, (wins, rounds) in game["wins"].items():
            summary[name if name == "accuracy" else f"accuracy_{name}"] = wins / rounds
        shown.append(sections.game_section(game))
        if isinstance(model.method, EC2):
            errors = completion_errors(model.apply, sampler, config.model.cropped_frames, config.seed)
            summary |= {f"completion_{name}": error for name, error in errors.items()}
            shown.append(sections.completion_section(errors))
        shown.append(_messages_section(model, sources, held_out))
    shown.append(sections.curves_section("Pre-training", read_metrics(workdir)))
    return Outcome(summary, details, shown, [destination])


def _split(clips: Sequence[Clip], names: Sequence[str]) -> tuple[list[Clip], list[Clip], list[str]]:
    """The training clips, the held-out ones, and the ids of those that cannot be used."""
    usable = [clip for clip in clips if clip.length > 1]
    if skipped := [clip.id for clip in clips if clip.length < 2]:
        _LOG.warning(
            "Skipping %d clip(s) of one frame, which show no motion: %s",
            len(skipped),
            ", ".join(skipped[:20]),
        )
    training = [clip for clip in usable if not clip.held_out]
    for number, name in enumerate(names):
        if (count := len({clip.content for clip in training if clip.dataset == number})) < 2:
            raise UserError(
                f"{name} has {count} distinct clip(s) to train on. Give it more, of two frames or longer."
            )
    return training, [clip for clip in usable if clip.held_out], skipped


def _messages_section(model: Model, sources: Sequence[Dataset], clips: Sequence[Clip]) -> Section:
    tasks = list(dict.fromkeys(clip.task for clip in clips))
    spread = [tasks[index] for index in np.unique(np.linspace(0, len(tasks) - 1, _SHOWN_TASKS).astype(int))]
    per_task = 2 * _SHOWN_TASKS // len(spread)
    episodes = [
        sources[clip.dataset][clip.index].view(clip.camera)
        for task in spread
        for clip in [c for c in clips if c.task == task][:per_task]
    ]
    cards = [sections.episode_card(each, " ".join(map(str, model.speak(each.frames)))) for each in episodes]
    return Section("Messages", "Held-out clips, each with a sentence and the speaker's message.", cards=cards)
