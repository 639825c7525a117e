"""The rollout loop, through `ec2_jax.evaluate` and users' functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ec2_jax
from ec2_jax.analysis.statistics import wilson_interval
from ec2_jax.envs.engine import WorkerEngine
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.evaluation.rollout import roll_out
from tests.support import run_python
from tests.test_simulation import upstream_episode


def idle(images, proprio):
    return np.zeros((len(images), 8, 4))


def push_ahead(images, proprio):
    """Blindly pushes straight ahead, which presses the coffee machine's button from some starts."""
    above = np.abs(proprio[:, 2] - 0.25) < 0.02
    return np.stack([-10 * proprio[:, 0], above, 20 * (0.25 - proprio[:, 2]), np.ones(len(images))], 1)


class ScriptedEngine(WorkerEngine):
    """Plays back success flags, and counts what it is asked for."""

    def __init__(self, flags):
        self.flags, self.looks = np.array(flags, bool), []

    def reset(self, setup, starts):
        self.time = 0

    def observe(self, slots):
        self.looks.append(list(slots))
        return np.zeros((len(slots), 2, 2, 3), np.uint8), np.zeros((len(slots), 4))

    def step(self, slots, actions):
        self.time += actions.shape[1]
        return self.flags[slots, self.time - actions.shape[1] : self.time]


def play(flags, rule, chunk=1):
    engine = ScriptedEngine(flags)

    def look(state, images, proprio):
        assert list(state) == engine.looks[-1]
        return state, np.zeros((len(images), chunk, 4))

    starts, state = [None] * len(flags), np.arange(len(flags))
    options = {"horizon": len(flags[0]), "rule": rule, "films": 0, "advance": lambda count: None}
    return list(roll_out(engine, Setup("hammer", "left", 32), starts, look, state, **options)), engine.looks


@pytest.mark.parametrize("rule, success", [("any", True), ("last", False)])
def test_flags_0_1_0(rule, success):
    (rollout,), _ = play([[0, 1, 0]], rule)
    assert (rollout.success, rollout.first_success) == (success, 2)


def test_the_kitchens_rule_needs_six_solved_steps_and_then_stops():
    rollouts, looks = play([[1, 1, 1, 0, 1, 1, 0, 0], [1, 1, 1, 0, 1, 1, 1, 0]], "held")
    assert [each.success for each in rollouts] == [False, True]
    assert looks[-2:] == [[0, 1], [0]]


@given(st.integers(0, 999), st.integers(1, 9))
def test_outcomes_follow_the_flags_for_any_chunk_and_frames_are_drawn_only_for_looks(seed, chunk):
    flags = np.random.default_rng(seed).random((5, 7)) < 0.15
    for rule, expected in [("any", flags.any(1)), ("last", flags[:, -1])]:
        rollouts, looks = play(flags, rule, chunk)
        assert [each.success for each in rollouts] == list(expected)
        live = [[i for i in range(5) if rule == "last" or not flags[i, :t].any()] for t in range(0, 7, chunk)]
        assert looks == [slots for slots in live if slots]


def test_the_workers_agree_with_upstream_and_batching_changes_nothing():
    expected = []
    for index in range(8):
        env, observation = upstream_episode("coffee-button", Start(Purpose.EVALUATION, 5, index))
        solved = []
        for _ in range(70):
            action = push_ahead([None], observation[None, :4].astype(np.float32))[0].astype(np.float32)
            observation, _, _, _, info = env.step(action)
            solved.append(info["success"])
        expected.append(solved.index(1) + 1 if any(solved) else None)
    assert None in expected and any(expected)

    for noise, (workers, batch_size) in enumerate([(1, 8), (2, 3)]):
        np.random.seed(noise)
        options = {"horizon": 70, "image_size": 32, "workers": workers, "batch_size": batch_size}
        result = ec2_jax.evaluate(push_ahead, "coffee-button", episodes=8, seed=5, **options)
        assert [episode.first_success for episode in result.episodes] == expected
        assert result.success_rate == np.mean([step is not None for step in expected])


def test_a_function_keeps_its_whole_batch_while_episodes_finish():
    shapes = set()

    def watching(images, proprio):
        shapes.add((images.shape, images.dtype.name, proprio.shape))
        return push_ahead(images, proprio)

    result = ec2_jax.evaluate(watching, "coffee-button", 8, seed=5, horizon=70, image_size=32, camera="top")
    assert 0 < result.success_rate < 1
    assert shapes == {((8, 32, 32, 3), "uint8", (8, 4))}


def test_doing_nothing_scores_nothing_and_the_result_names_its_rule():
    result = ec2_jax.evaluate(idle, "drawer-open", episodes=3, horizon=20, rule="last", films=1)
    assert (result.success_rate, result.rule, result.record()["rule"]) == (0, "last", "last")
    assert [len(episode.frames) for episode in result.episodes] == [4, 0, 0]


@pytest.mark.parametrize(
    "function, options, message",
    [
        (idle, {"task": "hamer"}, "Unknown task 'hamer'.*bin-picking.*window-open"),
        (idle, {"camera": "corner"}, "Unknown camera 'corner'.*left, right, top"),
        (idle, {"engine": "bullet"}, "engine.*mujoco"),
        (idle, {"rule": "best"}, "rule.*'any', 'last'"),
        (idle, {"task": "push", "engine": "mjx"}, "mjx engine lacks push.*kitchen-light"),
        (idle, {"task": "kitchen-knob"}, r"Return \[2, 9\]"),
        (idle, {"task": "kitchen-knob", "starts_from": "push"}, "another scene"),
        (idle, {"horizon": 0}, "horizon must be greater than 0"),
        (idle, {"episodes": 0}, "episodes.*greater than 0"),
        (idle, {"text": "hammer the nail"}, "no text or video"),
        (lambda images, proprio: np.zeros(4), {}, r"shape \[4\] for 2 episodes"),
        (lambda images, proprio: np.full((2, 4), np.nan), {}, "NaN"),
    ],
)
def test_mistakes_are_errors_not_scores(function, options, message):
    with pytest.raises(ec2_jax.UserError, match=message):
        ec2_jax.evaluate(function, **{"task": "hammer", "episodes": 2, "horizon": 8, **options})


SCRIPT = """
import numpy, ec2_jax
print("started")
print(ec2_jax.evaluate(lambda i, p: numpy.zeros((len(i), 4)), "hammer", 2, horizon=1).success_rate)
"""


@pytest.mark.slow
def test_a_script_with_no_main_guard_no_display_and_no_mujoco_gl_runs_once_and_quietly(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = run_python("script.py", cwd=tmp_path)
    assert done.stdout.split() == ["started", "0.0"]
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["script.py"]


@pytest.mark.slow
def test_without_gl_the_message_says_what_to_install(tmp_path):
    done = run_python("-c", SCRIPT, check=False, __EGL_VENDOR_LIBRARY_FILENAMES=str(tmp_path / "none.json"))
    assert "apt-get install libegl1" in done.stderr


def test_wilson_intervals():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert wilson_interval(20, 20) == pytest.approx((0.8389, 1), abs=1e-4)
