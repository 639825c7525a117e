"""`pretrain`: trains a method on a corpus, exports the model and measures it on held-out clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ec2_jax.analysis import sections
from ec2_jax.analysis.completion import completion_errors
from ec2_jax.analysis.game import game_accuracy
from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.backbones.encoder import Encoder
from ec2_jax.commands import CorpusSource, PretrainConfig
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.converting import prepared
from ec2_jax.data.features import Clip, Whitening, fit_whitening
from ec2_jax.data.rlds import Dataset
from ec2_jax.data.tokenizer import Tokenizer, named_tokenizer, word_vectors
from ec2_jax.envs import recording
from ec2_jax.methods.base import Method
from ec2_jax.methods.corpus import Corpus, open_corpus
from ec2_jax.methods.ec2 import EC2
from ec2_jax.plugins import import_paths, own_settings
from ec2_jax.policy.model import Model, build_method, load_model
from ec2_jax.runtime import hosts
from ec2_jax.runtime.mesh import check_batch_size
from ec2_jax.stages.workdir import stage
from ec2_jax.training.loop import Run, Variables, train
from ec2_jax.training.metrics import read_metrics

_SHOWN_TASKS = 6


@stage
def run(config: PretrainConfig, workdir: Path) -> Outcome:
    return pretrain(config, workdir)


def pretrain(config: PretrainConfig, workdir: Path, measure: bool = True) -> Outcome:
    """Leaves the model at `workdir/model`."""
    # What can be refused comes before the minutes of recording.
    check_batch_size(config.training.batch_size)
    backbone, tokenizer = Encoder.pretrained(config.backbone), named_tokenizer(config.model.tokenizer)
    own_settings(config.model, "method")
    sources, features, _, training, held_out, skipped = corpus = corpus_of(config, backbone, tokenizer)

    destination = workdir / "model"
    if not hosts.on_leader(destination.exists):
        whitening = fit_whitening(features._replace(clips=training), config.model.latent_dim)
        # The leader's, because another make of CPU could turn an axis of nearly equal variance.
        whitening = Whitening(*hosts.from_leader(whitening))
        sampler = corpus.sampler(training, whitening, config.model, config.data_weights)
        method = build_method(config.model, sampler.vocabulary)
        variables = _trained(method, sampler, config, workdir)
        hosts.on_leader(lambda: Model(method, variables, backbone, whitening, tokenizer).save(destination))
    if not (measure and hosts.is_leader()):
        return Outcome({}, {}, [], [destination])
    model = load_model(destination, import_paths(config.model, config.backbone))

    summary: dict[str, float] = {}
    details: dict[str, Any] = {
        "clips": {"training": len(training), "held_out": len(held_out), "skipped": skipped}
    }
    shown = []
    held_out = corpus.playable
    if not held_out:
        shown.append(
            Section("Held-out clips", "Too few to measure the model on: about 15% of clips are held out.")
        )
    elif model.method.speaks:
        sampler = corpus.sampler(held_out, model.whitening, model.config)
        game = details["game"] = game_accuracy(model.apply, sampler, config.seed)
        summary |= sections.game_summary(game)
        shown.append(sections.game_section({"Rounds won": game}))
        if isinstance(model.method, EC2):
            reads_text = "text" in model.method.modalities
            errors = completion_errors(
                model.apply, sampler, config.model.cropped_frames, config.seed, reads_text
            )
            summary |= {f"completion_{name}": error for name, error in errors.items()}
            shown.append(sections.completion_section(errors))
        shown.append(_messages_section(model, sources, held_out))
    if model.method.trains:
        shown.append(sections.curves_section("Pre-training", rows := read_metrics(workdir)))
        summary = summary or {"loss": rows[-1]["loss"]}
    return Outcome(summary, details, shown, [destination])


def corpus_of(config: CorpusSource, backbone: Encoder, tokenizer: Tokenizer) -> Corpus:
    """The config's datasets, or else the embedded corpus."""
    sources = [prepared(path, backbone.config.source_size, config.workers) for path in config.data]
    sources = sources or [recording.corpus(config.corpus, config.seed, config.workers)]
    return open_corpus(sources, config.data or ["The corpus"], backbone, tokenizer)


def _trained(method: Method, sampler: ClipSampler, config: PretrainConfig, workdir: Path) -> Variables:
    if not method.trains:
        return Run(method, sampler.sample, config.training, config.seed).variables()
    constants = {}
    if method.needs_word_vectors:
        constants["word_vectors"] = word_vectors(config.model.tokenizer, config.model.width)
    options: Any = {"seed": config.seed, "folder": workdir, "description": "Pre-training"}
    return train(method, sampler.sample, config.training, constants=constants, **options)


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
