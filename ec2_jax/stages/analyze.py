"""`analyze`: measures a model's emergent language."""

import dataclasses
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ec2_jax.analysis import language, sections
from ec2_jax.analysis.clusters import ClusterCode, k_means
from ec2_jax.analysis.game import Apply, game_accuracy
from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.commands import AnalyzeConfig, CorpusSource
from ec2_jax.data.batches import Batch
from ec2_jax.data.features import Clip
from ec2_jax.data.sentences import wording
from ec2_jax.errors import UserError
from ec2_jax.methods.base import Method
from ec2_jax.methods.corpus import Corpus
from ec2_jax.methods.ec2 import EC2
from ec2_jax.policy.model import Model, build_method, load_model
from ec2_jax.runtime.blocks import in_blocks
from ec2_jax.stages.motion import language_of_motion
from ec2_jax.stages.pretrain import corpus_of
from ec2_jax.stages.workdir import stage
from ec2_jax.training.loop import Sample, Variables, train
from ec2_jax.training.metrics import read_metrics

_LOG = logging.getLogger(__name__)
_ATTEMPTS = 3
_STALLED = 0.95  # Of the loss of guessing.
_MOST_CLIPS = 4000
_MOST_PAIRED = 500  # Topographic similarity compares every pair.
_BLOCK = 250
_CLUSTERS = 8
_SHOWN_WORDS = 12
_MEASURES = {
    "r_squared_sentence_from_message": "R² of the sentence's embedding from the message's",
    "r_squared_message_from_sentence": "R² of the message's embedding from the sentence's",
    "topographic_similarity": "Topographic similarity",
    "positional_disentanglement": "Positional disentanglement",
    "bag_disentanglement": "Bag-of-symbols disentanglement",
    "message_entropy": "Entropy of whole messages, bits",
    "token_entropy": "Entropy of a position, mean bits",
}


class _Sample(NamedTuple):
    clips: list[Clip]
    batch: Batch
    held_out: np.ndarray


@stage
def run(config: AnalyzeConfig, workdir: Path) -> Outcome:
    model = load_model(config.model_path, config.trust)
    if config.few_shot_path:
        return language_of_motion(config, model, workdir)
    model.check_speaks()
    corpus = corpus_of(config, model.backbone, model.tokenizer)
    if not corpus.playable:
        raise UserError("No two clips of one camera are held out, and about 15% are. Give more clips.")
    sample = _sample(model, corpus, config.seed)
    messages = in_blocks(lambda clips: model.apply("speak", clips).tokens, _BLOCK, sample.batch.clips)
    parts = [
        _measures(model, sample, messages),
        _games(config, model, corpus, sample, workdir),
        _words(sample, messages, config.seed),
    ]
    return Outcome.joined(parts)


def r_squared_of(model: Model, config: CorpusSource) -> dict[str, Any]:
    corpus = corpus_of(config, model.backbone, model.tokenizer)
    return {"r_squared": _r_squared(model, _sample(model, corpus, config.seed))}


def _sample(model: Model, corpus: Corpus, seed: int) -> _Sample:
    clips = [c for side in (corpus.training, corpus.held_out) for c in side[:: 1 + len(side) // _MOST_CLIPS]]
    batch = corpus.sampler(clips, model.whitening, model.config).gather(
        np.random.default_rng(seed), np.arange(len(clips))
    )
    return _Sample(clips, batch, np.array([clip.held_out for clip in clips]))


def _r_squared(model: Model, sample: _Sample) -> dict[str, float]:
    """Empty unless the model has both languages, and clips on both sides have sentences."""
    told = sample.batch.tokens[:, 0] >= 0
    held_out = sample.held_out[told]
    bilingual = isinstance(model.method, EC2) and "text" in model.method.modalities
    if not bilingual or min(held_out.sum(), (~held_out).sum()) < 2:
        return {}
    sentence, message = in_blocks(
        lambda *inputs: model.apply("mean_embeddings", *inputs),
        _BLOCK,
        sample.batch.tokens[told],
        sample.batch.clips[told],
    )
    return {
        "sentence_from_message": language.r_squared(message, sentence, held_out),
        "message_from_sentence": language.r_squared(sentence, message, held_out),
    }


def _measures(model: Model, sample: _Sample, messages: np.ndarray) -> Outcome:
    clips = sample.batch.clips
    tasks = np.unique(
        [wording(clip.task or "".join(clip.instructions[:1])) for clip in sample.clips], return_inverse=True
    )[1]
    kinds = [k_means(each, _CLUSTERS).labels_ for each in (clips[:, 0], clips[:, -1] - clips[:, 0])]
    attributes = np.column_stack([tasks, *kinds])
    paired = np.flatnonzero(sample.held_out)[:: 1 + sample.held_out.sum() // _MOST_PAIRED]
    summary = {
        **{f"r_squared_{name}": value for name, value in _r_squared(model, sample).items()},
        "topographic_similarity": language.topographic_similarity(
            clips[paired].reshape(len(paired), -1), messages[paired]
        ),
        "positional_disentanglement": language.positional_disentanglement(attributes, messages),
        "bag_disentanglement": language.bag_disentanglement(attributes, messages),
        "message_entropy": language.entropy(messages),
        "token_entropy": float(np.mean([language.entropy(column) for column in messages.T])),
    }
    text = (
        f"R² and topographic similarity are on held-out clips, and the rest on all {len(clips)}, "
        f"so no entropy can pass {np.log2(len(clips)):.1f} bits. A clip's attributes are its task, "
        f"and which of {_CLUSTERS} clusters its first frame and its overall change fall in."
    )
    table = [("Measure", "Value"), *((_MEASURES[name], f"{value:.3f}") for name, value in summary.items())]
    return Outcome(summary, {}, [Section("The language", text, table=table)])


def _games(config: AnalyzeConfig, model: Model, corpus: Corpus, sample: _Sample, workdir: Path) -> Outcome:
    settings = dataclasses.replace(model.config, method="game", speaker="first_frame", options=())
    blinkered, training = (
        build_method(settings, ()),
        corpus.sampler(corpus.training, model.whitening, model.config),
    )
    variables, learnt = _train_control(blinkered, training.sample, config, workdir)
    speakers: dict[str, tuple[str, Apply]] = {
        "": ("The model", model.apply),
        "_first_frame": (
            "A speaker that sees the first frame" + " (it failed to learn)" * (not learnt),
            dataclasses.replace(model, method=blinkered, variables=variables).apply,
        ),
        "_k_means": (
            "A k-means code of equal capacity",
            ClusterCode(sample.batch.clips[~sample.held_out], settings.message_length, settings.vocab_size),
        ),
    }
    held_out = corpus.sampler(corpus.playable, model.whitening, model.config)
    games = {suffix: game_accuracy(apply, held_out, config.seed) for suffix, (_, apply) in speakers.items()}
    summary = {k: v for suffix, game in games.items() for k, v in sections.game_summary(game, suffix).items()}
    shown = sections.game_section({speakers[suffix][0]: game for suffix, game in games.items()})
    return Outcome(summary, {f"game{suffix}": game for suffix, game in games.items()}, [shown])


def _train_control(
    method: Method, sample: Sample, config: AnalyzeConfig, workdir: Path
) -> tuple[Variables, bool]:
    """Its variables, and whether it beat chance. A game can stall at its start, which flatters the model."""
    for attempt in range(_ATTEMPTS):
        folder = workdir / "fits" / f"speaker-{attempt}" if attempt else workdir
        seed, description = config.seed + attempt, "Training a first-frame speaker" + " again" * bool(attempt)
        variables = train(method, sample, config.training, seed=seed, folder=folder, description=description)
        if read_metrics(folder)[-1]["game_loss"] < _STALLED * np.log(config.training.batch_size):
            return variables, True
    _LOG.warning(
        "The first-frame speaker stayed at chance in %d attempts, so it is a weak control.", _ATTEMPTS
    )
    return variables, False


def _words(sample: _Sample, messages: np.ndarray, seed: int) -> Outcome:
    told = [index for index, clip in enumerate(sample.clips) if clip.instructions]
    words = [set(re.findall(r"\w+", " ".join(sample.clips[index].instructions).lower())) for index in told]
    pairings = language.token_words(messages[told], words, np.random.default_rng(seed)) if told else []
    table = [("Word", "Token", "Correlation", "p", "A sentence", "Its clip's message")]
    for word, token, correlation, p_value, clips in pairings[:_SHOWN_WORDS]:
        if clips:
            sentences, message = sample.clips[told[clips[0]]].instructions, messages[told[clips[0]]].tolist()
            sentence = next(text for text in sentences if word in text.lower())
            marked = " ".join(f"[{each}]" if each == token else str(each) for each in message)
            table.append((word, str(token), f"{correlation:.2f}", f"{p_value:.3f}", sentence, marked))
    significant = sum(each.p_value < 0.05 for each in pairings)
    text = (
        f"{significant} of {len(pairings)} words go with a token more closely than any pair does "
        "in 95% of shuffles. A task's clips share their words, "
        "so a token may stand for the task or its scene, and not the word."
    )
    details = {"token_words": [dict(zip(each._fields[:4], each, strict=False)) for each in pairings]}
    return Outcome(
        {"words_with_a_token": significant}, details, [Section("Tokens and words", text, table=table)]
    )
