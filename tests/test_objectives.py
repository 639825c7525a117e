"""Each loss against its equation, written as plain NumPy loops."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ec2_jax.heads.losses import l1_loss, likelihood_loss
from ec2_jax.objectives.completion import completion_loss, crop
from ec2_jax.objectives.game import (
    EPSILON,
    candidate_scores,
    game_loss,
    inverse_square_score,
    shuffle_frames,
    temporal_decoys,
)

generators = st.integers(0, 9999).map(np.random.default_rng)


@given(generators)
def test_game_loss_is_equation_3_without_copies_of_the_target(rng):
    heard, seen, decoys = (0.4 * rng.normal(size=shape) for shape in [(5, 3), (5, 3), (5, 2, 3)])
    content, valid = rng.integers(0, 4, 5), rng.random((5, 2)) < 0.7
    expected = []
    for i in range(5):
        candidates = [seen[i], *seen[content != content[i]], *decoys[i][valid[i]]]
        scores = np.array([1 / (np.sum((heard[i] - each) ** 2) + EPSILON) for each in candidates])
        expected.append(np.logaddexp.reduce(scores) - scores[0])
    loss = game_loss(candidate_scores(heard, seen, content, decoys, valid))
    assert loss == pytest.approx(np.mean(expected), rel=1e-4)


def test_a_perfect_match_in_half_precision_has_a_finite_score_and_gradient():
    x = jax.numpy.ones(4, "bfloat16")
    score, gradient = jax.value_and_grad(inverse_square_score)(x, x)
    assert score.dtype == np.float32
    assert score == pytest.approx(1 / EPSILON)
    assert not gradient.any()


def test_decoys_reorder_the_target_and_are_masked_when_they_equal_it():
    clips = np.tile(np.arange(3.0)[:, None], (200, 1, 1))
    clips[0] = 7  # A still clip.
    decoys, valid = map(np.asarray, temporal_decoys(clips, shuffle_frames(jax.random.key(0), clips)))
    assert np.array_equal(decoys[:, 0], clips[:, ::-1])
    assert np.array_equal(np.sort(decoys[:, 1], axis=1), clips)
    assert not valid[0].any()
    assert valid[1:, 0].all()
    unchanged = (decoys[:, 1] == clips).all((1, 2))
    assert 15 < unchanged.sum() < 55  # One shuffle in six.
    assert np.array_equal(valid[:, 1], ~unchanged)


@pytest.mark.slow
@given(generators, st.integers(1, 4))
def test_crop_splits_each_window_at_its_own_start(rng, length):
    windows, valid = rng.normal(size=(6, 7, 2)).astype(np.float32), rng.random((6, 7)) < 0.8
    starts = rng.integers(0, 8 - length, 6)
    remainder, segment = crop(windows, valid, starts, length)
    for i, start in enumerate(starts):
        cut = list(range(start, start + length))
        for part, positions in [(segment, cut), (remainder, [t for t in range(7) if t not in cut])]:
            assert list(part.positions[i]) == positions
            assert np.array_equal(part.latents[i], windows[i, positions])
            assert np.array_equal(part.valid[i], valid[i, positions])


@given(generators)
def test_completion_loss_is_the_mean_squared_error_of_real_frames(rng):
    predicted, target = rng.normal(size=(2, 4, 3, 5))
    valid = rng.random((4, 3)) < 0.6
    valid[0, 0] = True
    expected = np.mean([(predicted[i, t] - target[i, t]) ** 2 for i, t in np.argwhere(valid)])
    target[~valid] = np.nan
    assert completion_loss(predicted, target, valid) == pytest.approx(expected, rel=1e-5)
    assert completion_loss(predicted, target, valid & False) == 0


@given(generators)
def test_imitation_losses_are_the_absolute_error_and_equation_7(rng):
    mean, actions = rng.normal(size=(2, 4, 3, 2))
    deviation, valid = rng.uniform(0.5, 2, 2), rng.random((4, 3)) < 0.6
    valid[0, 0] = True
    errors = [actions[i, t] - mean[i, t] for i, t in np.argwhere(valid)]
    densities = [
        np.prod(np.exp(-(e**2) / (2 * deviation**2)) / (deviation * np.sqrt(2 * np.pi))) for e in errors
    ]
    assert l1_loss(mean, actions, valid) == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    likelihood = likelihood_loss(mean, np.log(deviation), actions, valid)
    assert likelihood == pytest.approx(-np.log(densities).mean(), rel=1e-5)
