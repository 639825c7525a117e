"""The layout that a head is given, and the variations of its batches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import BackboneConfig, PolicyConfig
from ec2_jax.errors import UserError
from ec2_jax.heads.imitation import Examples, Inputs, project
from ec2_jax.imitation.sampling import ExampleSampler, steering_gains
from ec2_jax.policy.landmarks import fit_layouts, layout_reader
from tests.support import NO_PROMPT

BACKBONE = Encoder.pretrained(BackboneConfig("random", image_size=64))
PATTERN = np.kron(np.random.default_rng(0).integers(0, 256, (6, 6, 3)), np.ones((5, 5, 1))).astype(np.uint8)


def scene(row, column):
    frame = np.full((64, 64, 3), 128, np.uint8)
    frame[row : row + 30, column : column + 30] = PATTERN
    return frame


def test_the_layout_is_linear_in_where_things_stand_even_when_partly_hidden():
    places = np.random.default_rng(1).integers(8, 26, (30, 2))
    frames = [scene(*place) for place in places]
    for frame, (row, column) in zip(frames[20:], places[20:], strict=True):
        frame[row : row + 8, column : column + 8] = 0
    landmarks, found = fit_layouts(BACKBONE, frames, range(10))
    np.testing.assert_array_equal(layout_reader(landmarks, BACKBONE)(frames), found)
    np.testing.assert_array_equal(fit_layouts(BACKBONE, frames[:10], range(10))[1], found[:10])
    values = np.column_stack([found, np.ones(30)])
    guesses = values @ np.linalg.lstsq(values[:10], places[:10])[0]
    assert np.abs(guesses - places)[10:].mean() < 1  # Pixels. Guessing the mean misses by over 4.


def test_starts_that_look_alike_give_no_layout():
    landmarks, found = fit_layouts(BACKBONE, [scene(9, 9)] * 5, range(5))
    assert landmarks is None and found.shape == (5, 0)
    assert layout_reader(None, BACKBONE)([scene(9, 9)]).shape == (1, 0)


def demonstration(proprio, actions, layout=0.0):
    steps = len(actions)
    unused = np.zeros((steps, 0)), np.zeros((steps, 1, 0)), np.zeros((steps, 1), int)
    inputs = Inputs(*unused, np.float32(proprio), np.full((steps, 1), layout, np.float32))
    return Examples(inputs, np.float32(actions)[:, None], np.ones((steps, 1), bool))


def wandering(seed, gain):
    """Its actions are a speed, a target position, and a speed that the robot is slow to reach."""
    pushes = np.repeat(np.random.default_rng(seed).uniform(-1, 1, (40, 3)), 3, axis=0)
    states, speed = [np.zeros(3)], 0
    for push in pushes:
        speed += (push[2] - speed) / 8
        states.append(states[-1] + (push[0] / gain, (push[1] - states[-1][1]) / 2, speed))
    return demonstration(states[:-1], pushes)


@given(seed=st.integers(0, 999), gain=st.floats(1, 50))
def test_only_an_action_that_is_a_speed_steers(seed, gain):
    gains = steering_gains([wandering(seed, gain)])
    assert gains[0] == pytest.approx(gain, rel=1e-2) and not gains[1:].any()


def test_a_slip_comes_with_the_action_that_undoes_it():
    shown = wandering(0, 10)
    plain, slipped = (
        ExampleSampler([shown], NO_PROMPT, ["a"], PolicyConfig(chunk=1, blend=0, drift=drift)).sample(
            np.random.default_rng(0), 200
        )
        for drift in (0, 0.2)
    )
    ends = [each.inputs.proprio[:, 0] + each.actions[:, 0, 0] / 10 for each in (plain, slipped)]
    assert (
        np.median(np.abs(ends[0] - ends[1]))
        < 1e-4
        < np.median(np.abs(plain.inputs.proprio - slipped.inputs.proprio)[:, 0])
    )


def test_blends_keep_to_their_task_and_to_what_is_linear_in_it():
    shown = [
        demonstration(np.full((length, 1), task), np.full((length, 1), task * 2 * place), place)
        for task, place, length in [(1, -9, 5), (-1, 0, 7), (1, 9, 9), (-1, 1, 4), (1, 3, 6)]
    ]
    batch = ExampleSampler(shown, NO_PROMPT, list("ababa"), PolicyConfig(chunk=1)).sample(
        np.random.default_rng(0), 300
    )
    assert set(batch.inputs.proprio.ravel()) == {-1, 1} and len(np.unique(batch.inputs.layout)) > 100
    wanted = np.clip(2 * batch.inputs.proprio * batch.inputs.layout, -18, 18)
    np.testing.assert_allclose(batch.actions[:, 0], wanted, atol=1e-4)
    with pytest.raises(UserError, match="no input"):
        ExampleSampler(shown, NO_PROMPT, list("ababa"), PolicyConfig(proprio_scale=0, layout_scale=0))


@given(seed=st.integers(0, 999), steps_of_the_third=st.sampled_from([1, 4, 5000]))
def test_a_new_prompt_near_a_tasks_own_is_read_as_that_task_unless_the_tasks_are_too_many(
    seed, steps_of_the_third
):
    rng = np.random.default_rng(seed)
    centres = np.float32(rng.standard_normal((3, 16)))
    centres[1] = centres[0] + 0.4 * rng.standard_normal(16)  # Two alike tasks.

    def prompts(task, *shape):
        return np.float32(centres[task] + 0.02 * rng.standard_normal((*shape, 16)))

    def episode(task, steps):
        blank = demonstration(np.zeros((steps, 1)), np.zeros((steps, 1)))
        return blank._replace(
            inputs=blank.inputs._replace(prompt=24 * task + rng.integers(24, size=(steps, 6)))
        )

    table = np.concatenate([prompts(task, 24) for task in range(3)])
    shown = [episode(2, steps_of_the_third), episode(0, 4), episode(1, 4), episode(0, 4)]
    sampler = ExampleSampler(shown, table, list("caba"), PolicyConfig(chunk=1, most_choices=3))
    new = shown[1].inputs._replace(prompt=np.array([prompts(task) for task in range(3)]))
    read = project(new, sampler.statistics["projections"]).prompt
    np.testing.assert_allclose(read / read.sum(1, keepdims=True), np.eye(3), atol=1e-3)
    assert (
        "projections"
        not in ExampleSampler(shown, table, list("caba"), PolicyConfig(most_choices=2)).statistics
    )
