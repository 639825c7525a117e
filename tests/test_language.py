"""The language measures, and `analyze`."""

import numpy as np
import pytest

from ec2_jax.analysis import language
from ec2_jax.analysis.clusters import ClusterCode
from ec2_jax.commands import AnalyzeConfig
from ec2_jax.stages import analyze
from tests.support import read_results, run_here


def test_the_measures_give_eggs_values():
    """Recorded from facebookresearch/EGG at 54eb11c, on these inputs."""
    rng = np.random.default_rng(0)
    attributes = rng.integers(4, size=(60, 3))
    messages = 1 + np.where(
        rng.random((60, 4)) < 0.3, rng.integers(6, size=(60, 4)), attributes[:, [0, 1, 1, 2]]
    )
    inputs = attributes + rng.normal(size=(60, 3))
    ours = [
        language.entropy(messages),
        language.topographic_similarity(inputs, messages),
        language.positional_disentanglement(attributes, messages),
        language.bag_disentanglement(attributes, messages),
    ]
    assert ours == pytest.approx([5.606891, 0.175104, 0.416680, 0.097456], abs=1e-5)


def test_r_squared_gives_a_wide_regression_no_credit_for_noise():
    inputs, noise = np.random.default_rng(0).normal(size=(2, 100, 60))
    held_out = np.arange(100) < 25
    assert language.r_squared(inputs, noise, held_out) < 0.02
    assert language.r_squared(inputs, inputs[:, ::-1] + 3, held_out) > 0.98


def test_a_planted_token_is_found_and_chance_pairs_are_not():
    rng = np.random.default_rng(0)
    messages = rng.integers(12, size=(120, 3))
    words = [{"the", *rng.choice(list("abcdefgh"), 2), *["drawer"] * (7 in message)} for message in messages]
    planted, *others = language.token_words(messages, words, rng)
    assert (planted.word, planted.token, planted.p_value) == ("drawer", 7, 0.001)
    assert len(others) == 8 and min(each.p_value for each in others) > 0.05


def test_a_cluster_code_with_room_for_every_clip_gives_each_back():
    clips = np.random.default_rng(0).normal(size=(9, 4, 2)).astype(np.float32)
    code = ClusterCode(clips, 3, 16)
    np.testing.assert_allclose(*code("listen", code("speak", clips).symbols, clips), atol=1e-5)


@pytest.mark.parametrize(
    ("losses", "expected"), [([1.0], (0, True)), ([4.19, 1.0], (1, True)), ([4.19] * 3, (2, False))]
)
def test_a_control_whose_game_stalls_is_trained_again(losses, expected, tmp_path, monkeypatch):
    ends = {}

    def train(*_, seed, folder, description):
        ends[folder] = [{"game_loss": losses[len(ends)]}]
        return seed

    monkeypatch.setattr(analyze, "train", train)
    monkeypatch.setattr(analyze, "read_metrics", ends.get)
    assert analyze._train_control(None, None, AnalyzeConfig(), tmp_path) == expected


@pytest.mark.slow
def test_analyze_plays_the_game_that_pretraining_played(demo, tmp_path):
    summary = run_here("analyze", tmp_path, "--model", demo / "model", "--config.training.steps=25")[
        "summary"
    ]
    assert summary["accuracy"] == read_results(demo)["summary"]["accuracy"]
    assert summary["accuracy_k_means"] > 0.5 and summary["message_entropy"] > 1
    assert "r_squared_sentence_from_message" in summary and "accuracy_reversed_first_frame" in summary
