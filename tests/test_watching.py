"""The tracked layout, the rest after a task, and what ample data changes."""

import functools

import numpy as np
import pytest

from ec2_jax.backbones.encoder import Encoder
from ec2_jax.config import BackboneConfig, ImitationConfig, PolicyConfig, TrainingConfig
from ec2_jax.heads.imitation import Examples, Imitation, Inputs
from ec2_jax.imitation.demonstration import Demonstration
from ec2_jax.imitation.fitting import train_head
from ec2_jax.imitation.recipes import Amounts, head_for
from ec2_jax.imitation.resting import speed_columns, with_rests
from ec2_jax.imitation.sampling import target_columns
from ec2_jax.imitation.tracker_fitting import fit_tracker
from ec2_jax.imitation.watching import watched
from ec2_jax.models.tracking import Sightings
from ec2_jax.policy.model import call
from ec2_jax.policy.sight import Eye
from ec2_jax.policy.tracker import follow
from tests.support import NO_PROMPT

BACKBONE = Encoder.pretrained(BackboneConfig())
RNG = np.random.default_rng(0)
THING = np.kron(RNG.integers(0, 256, (6, 6, 3)), np.ones((5, 5, 1))).astype(np.uint8)
TABLE = np.kron(RNG.integers(60, 200, (24, 24, 1)), np.ones((6, 6, 3))).astype(np.uint8)
PLACES = RNG.integers(40, 70, (10, 2))


def scene(place=None, camera=(0, 0)):
    frame = TABLE.copy()
    if place is not None:
        frame[place[0] : place[0] + 30, place[1] : place[1] + 30] = THING
    return frame[8 + camera[0] :, 8 + camera[1] :][:128, :128]


@pytest.fixture(scope="module")
def places_read():
    """From an episode's frames to where its layouts put the thing, in pixels."""
    tracker = fit_tracker(BACKBONE, [scene(place) for place in PLACES])

    def layouts(frames):
        found = [None]
        for seen in map(Sightings, *Eye(BACKBONE, tracker, None)(frames).sightings):
            found.append(follow(tracker, seen, found[-1]))
        return np.column_stack([np.array(found[1:])[:, :2], np.ones(len(frames))])

    matrix = np.linalg.lstsq(np.concatenate([layouts([scene(place)]) for place in PLACES]), PLACES)[0]
    return lambda *frames: layouts(frames) @ matrix


def test_the_layout_follows_a_thing_that_moves_and_holds_while_it_is_hidden(places_read):
    read = places_read(scene((45, 62)), scene((63, 47)), scene(), scene((50, 50)))
    np.testing.assert_allclose(read, [(45, 62), (63, 47), (63, 47), (50, 50)], atol=2)
    np.testing.assert_array_equal(read[1], read[2])


def test_a_moved_camera_is_not_taken_for_a_moved_thing(places_read):
    np.testing.assert_allclose(places_read(scene((55, 55), camera=(7, -5))), [(55, 55)], atol=2)


def test_starts_that_look_alike_or_are_too_few_give_no_tracker():
    assert fit_tracker(BACKBONE, [scene((50, 50))] * 4) is None
    assert fit_tracker(BACKBONE, [scene(place) for place in PLACES[:2]]) is None


def test_frames_that_were_tracked_before_are_not_encoded_again_and_changed_ones_are(monkeypatch):
    def layouts(ends):
        blank = np.zeros((2, 1), np.float32)
        films = [functools.partial(map, scene, path) for path in zip(PLACES, ends, strict=True)]
        shown = [Demonstration("task", [], [film], blank, blank, blank) for film in films]
        return [each.layouts for each in watched(BACKBONE, PolicyConfig(chunk=2), shown, range(10))[1]]

    first, read, calls = layouts(PLACES), Encoder.read, []
    monkeypatch.setattr(Encoder, "read", lambda *inputs: calls.append(1) or read(*inputs))
    np.testing.assert_array_equal(layouts(PLACES), first)
    assert not calls
    moved = layouts([PLACES[0] + 15, *PLACES[1:]])
    assert len(calls) == 1 and np.abs(moved[0][1] - first[0][1]).max() > 0.5


def examples(states, actions, grid=None):
    nothing = np.zeros((len(states), 1, 0), np.float32)
    inputs = Inputs(
        nothing[:, 0], nothing, np.zeros((len(states), 1), int), np.float32(states), nothing[:, 0], grid
    )
    return Examples(inputs, np.float32(actions)[:, None], np.ones((len(states), 1), bool))


def journey(turns):
    """A speed, a target and a grip."""
    phase = np.linspace(0, 2 * np.pi * turns, 50)
    speed, grip = np.sin(phase) + 0.2 * np.sin(4 * phase), np.where(phase > 1, 1.0, -1.0)
    place = np.cumsum(speed) - speed
    return examples(np.column_stack([place, place, 0 * place]), np.column_stack([speed, place + speed, grip]))


def test_a_rest_stops_the_speeds_and_keeps_the_target_and_the_grip():
    shown = journey(0.4)
    assert speed_columns([shown]).tolist() == [True, False, False]
    assert target_columns(shown.actions[:, 0], shown.inputs.proprio).tolist() == [False, True, False]
    (rested,) = with_rests([shown], 0.2)
    np.testing.assert_array_equal(rested.actions[:50], shown.actions)
    np.testing.assert_array_equal(rested.actions[50:, 0], [shown.actions[-1, 0] * (0, 1, 1)] * 10)


def test_a_task_that_ends_at_its_start_gets_no_rest():
    assert speed_columns([journey(1)])[0] and len(with_rests([journey(1)], 0.2)[0].actions) == 50


def test_keypoints_find_a_thing_and_a_relative_head_steps_towards_it(tmp_path):
    rng = np.random.default_rng(0)
    cells, states = rng.integers(0, 4, (400, 2)), rng.uniform(0, 100, (400, 2))
    grid = rng.normal(0, 0.1, (400, 1, 16, 3)).astype(np.float16)
    grid[np.arange(400), 0, cells @ (4, 1), 0] = 4
    head = PolicyConfig(chunk=1, keypoints=4, relative=True, hidden=(32,), blend=0, proprio_scale=1)
    config = ImitationConfig(fitting=TrainingConfig(steps=500, learning_rate=1e-2))
    taught = examples(states[:300], states[:300] + cells[:300], grid[:300])
    variables = train_head(config, head, [taught], NO_PROMPT, ["task"], folder=tmp_path, description="")
    unseen = examples(states[300:], states[300:], grid[300:]).inputs._replace(prompt=np.zeros((100, 0)))
    actions = call(Imitation(head, 2), "act", variables, unseen, np.zeros((100, 1), np.uint32))
    assert np.abs(actions[:, 0] - states[300:] - cells[300:]).mean() < 0.2  # Blind, it would miss by 1.


def test_ample_data_changes_only_what_nobody_set():
    assert head_for(PolicyConfig(), (), 10, Amounts(1, 100, 0, 9000)).keypoints == 32
    head = head_for(PolicyConfig(hidden=(9,), frame_scale=0), ["head"], 10, Amounts(1, 100, 0, 9000))
    assert (head.head, head.hidden, head.keypoints, head.relative) == ("regression", (9,), 0, True)
