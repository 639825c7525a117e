"""Seeded inputs and untrained models. A step's time does not depend on what it has learned."""

from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import BackboneConfig, ModelConfig, PolicyConfig, TrainingConfig
from ec2_jax.data.batches import ClipSampler
from ec2_jax.data.features import Clip, Whitening
from ec2_jax.data.tokenizer import named_tokenizer
from ec2_jax.envs.sentences import all_sentences
from ec2_jax.envs.setup import simulator_versions
from ec2_jax.envs.tasks import CORPUS_TASKS, TASKS
from ec2_jax.heads.imitation import Examples, Imitation, Inputs, statistics
from ec2_jax.policy.core import BatchedPolicy, Card
from ec2_jax.policy.model import Model, build_method
from ec2_jax.training.steps import compiled_initial_state

TASK, SENTENCE = "assembly", "put the ring on the peg"
CLIP_FRAMES = 50


def flat(tree: Any) -> dict[str, np.ndarray]:
    return {name: np.array(leaf) for name, leaf in flatten_dict(tree, sep="/").items()}


def clip_sampler(config: ModelConfig, latents: np.ndarray | None = None) -> ClipSampler:
    """Clips of noise, with the corpus's tasks and sentences."""
    if latents is None:
        latents = np.random.default_rng(0).standard_normal((720 * CLIP_FRAMES, config.latent_dim), np.float32)
    sentences = {task: all_sentences(task)[:3] for task in CORPUS_TASKS}
    tasks = np.resize(CORPUS_TASKS, len(latents) // CLIP_FRAMES).tolist()
    clips = [
        Clip(index, str(index), index * CLIP_FRAMES, CLIP_FRAMES, 10.0, index, sentences[task], task, "left")
        for index, task in enumerate(tasks)
    ]
    return ClipSampler(clips, latents, named_tokenizer(config.tokenizer), config)


def frames(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, 128, 128, 3), np.uint8)


def examples(count: int, chunk: int, prompts: tuple[int, ...] = ()) -> Examples:
    """Of the default backbone's and the micro model's widths."""
    rng = np.random.default_rng(0)
    shapes = (1152,), (*prompts, 128), (*prompts, 128), (4,), (0,), (chunk, 4)
    *inputs, actions = (rng.standard_normal((count, *shape), np.float32) for shape in shapes)
    return Examples(Inputs(*inputs), actions, np.ones((count, chunk), bool))


def policy(chunk: int) -> BatchedPolicy:
    config, head, rng, key = (
        ModelConfig(),
        PolicyConfig(hidden=(256, 256), chunk=chunk),
        np.random.default_rng(0),
        jax.random.key(0),
    )

    def variables(module: Any, constants: Any, batch: Any) -> dict[str, Any]:
        state = compiled_initial_state()(module, TrainingConfig(), constants, batch, key)
        return jax.device_get({"params": state.params, "constants": state.constants})

    sampler, lessons = clip_sampler(config), examples(64, chunk)
    method = build_method(config, sampler.vocabulary)
    whitening = Whitening(
        np.zeros(1152, np.float32), rng.standard_normal((1152, config.latent_dim), np.float32) / 30
    )
    backbone, tokenizer = Encoder.pretrained(BackboneConfig()), named_tokenizer(config.tokenizer)
    model = Model(method, variables(method, {}, sampler.sample(rng, 4)), backbone, whitening, tokenizer)
    suite = TASKS[TASK].suite
    card = Card("text", suite.control_rate, (128, 128, 3), 4, 4, "left", 10, simulator_versions(suite), head)
    fitted = variables(Imitation(head, 4), statistics(lessons.inputs, lessons.actions[:, 0]), lessons)
    return BatchedPolicy(model, card, fitted, {TASK: [SENTENCE]})
