"""The backbone and the tokenizer. These tests download their files from the Hugging Face Hub."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from ec2_jax.backbones import resnet
from ec2_jax.backbones.dinov2 import DINOv2
from ec2_jax.backbones.encoder import Encoder, pool
from ec2_jax.backbones.resnet_weights import random_resnet, resnet_weights
from ec2_jax.config import BackboneConfig
from ec2_jax.data.tokenizer import PADDING, Tokenizer, named_tokenizer
from ec2_jax.errors import UserError
from tests import reference_dinov2, reference_resnet


@pytest.mark.slow
@pytest.mark.parametrize("name, stages", [("resnet18", 2), ("resnet18", 4), ("resnet50", 1), ("resnet50", 4)])
def test_resnet_equals_timms(name, stages):
    expected = json.loads(reference_resnet.PATH.read_text())[name][stages - 1]
    maps = jax.jit(resnet.feature_maps)(resnet_weights(name, stages), reference_resnet.image()[None])[-1]
    np.testing.assert_allclose(reference_resnet.sample(np.asarray(maps[0])), expected, atol=2e-4, rtol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize("size", reference_dinov2.SIZES)
def test_dinov2_equals_the_reference(size):
    backbone = DINOv2(BackboneConfig("dinov2-small", image_size=size + 2))
    grid = jax.jit(backbone)(backbone.load(), backbone.preprocess(reference_dinov2.image(size))[None])
    expected = json.loads(reference_dinov2.PATH.read_text())[str(size)]
    np.testing.assert_allclose(reference_resnet.sample(np.asarray(grid[0])), expected, atol=5e-4)


def test_pooling_on_one_point_is_the_mean_and_on_a_grid_keeps_the_place():
    maps = np.zeros((1, 9, 9, 1), np.float32)
    maps[0, 1, 7] = 81
    assert pool(maps, 1) == pytest.approx(1)
    assert np.flatnonzero(pool(maps, 3) > 1e-6).tolist() == [2]


def test_a_local_file_is_a_backbone_and_its_content_is_its_fingerprint(tmp_path):
    path, tensors = tmp_path / "my resnet.safetensors", random_resnet()
    frames = np.random.default_rng(0).integers(0, 256, (5, 40, 50, 3), np.uint8)
    safetensors.numpy.save_file(tensors, path)
    # A size that no other test has: a program left by `quick_compiles` would round differently.
    local, named = (
        Encoder.pretrained(BackboneConfig(weights, image_size=44)) for weights in (str(path), "random")
    )
    assert np.array_equal(local(frames), named(frames))
    assert np.array_equal(local(frames)[3:], local(frames[3:]))
    assert local.digest() == named.digest()

    safetensors.numpy.save_file({**tensors, "bn1.bias": tensors["bn1.bias"] + 1}, path)
    assert Encoder.pretrained(local.config).digest() != local.digest()


def test_r3ms_names_give_the_same_backbone(tmp_path):
    tensors = {f"module.convnet.{name}": each for name, each in random_resnet().items()}
    safetensors.numpy.save_file({**tensors, "module.lang_rew.weight": np.ones(3)}, tmp_path / "r3m")
    jax.tree.map(
        np.testing.assert_array_equal, *(resnet_weights(str(x), 2) for x in (tmp_path / "r3m", "random"))
    )


def test_bad_weights_are_named(tmp_path):
    path = tmp_path / "weights.safetensors"
    with pytest.raises(UserError, match="resnet18, resnet50, dinov2-small, a ResNet's file"):
        resnet_weights(str(path), 2)
    safetensors.numpy.save_file({"encoder.weight": np.zeros(1)}, path)
    with pytest.raises(UserError, match=r"weights\.safetensors has no tensor 'conv1\.weight'"):
        resnet_weights(str(path), 2)
    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(UserError, match=r"Cannot read .*weights\.safetensors"):
        resnet_weights(str(path), 2)


@pytest.fixture(scope="module")
def gpt2():
    return Tokenizer.from_arrays(**named_tokenizer("gpt2").to_arrays())


def test_tokens_are_gpt2s(gpt2):
    assert gpt2.encode_batch(["open the drawer", "!"]).tolist() == [[9654, 262, 33451], [0, PADDING, PADDING]]


def test_special_tokens_stay_text(gpt2):
    assert b"".join(gpt2.tokens[i] for i in gpt2.encode("<|endoftext|>")) == b"<|endoftext|>"


def test_case_spacing_a_final_stop_and_the_typing_of_accents_change_nothing(gpt2):
    assert gpt2.encode(" Open  the CAFE\u0301.\r\n") == gpt2.encode("open the caf\u00e9")


@pytest.mark.parametrize("text, message", [(" ", "must be a sentence"), ("go " * 200, "has 200 tokens")])
def test_blank_and_overlong_sentences_are_refused(gpt2, text, message):
    with pytest.raises(UserError, match=message):
        gpt2.encode(text)
