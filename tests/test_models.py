import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import SIZES, BackboneConfig
from ec2_jax.methods.ec2 import EC2, every_other
from ec2_jax.methods.game import draw
from ec2_jax.models.channel import GREEDY, Channel
from ec2_jax.models.gpt import GPT
from ec2_jax.models.gru import gru
from ec2_jax.models.kernels import patches, winograd
from ec2_jax.models.kernels.matmuls import Dense
from ec2_jax.models.prompts import TextPrompt
from tests.support import TINY, random_batch

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def roughened(variables):
    """Initial weights are so small that a leak through attention could hide in the tolerance."""
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda x: x + 0.2 * rng.normal(size=x.shape).astype(np.float32), variables)


@functools.cache
def ec2(config=TINY):
    method = EC2(config, tuple(range(10)))
    init = jax.jit(functools.partial(method.init, method="loss"))
    return method, roughened(init(KEY, random_batch(config), KEY, 0.0))


def gumbel_channel(key, shape, *settings):
    return Channel(jax.random.gumbel(key, shape), *settings)


@pytest.fixture(scope="module")
def gpt():
    module, x = GPT(2, 2, 16), RNG.normal(size=(3, 6, 16)).astype(np.float32)
    return module.bind(roughened(module.init(KEY, x))), x


@pytest.mark.slow
def test_gpt_cannot_see_the_future(gpt):
    module, x = gpt
    changed = x.copy()
    changed[:, 3] = x[:, 0]
    before, after = module(x)[0], module(changed)[0]
    assert np.array_equal(before[:, :3], after[:, :3])
    assert np.abs(before[:, 4:] - after[:, 4:]).max(-1).min() > 1e-3


@pytest.mark.slow
def test_gpt_with_a_cache_equals_one_pass(gpt):
    module, x = gpt
    valid = RNG.random((3, 6)) < 0.7
    cache, pieces = None, []
    for first, last in [(0, 3), (3, 4), (4, 6)]:
        piece, cache = module(x[:, first:last], valid[:, first:last], cache)
        pieces.append(piece)
    close(np.concatenate(pieces, 1)[valid], module(x, valid)[0][valid])


@pytest.mark.parametrize("size, millions", [("micro", 0.79), ("mini", 2.67), ("base", 25.2)])
def test_sizes_are_the_papers(size, millions):
    shapes = jax.eval_shape(GPT(*SIZES[size]).init, KEY, np.zeros((1, 2, SIZES[size][2]), np.float32))
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("channel", [GREEDY, gumbel_channel(KEY, (4, 3, 12), 2.0, False)])
def test_the_speaking_kernel_and_its_gradient_equal_the_plain_speakers(channel):
    method, variables = ec2()
    clips, weights = random_batch().clips, RNG.normal(size=(4, 3, 12))

    def plain(method):
        speaker = method.speaker
        return speaker.decode(speaker.encoder(clips).reshape(4, 3, -1) + speaker.positions, channel).logits

    def outputs(speak):
        def loss(params):
            logits = method.apply({**variables, "params": params}, method=speak)
            return (logits * weights).mean(), logits

        return jax.jit(jax.grad(loss, has_aux=True))(variables["params"])

    jax.tree.map(close, outputs(lambda method: method.speaker(clips, channel).logits), outputs(plain))


def test_the_linear_layers_own_gradients_equal_jaxs():
    x, kernel, bias = RNG.normal(size=(5, 3, 4)), RNG.normal(size=(5, 7)), RNG.normal(size=7)
    forms = (
        lambda x, kernel, bias: x.T @ kernel + bias,
        lambda x, kernel, bias: Dense(7).apply({"params": {"kernel": kernel, "bias": bias}}, x.T),
    )
    plain, *ours = (
        jax.jit(jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1, 2)))(x, kernel, bias) for f in forms
    )
    for gradients in ours:
        jax.tree.map(close, gradients, plain)


def test_padding_leaves_a_grus_state_alone():
    inputs = recurrent, start, gates = [
        RNG.normal(size=s).astype(np.float32) for s in ((3, 9), (2, 3), (2, 5, 9))
    ]
    valid = np.arange(5) < np.array([[5], [3]])
    close(gru(*inputs, valid)[1, -1], gru(recurrent, start, gates[:, :3], valid[:, :3])[1, -1])


@settings(max_examples=5)
@given(height=st.integers(1, 9), width=st.integers(1, 9))
def test_winograd_equals_the_plain_convolution(height, width):
    x, kernel = (RNG.normal(size=shape).astype(np.float32) for shape in ((2, height, width, 3), (3, 3, 3, 5)))
    plain = jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    close(jax.jit(winograd.convolve)(x, winograd.transform_kernel(kernel)), plain)


@pytest.mark.parametrize("side, stride", [(3, 1), (3, 2), (1, 2)])
def test_a_matmul_over_patches_equals_the_plain_convolution(side, stride):
    x, kernel = (RNG.normal(size=shape).astype(np.float32) for shape in ((2, 5, 6, 3), (side, side, 3, 4)))
    plain = jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(side // 2,) * 2] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    close(jax.jit(patches.convolve, static_argnums=2)(x, kernel, stride), plain)


def test_channel_samples_follow_the_softmax():
    chances = np.array([0.6, 0.3, 0.1], np.float32)
    symbols = gumbel_channel(KEY, (20_000, 1, 3), 0.7, True)(jax.numpy.log(chances))
    assert set(np.unique(symbols)) == {0, 1}
    np.testing.assert_allclose(symbols.mean((0, 1)), chances, atol=0.01)


def test_straight_through_has_the_soft_samples_gradient():
    logits, weights = jax.random.normal(KEY, (2, 2, 3, 5))
    soft, hard = (gumbel_channel(KEY, logits.shape, 0.5, through) for through in (False, True))
    exponentials = np.exp((logits + soft.noise) / 0.5)
    close(soft(logits), exponentials / exponentials.sum(-1, keepdims=True))
    gradients = [jax.grad(lambda x, c=channel: (c(x) * weights).sum())(logits) for channel in (soft, hard)]
    assert np.abs(gradients[0]).max() > 0.01
    close(*gradients)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes, progress", [({}, 0.0), ({}, 0.99), ({"prompt_from": "logits", "listener": "gpt"}, 0.0)]
)
def test_gradients_reach_the_speaker_and_the_one_shared_gpt(changes, progress):
    method, variables = ec2(dataclasses.replace(TINY, **changes))

    batch = jax.device_put(random_batch())

    def losses(params):
        return method.apply({**variables, "params": params}, batch, KEY, progress, method="loss")[1]

    reached = {
        loss: {name for name, gradient in gradients.items() if optax.tree.norm(gradient) > 0}
        for loss, gradients in jax.jit(jax.jacrev(losses))(variables["params"]).items()
    }
    assert reached["game_loss"] == {"gpt", "speaker", "listener"}
    assert reached["emergent_completion"] == {"gpt", "speaker", "message_prompt", "completer"}
    assert reached["natural_completion"] == {"gpt", "text_prompt", "completer"}
    assert "gpt" not in {*variables["params"]["speaker"], *variables["params"]["completer"]}


def test_the_channel_is_soft_at_first_and_discrete_at_last():
    method, variables = ec2()
    play = jax.jit(
        lambda progress: method.apply(
            variables, random_batch(), draw(TINY, random_batch().clips, KEY), progress, method="play"
        )
    )
    assert len(np.unique(play(0.0)[0].symbols)) > 100
    assert set(np.unique(play(0.99)[0].symbols)) == {0, 1}


@pytest.mark.slow
def test_completion_sees_the_remainder_and_not_the_cropped_segment():
    method, variables = ec2()
    bound, batch = method.bind(variables), random_batch()
    prompt = bound.message_prompt(bound.speak(batch.clips))
    offsets = np.arange(8) - batch.crop_starts[:, None]
    cropped = ((offsets >= 0) & (offsets < TINY.cropped_frames))[..., None]
    original, blind, seeing = (
        bound.complete(batch._replace(windows=batch.windows + change), True, prompt)
        for change in (0, cropped, ~cropped)
    )
    assert np.array_equal(original, blind)
    assert np.abs(original - seeing).max((1, 2)).min() > 1e-2


@pytest.mark.slow
def test_padding_changes_no_loss():
    method, variables = ec2()
    batch = random_batch()
    batch.valid[:, -2:] = batch.valid[2:, 0] = False
    padded = batch._replace(
        windows=np.where(batch.valid[..., None], batch.windows, 1e6),
        tokens=np.pad(batch.tokens, ((0, 0), (0, 7)), constant_values=-1),
    )
    losses = jax.jit(lambda batch: method.apply(variables, batch, KEY, 0.5, method="loss")[1])
    jax.tree.map(close, losses(batch), losses(padded))


@pytest.mark.slow
def test_one_pass_for_both_languages_equals_a_pass_for_each():
    def both_ways(method, batch):
        message = method.speak(batch.clips)
        (even, spoken), odd = every_other((batch, message), 0), every_other(batch, 1)
        apart = [method.emergent_loss(even, True, spoken), method.natural_loss(odd, True)]
        return method.completion_losses(batch, jnp.ones((5, TINY.visible_frames), bool), message), apart

    method, variables = ec2()
    close(*jax.jit(functools.partial(method.apply, method=both_ways))(variables, random_batch(size=5)))


@pytest.mark.slow
def test_a_clip_with_no_sentence_adds_nothing_to_the_natural_loss():
    method, variables = ec2()
    bound, batch = method.bind(variables), random_batch()
    batch.tokens[2:] = -1
    close(bound.natural_loss(batch, True), bound.natural_loss(jax.tree.map(lambda x: x[:2], batch), True))


@pytest.mark.slow
def test_the_policys_feature_under_a_cached_prompt_is_the_one_that_completion_trained():
    method, variables = ec2()
    bound, batch = method.bind(variables), random_batch()._replace(crop_starts=np.full(4, 4))
    batch.valid[0, :3] = False
    batch.tokens[1, 2:] = -1
    prompts = [
        (bound.text_prompt(batch.tokens), bound.encode_instruction(tokens=batch.tokens)),
        (bound.message_prompt(bound.speak(batch.clips)), bound.encode_instruction(clips=batch.clips)),
    ]
    for prompt, cache in prompts:
        feature = bound.features(cache, batch.windows[:, :4], batch.valid[:, :4])
        close(bound.completer.readout(feature), bound.complete(batch, True, prompt)[:, 0])


def test_words_outside_the_corpus_stay_distinct_and_id_zero_is_a_word():
    module, tokens = TextPrompt(8, (5, 9654), 1), np.arange(-1, 50257)[:, None]
    embeddings, valid = module.apply(module.init(KEY, tokens[:1]), tokens)
    assert valid.sum() == len(np.unique(embeddings[valid], axis=0)) == 50257


def test_a_square_backbone_sees_only_the_middle_of_a_wide_frame():
    frame = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
    square, whole = (
        Encoder.pretrained(BackboneConfig(weights="random", image_size=32, square=each))
        for each in (True, False)
    )
    close(square([frame]), whole([frame[:, 16:48]]))
    assert not np.allclose(square([frame]), whole([frame]))
