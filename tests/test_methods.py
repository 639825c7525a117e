"""The ablations, the baselines and the controls."""

import dataclasses
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ec2_jax.cli import load_config
from ec2_jax.commands import FitConfig
from ec2_jax.config import ModelConfig, PolicyConfig, TrainingConfig
from ec2_jax.data.tokenizer import word_vectors
from ec2_jax.errors import UserError
from ec2_jax.heads.base import Context
from ec2_jax.heads.regression import Regression
from ec2_jax.methods.controls import BackboneAlone
from ec2_jax.models.captioner import Captioner
from ec2_jax.objectives.contrastive import confusion, info_nce, misalignment
from ec2_jax.objectives.words import reconstruction_loss
from ec2_jax.policy.model import build_method, call
from ec2_jax.presets import head_settings
from ec2_jax.training.loop import Run
from ec2_jax.training.steps import initial_state
from tests.support import TINY, random_batch

KEY = jax.random.key(0)
WORDS = {"word_vectors": word_vectors("bytes", TINY.width)}


def method(name):
    return build_method(dataclasses.replace(TINY, method=name), range(20))


def trained(module, batch, constants=None):
    config = TrainingConfig(steps=200, batch_size=4, learning_rate=1e-2, log_every=50, precision="float32")
    run = Run(module, lambda *_: batch, config, 0, constants)
    rows = [row for _, row in run.advance(0)]
    return run.variables(), rows


@pytest.mark.parametrize(
    "name, parts",
    [
        ("no_ec", {"gpt", "completer", "text_prompt"}),
        ("no_nl", {"gpt", "completer", "speaker", "listener", "message_prompt"}),
        ("caption", {"gpt", "completer", "text_prompt", "captioner"}),
        ("backbone", set()),
    ],
)
def test_a_method_has_only_its_own_parts_and_they_read_its_instructions(name, parts):
    module, batch = method(name), random_batch()
    state = jax.eval_shape(lambda: initial_state(module, TrainingConfig(), {}, batch, KEY))
    assert set(state.params) == parts

    def features(variables, given):
        instruction = module.apply(variables, *given, method="encode_instruction")
        return module.apply(
            variables, instruction, batch.windows[:, :4], batch.valid[:, :4], method="features"
        )

    for kind in module.modalities:
        given = (batch.tokens, None) if kind == "text" else (None, batch.clips)
        assert (
            len(jax.eval_shape(features, {"params": state.params, "constants": state.constants}, given)) == 4
        )


def test_bcz_puts_a_video_beside_its_own_sentence():
    module, batch = method("bcz"), random_batch()
    variables, _ = trained(module, batch, WORDS)
    texts = call(
        module, "encode_instruction", variables, np.pad(batch.tokens, ((0, 0), (0, 3)), constant_values=-1)
    )
    videos = call(module, "encode_instruction", variables, None, batch.clips)
    np.testing.assert_allclose(videos, texts, atol=0.2)
    np.testing.assert_array_equal(variables["constants"]["word_vectors"], WORDS["word_vectors"])


@pytest.mark.slow
def test_r3m_learns_time_and_language_and_shows_the_instruction_only_without_a_frame():
    module, batch = method("r3m"), random_batch()
    variables, rows = trained(module, batch, WORDS)
    assert all(rows[-1][name] < rows[0][name] / 2 for name in ("time_contrast", "language_contrast"))
    told = call(module, "encode_instruction", variables, None, batch.clips)
    valid = np.repeat([[True], [False], [True], [False]], 4, axis=1)
    shown = call(module, "features", variables, told, batch.windows[:, :4], valid)
    assert (shown == told).all(1).tolist() == [False, True, False, True]


class Captioning(nn.Module):
    def setup(self):
        self.captioner = Captioner(16, 5)

    def loss(self, batch, key, progress):
        targets = self.captioner.targets(batch[1])
        return reconstruction_loss(self.captioner(batch[0], targets), targets), {}

    def caption(self, clips):
        return self.captioner.caption(clips)


@pytest.mark.slow
def test_the_captioner_says_each_clips_sentence_and_stops():
    clips, rows = random_batch().clips, np.array([[0, 1, 2], [3, -1, -1], [4, 4, -1], [2, 1, 0]])
    variables, _ = trained(Captioning(), (clips, rows))
    captions = call(Captioning(), "caption", variables, clips)
    assert captions[:, :3].tolist() == np.where(rows < 0, 5, rows).tolist() and (captions[:, 3:] == 5).all()


def test_film_scales_and_shifts_a_hidden_layer():
    head, x = Regression(PolicyConfig(hidden=(3,), chunk=1), 3), np.float32([[1, 2, 3]])
    layers = {"hidden0": np.eye(3), "output": np.eye(3), "film0": np.float32([[1, 0, -1, 0, 5, 0]])}
    params = {name: {"kernel": k, "bias": np.zeros(k.shape[1])} for name, k in layers.items()}
    mean, _ = head.apply({"params": params | {"log_deviation": np.zeros(3)}}, Context(x, np.ones((1, 1))))
    assert mean.ravel().tolist() == [2, 7, 0]


def test_contrastive_losses_leave_out_what_is_not_counted_and_gain_nothing_by_shrinking():
    scores = jnp.array([[0, 0, -jnp.inf], [9, 0, 0]])
    assert info_nce(scores, jnp.array([True, False])) == pytest.approx(np.log(2))
    one, counted = np.float32([[0], [10], [99]]), np.array([True, True, False])
    assert misalignment(one, one, counted) == 0
    alike = np.zeros((3, 1))
    assert confusion(alike, alike, np.array([0, 0, 1]), counted) == 0
    assert confusion(alike, alike, np.array([0, 1, 1]), counted) == pytest.approx(np.log(2))
    for size in (1, 0.1):
        assert misalignment(size * one, size * (one + 1), counted) == pytest.approx(1 / 51, rel=1e-3)


class LongChunks(BackboneAlone):
    head: ClassVar = {"chunk": 5, "hidden": [7]}


def head_of(method_name, preset="default", **flags):
    config = load_config("demo", f"demo:{preset}", {f"policy.{key}": value for key, value in flags.items()})
    return head_settings(config, dataclasses.replace(config.model, method=method_name))


def test_a_methods_head_settings_replace_a_recipes_but_never_a_users():
    assert head_of("bcz").loss == head_of("bcz", "paper_recipe").loss == "huber"
    assert head_of("bcz", loss="huber", chunk="3").chunk == 3
    assert head_of(f"{__name__}:LongChunks") == PolicyConfig(chunk=5, hidden=(7,))
    for name, flags in [
        ("bcz", {"loss": "l1"}),
        ("bcz", {"film": "false"}),
        ("proprio", {"frame_scale": "2"}),
    ]:
        with pytest.raises(UserError, match=f"'{name}' fixes policy.{next(iter(flags))} at .*but you set"):
            head_of(name, **flags)
    with pytest.raises(UserError, match=r"policy\.chunk at 5, but you set it to 2"):  # As from a config file.
        head_settings(FitConfig(policy=PolicyConfig(chunk=2)), ModelConfig(f"{__name__}:LongChunks"))
