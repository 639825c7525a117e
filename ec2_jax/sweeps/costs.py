"""What a sweep's cells will cost, roughly."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ec2_jax import plugins
from ec2_jax.commands import JOINT_TASKS, SweepConfig
from ec2_jax.config import SIZES, BackboneConfig, ModelConfig, TrainingConfig
from ec2_jax.envs.tasks import CORPUS_TASKS, TASKS, is_gymnasium
from ec2_jax.sweeps import grid
from ec2_jax.sweeps.scores import Cell


class _Episode(NamedTuple):
    steps: int  # Typically, before it ends.
    step: float
    frame: float  # Drawing one of 128 px.
    video_stride: int


# Seconds on one core of an AMD EPYC (Zen 3), with the default backbone and head.
_EPISODES = {"metaworld": _Episode(110, 0.0012, 0.002, 4), "kitchen": _Episode(50, 0.003, 0.007, 1)}
_FEATURES = 0.006
_HEAD_STEP, _KEYPOINT_STEP, _READER_STEP = 0.001, 0.015, 0.014
_CELL = 3.0  # Its landmarks, instructions and examples.
_PER_WEIGHT_AND_CLIP = 4e-9  # Of a pre-training step.
_CLIP_FRAMES = 13


def describe_cost(config: SweepConfig, cells: Sequence[Cell], folder: Path) -> str:
    if not cells:
        return "The tables are rebuilt."
    if any(is_gymnasium(cell.task) for cell in cells):
        return "A Gymnasium task's cost is not estimated."
    shared: dict[object, float] = {}  # By what it makes, so that it counts once.
    own = _CELL * len(cells)
    for cell in cells:
        model, fit = grid.settings_of(config, cell.method, cell.seed), grid.fit_settings(config, cell)
        suite, trains = TASKS[fit.tasks[0]].suite, plugins.resolve(model.model, "method").trains
        episode = _EPISODES[suite.key]
        look = episode.frame * (fit.demonstrations.image_size / 128) ** 2 + _encoding(model.backbone)
        if not (folder / "models" / (name := grid.model_name(config, cell)) / "model").exists():
            clips = len(model.corpus.tasks or CORPUS_TASKS) * model.corpus.clips_per_task
            shared[cell.seed, model.corpus, model.backbone] = clips * (
                0.15 + _CLIP_FRAMES * _encoding(model.backbone)
            )
            shared[name] = trains * _training(model.model, model.training)
        for task in fit.tasks:
            recording = max(config.counts) * episode.steps * (episode.step + look)
            shared[cell.seed, task, cell.camera, model.backbone] = recording
        if fit.videos.count and fit.videos.labeller != "none":
            filming = (
                fit.videos.count
                * len(fit.tasks)
                * episode.steps
                * (episode.step + look / episode.video_stride)
            )
            shared[cell.seed, cell.task, cell.camera, "videos"] = filming
            own += fit.videos.reading.steps * _READER_STEP
        scorings = 1 + (fit.fitting.steps // fit.evaluate_every if fit.evaluate_every else 0)
        if cell.task in JOINT_TASKS:
            shared[cell[:-1]] = 2 * (trains and fit.adapt) * _training(model.model, fit.adaptation)
            scorings += 1
        horizon, rule = suite.protocol(fit.evaluation)
        steps = fit.evaluation.episodes * len(fit.tasks) * (horizon if rule == "last" else episode.steps)
        head_step = _KEYPOINT_STEP if fit.policy.keypoints or fit.videos.count else _HEAD_STEP
        own += fit.fitting.steps * fit.policy.steps_factor * head_step + scorings * steps * (
            episode.step + look / (fit.policy.chunk or 6)
        )
    hours = (own + sum(shared.values())) / 3600
    amount = (
        f"{float(f'{hours:.2g}'):,.10g} hours" if hours >= 1.5 else f"{max(round(60 * hours), 1)} minute(s)"
    )
    return f"That is about {amount} of one CPU core, if nothing is cached."


def _encoding(backbone: BackboneConfig) -> float:
    depth = (1 + backbone.stages) / 3 * (1 if backbone.weights in ("resnet18", "random") else 2.3)
    return _FEATURES * depth * (backbone.image_size / 128) ** 2


def _training(model: ModelConfig, training: TrainingConfig) -> float:
    layers, _, width = SIZES[model.size]
    return _PER_WEIGHT_AND_CLIP * 12 * layers * width**2 * training.steps * training.batch_size
