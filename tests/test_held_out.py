"""The held-out check's parts, on robots whose motion is known."""

import types

import numpy as np
import pytest

from ec2_jax.heads.imitation import Examples, Inputs, chunks_at
from ec2_jax.imitation import held_out_report as report
from ec2_jax.imitation.folds import folds
from ec2_jax.imitation.paths import StateModel
from ec2_jax.imitation.selection import Lesson

# How each robot moves, and the action that sends it towards a goal.
ROBOTS = {
    "speed": (lambda state, action: state + 0.1 * action, lambda state, goal: goal - state),
    "target": (lambda state, action: (state + action) / 2, lambda state, goal: state + 0.2 * (goal - state)),
}


def reach(robot, goal, rng=None):
    """The state's third value never changes."""
    (move, steer), states, actions = ROBOTS[robot], [np.zeros(2)], []
    for _ in range(30):
        actions.append(steer(states[-1], goal + (rng.normal(0, 0.3, 2) if rng else 0)))
        states.append(move(states[-1], actions[-1]))
    proprio = np.float32(np.column_stack([states[:-1], np.full(30, 0.3)]))
    return Examples(
        Inputs(None, None, None, proprio, None), *chunks_at(np.float32(actions), np.arange(30), 1)
    )


def fitted(robot):
    rng = np.random.default_rng(0)
    return StateModel([reach(robot, rng.uniform(-1, 1, 2), rng) for _ in range(8)])


def towards(robot, goal):
    return lambda _, state: ROBOTS[robot][1](state[:2], goal)[None]


@pytest.mark.parametrize("robot", ROBOTS)
def test_the_path_is_where_the_policys_actions_would_take_the_robot(robot):
    model, episode, elsewhere = fitted(robot), reach(robot, np.array([0.8, 0.5])), np.array([-0.4, 0.7])
    path = model.path(episode, towards(robot, elsewhere))
    np.testing.assert_allclose(path, reach(robot, elsewhere).inputs.proprio, atol=0.1)
    errors = [model.error(episode, towards(robot, np.array([0.8, y]))) for y in (0.5, 0.3, -0.5)]
    assert errors[0] < 1e-4 and 0.05 < errors[1] < errors[2] / 3


def test_the_recorded_actions_give_the_recorded_path_through_a_contact():
    episode = reach("speed", np.array([0.8, 0.5]))
    episode.inputs.proprio[:, 0] = episode.inputs.proprio[:, 0].clip(max=0.4)
    looks = []

    def recorded(step, _):
        looks.append(step)
        return episode.actions[step : step + 8, 0]

    np.testing.assert_allclose(fitted("speed").path(episode, recorded), episode.inputs.proprio, atol=1e-6)
    assert looks == [0, 8, 16, 24]


def test_repeating_the_last_action_does_not_pass_for_a_policy():
    model, episode = fitted("target"), reach("target", np.array([0.8, 0.5]))
    rough = model.error(episode, towards("target", np.array([0.7, 0.6])))
    assert model.error(episode, lambda *_: episode.actions[0]) > 3 * rough


def lessons(*episodes):
    return [
        Lesson(
            types.SimpleNamespace(content=content, length=9, held_out=content < 15),
            types.SimpleNamespace(task=task),
        )
        for task, content in episodes
    ]


def test_frames_are_borrowed_from_another_episode_of_the_same_task_and_copies_stay_together():
    chosen = lessons(("a", 50), ("a", 60), ("b", 1), ("b", 1), ("b", 70), ("c", 2))
    first, second = folds(chosen, [])
    assert (first.fitted, first.tested, first.lenders) == ([0, 1, 4], [2, 3], [4, 4])
    assert (second.fitted, second.tested, second.lenders) == ([1, 2, 3, 4, 5], [0], [1])
    assert [each.lenders for each in folds(lessons(("a", 50), ("b", 60)), [])] == [[], []]


def test_enough_held_out_episodes_need_one_fit_and_one_episode_allows_none():
    (only,) = folds(lessons(("a", 50), ("a", 60)), lessons(*(("a", content) for content in range(4))))
    assert (only.fitted, only.tested) == ([0, 1], [2, 3, 4, 5])
    assert folds(lessons(("a", 50)), []) == []


@pytest.mark.parametrize(
    "wrong_camera, replay, uses",
    [(0.3, 0.5, 0), (0.6, 0.5, 1), (0.2, 0.001, 1)],
    ids=["blind", "seeing", "a state that follows no action"],
)
def test_the_verdict_goes_by_the_path_where_there_is_one(wrong_camera, replay, uses):
    paths = report.path_errors([{"policy": 0.25, "wrong_camera": wrong_camera, "replay": replay}], ["one"])
    actions = {"held_out_error_policy": 0.1, "held_out_error_wrong_camera": 0.9}
    assert report.camera_verdict({**paths.summary, **actions}).summary == {"held_out_uses_camera": uses}
    assert not report.camera_verdict({"held_out_error_policy": 0.1}).summary


def test_held_out_actions_beyond_the_demonstrated_range_are_named():
    fitted = {"low": np.zeros(3), "high": np.array([1, 1, 0]), "variance": np.array([0.1, 0.1, 0])}
    actions = np.array([[1.1, 1.4, 1], [0.5, -0.4, 1]])
    for names, expected in ((("arm", "hand", "head"), "hand"), ((), "action 1")):
        assert report.beyond_range(actions, fitted, names).details == {"held_out_beyond_range": [expected]}
    assert not report.beyond_range(actions.clip(0, 1), fitted, ()).sections
