"""The backbone in bfloat16. A CPU without it emulates the same rounding."""

import dataclasses

import numpy as np
import pytest

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import BackboneConfig
from ec2_jax.errors import UserError
from ec2_jax.runtime import precision

VARIABLE = "EC2_JAX_BACKBONE_PRECISION"
CONFIG = BackboneConfig("random", image_size=32, stages=1)


@pytest.mark.parametrize(
    "wanted, flags, acting, datasets, pretraining",
    [
        ("", {"avx2"}, "float32", "float32", "float32"),
        ("", {"avx512_bf16"}, "float32", "float32", "bfloat16"),
        ("", {"amx_bf16"}, "float32", "bfloat16", "bfloat16"),
        ("float32", {"amx_bf16"}, "float32", "float32", "bfloat16"),
        ("bfloat16", {"avx2"}, "bfloat16", "bfloat16", "float32"),
    ],
)
def test_the_cpu_and_the_user_choose(wanted, flags, acting, datasets, pretraining, monkeypatch):
    monkeypatch.setenv(VARIABLE, wanted)
    monkeypatch.setattr(precision, "_cpu_flags", lambda: flags)
    encoder = Encoder.pretrained(CONFIG)
    assert (encoder.precision, encoder.for_datasets().precision) == (acting, datasets)
    assert precision.resolved("auto") == pretraining


def test_an_unknown_precision_is_refused(monkeypatch):
    monkeypatch.setenv(VARIABLE, "half")
    with pytest.raises(UserError, match=f"{VARIABLE} 'half'.*auto, float32, bfloat16"):
        Encoder.pretrained(CONFIG)


def test_bfloat16_features_are_close_and_have_their_own_cache_key():
    exact = Encoder.pretrained(CONFIG)
    rounded = dataclasses.replace(exact, precision="bfloat16")
    frames = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    features = rounded(frames)
    assert features.dtype == np.float32
    assert 1e-5 < np.linalg.norm(features - exact(frames)) / np.linalg.norm(features) < 1e-2
    np.testing.assert_allclose(rounded.read(frames, 0, 32, lambda *_: (), ())[0], features, atol=1e-5)
    assert rounded.digest() != exact.digest()
