"""Franka Kitchen on the C engine."""

import enum
import re

import mujoco
import numpy as np
import pytest

import ec2_jax
from ec2_jax.envs import experts, tasks
from ec2_jax.envs.kitchen import tasks as kitchen
from ec2_jax.envs.kitchen.tasks import HOME
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin
from tests.support import ROOT, run_here


def simulation(index=0, task="kitchen-microwave", camera="left", size=32):
    return begin(Setup(task, camera, size), Start(Purpose.EVALUATION, 0, index))


def test_the_arm_starts_and_moves_as_in_upstreams_environment(monkeypatch):
    from gymnasium_robotics.envs.franka_kitchen.kitchen_env import KitchenEnv

    # Upstream looks for a NumPy integer in a tuple of joint types, which MuJoCo's own enum never equals.
    joints = enum.IntEnum("mjtJoint", {name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})
    monkeypatch.setattr(mujoco, "mjtJoint", joints)
    upstream, ours = KitchenEnv(robot_noise_ratio=0).robot_env, simulation()
    np.testing.assert_allclose(HOME, upstream.init_qpos[:9], atol=1e-4)
    upstream.model.body("desk").pos = ours.model.body("desk").pos
    upstream.set_state(ours.data.qpos, ours.data.qvel)
    upstream._get_obs()
    for action in np.random.default_rng(0).uniform(-1.5, 1.5, (20, 9)):
        action[1] = abs(action[1])  # Away from a limit at which upstream also clips the servo's target.
        upstream.step(action)
        ours.step(action)
        np.testing.assert_allclose(ours.data.qpos, upstream.data.qpos, atol=1e-6)


def test_starts_fill_their_ranges_with_the_kettle_at_rest_and_the_arm_free():
    shifts, poses = [], []
    for index in range(40):
        episode = simulation(index)
        shifts.append(episode.model.body("desk").pos - (-0.1, 0.75, 0))
        poses.append((episode.proprio - HOME) / np.ptp(episode.model.jnt_range[:9], axis=1))
        assert episode.data.ncon == 4
        kettle = episode.data.joint("kettle").qpos.copy()
        episode.step(np.zeros(9))
        np.testing.assert_allclose(episode.data.joint("kettle").qpos, kettle, atol=1e-3)
    assert np.abs(shifts).max(0) == pytest.approx(0.09, abs=0.01)
    assert np.abs(poses).max(0)[:7] == pytest.approx(0.023, abs=0.002)


@pytest.mark.parametrize("angle, solved", [(-0.93, False), (-0.94, True), (-1.56, True), (-1.57, False)])
def test_a_step_is_solved_within_15_percent_of_the_joints_range(angle, solved):
    episode = simulation()
    episode.data.joint("microwave").qpos = angle
    assert episode.step(np.zeros(9)) == solved


@pytest.mark.parametrize(
    "protocol, cabinet, solved", [("own", 0.2, True), ("r3m", 0.2, False), ("r3m", 0.05, True)]
)
def test_under_r3ms_protocol_the_other_fixtures_must_stay_shut(protocol, cabinet, solved):
    episode = begin(
        Setup("kitchen-microwave", "left", 32, protocol=protocol), Start(Purpose.EVALUATION, 0, 0)
    )
    episode.data.joint("microwave").qpos, episode.data.joint("slide_cabinet").qpos = -1.25, cabinet
    assert episode.step(np.zeros(9)) == solved


@pytest.mark.slow
@pytest.mark.parametrize("task", kitchen.TASKS)
def test_a_demonstrations_actions_alone_solve_the_task(task):
    setup, start = Setup(task, "top", 32), Start(Purpose.DEMONSTRATION, 0, 0)
    episode = experts.record(setup, start, stride=1)
    replays = (begin(setup, Start(start.purpose, 0, 0, attempt)) for attempt in range(experts.ATTEMPTS))
    replay = next(each for each in replays if np.array_equal(each.proprio, episode.proprio[0]))
    assert sum(replay.step(action) for action in episode.actions[:50]) > 5
    assert (episode.fps, episode.actions.shape[1]) == (12.5, 9)
    assert np.abs(episode.actions).max() <= 1


def test_the_side_wall_never_hides_the_kitchen_from_the_left_camera():
    episode = max((simulation(index, size=64) for index in range(10)), key=lambda each: each._desk[0])
    assert (episode.render()[:, :8].min(-1) > 200).mean() < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0, 1])
def test_idle_and_random_policies_fail_under_the_kitchens_own_protocol(scale):
    rng = np.random.default_rng(0)
    result = ec2_jax.evaluate(
        lambda images, _: scale * rng.uniform(-1, 1, (len(images), 8, 9)), "kitchen-light", 4, films=1
    )
    assert (result.success_rate, result.horizon, result.rule) == (0, 50, "held")
    assert len(result.episodes[0].frames) == 51


def test_the_manuals_example_of_a_new_task_works(monkeypatch):
    (entry,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tasks.md").read_text(), re.DOTALL)
    ((name, task),) = eval(f"{{{entry}}}", vars(kitchen)).items()
    monkeypatch.setitem(kitchen.TASKS, name, task)
    monkeypatch.setitem(tasks.TASKS, name, task)
    assert len(experts.record(Setup(name, "left", 32), Start(Purpose.DEMONSTRATION, 0, 0), 1)) > 20


@pytest.mark.slow
def test_the_commands_treat_the_kitchen_like_metaworld(demo, tmp_path, capsys):
    task = "--config.tasks=kitchen-slide-door"
    run_here("prepare", tmp_path / "data", task, "--config.record=demonstrations")
    run_here("few_shot", tmp_path / "fit", "--model", demo / "model", "--data", tmp_path / "data/dataset")
    options = ["--policy", tmp_path / "fit/policy", "--config.evaluation.episodes=2"]
    (record,) = run_here("evaluate", tmp_path / "scores", *options, preset="default")["evaluations"]
    assert (record["task"], record["horizon"], record["mismatches"]) == ("kitchen-slide-door", 50, [])
    assert "solved for more than 5 steps of 50" in capsys.readouterr().out
    with pytest.raises(ec2_jax.UserError, match="Fit it on MetaWorld demonstrations"):
        ec2_jax.evaluate(ec2_jax.load_policy(tmp_path / "fit/policy"), "hammer")
