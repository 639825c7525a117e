"""Gymnasium's environments in `evaluate` and `sweep`, and our tasks as Gymnasium's."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import ec2_jax
from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.data.rlds import write_dataset
from ec2_jax.envs.gym import observations
from ec2_jax.envs.tasks import TASKS
from ec2_jax.errors import UserError
from examples.own_environment import Reach, steer
from tests.support import run_here

FACTORY = "examples.own_environment:Reach"


def played_by_hand(seed):
    env, episode = Reach(), {"images": [], "proprio": [], "actions": [], "rewards": []}
    seen, ended = env.reset(seed=seed)[0], False
    while not ended:
        action = np.float32(steer(seen["pixels"][None], seen["position"][None])[0])
        before, (seen, reward, *ends, _) = seen, env.step(action)
        for name, value in zip(
            episode, (encode_png(before["pixels"]), before["position"], action, reward), strict=True
        ):
            episode[name].append(value)
        ended = any(ends)
    return episode


@pytest.mark.slow
def test_a_factory_and_an_id_give_the_episodes_of_a_plain_loop_whatever_the_workers():
    gymnasium.register("OnlyHere-v0", lambda: Reach(), max_episode_steps=20)
    expected = [played_by_hand(100_000 + index)["rewards"] for index in range(5)]
    for source, workers in ((lambda: Reach(), 2), ("OnlyHere-v0", 1)):
        result = ec2_jax.evaluate(steer, source, 5, workers=workers, films=1)
        assert [each.first_success for each in result.episodes] == list(map(len, expected))
        assert result.best_reward == pytest.approx(np.mean(list(map(max, expected))))
        assert result.success_rate == 1 and result.reward_interval[0] < result.best_reward
        assert len(result.episodes[0].frames) == len(expected[0]) + 1 and result.films()


class Scripted(gymnasium.Env):
    """Succeeds at its second step, earns most at its fourth, and ends at its fifth."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, key="success"):
        self.key = key

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((8, 8, 3), np.uint8), {}

    def step(self, action):
        self.steps += 1
        reward = [-5, -4, -3, -1, -2][self.steps - 1]
        return np.zeros((8, 8, 3), np.uint8), reward, self.steps == 5, False, {self.key: self.steps == 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    "key, rule, rate", [("success", "any", 1), ("success", "last", 0), ("other", "any", None)]
)
def test_an_episode_runs_to_its_own_end_and_unreported_success_is_no_score(key, rule, rate):
    def wait(images, proprio):
        return np.zeros((len(images), 3, 1))

    result = ec2_jax.evaluate(wait, lambda: Scripted(key), 1, horizon=9, rule=rule)
    assert (result.success_rate, result.best_reward) == (rate, -1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source, options, message",
    [
        ("nowhere/Missing-v0", {}, "Cannot find the environment"),
        ("CartPole-v1", {}, "Wrap it so that it is a Box"),
        (Scripted, {}, "no time limit"),
        (Reach, {"camera": "top"}, "camera is for built-in tasks"),
        ("hammer", {"image": "pixels"}, "are for Gymnasium environments"),
    ],
)
def test_a_wrong_environment_is_named(source, options, message):
    with pytest.raises(UserError, match=message):
        ec2_jax.evaluate(steer, source, 1, **options)


def test_the_state_is_never_guessed_among_several_nor_taken_from_a_bare_vector():
    frame = np.zeros((4, 4, 3))
    parts = observations.parts_of({"pixels": {"top": frame}, "arm": [1, 2, 3], "object_pose": [9]})
    assert observations.choose_image(parts, "", "It") == "pixels.top"
    assert observations.choose_state(parts, (), "It") == ("arm",)
    assert observations.state_of(parts, ["arm[1:]", "object_pose"]).tolist() == [2, 3, 9]
    for doubtful in ({"arm": [1], "hand": [2]}, [1, 2]):
        with pytest.raises(UserError, match=r"Set environment\.state"):
            observations.choose_state(observations.parts_of(doubtful), (), "It")
    with pytest.raises(UserError, match="one of: a, b, render"):
        observations.choose_image({"a": frame, "b": frame}, "", "It")


@pytest.mark.slow
def test_demonstrations_go_to_a_score_through_the_commands(demo, tmp_path):
    episodes = []
    for seed in range(12):
        played = played_by_hand(seed)
        tables = {name: np.float32(played[name]) for name in ("actions", "proprio")}
        episodes.append(
            Episode(id=str(seed), fps=10.0, images=played["images"], instructions=["reach"], **tables)
        )
    write_dataset(tmp_path / "data", episodes)
    common = f"--config.tasks={FACTORY}", "--config.environment.options=steps=6"
    quick = "--config.fitting.steps=50", "--config.instructions=text", "--config.counts=12"
    arguments = *common, *quick, f"--config.demonstrations_from={tmp_path / 'data'}"
    swept = run_here("sweep", tmp_path / "sweep", *arguments, "--config.score=best_reward")["summary"]

    data = "--data", tmp_path / "data", "--config.demonstrations.count=12"
    checked = run_here("few_shot", tmp_path / "fit", "--model", demo / "model", *data, quick[0])["summary"]
    assert checked["held_out_path_error_policy"] != checked["held_out_path_error_wrong_camera"]
    scored = run_here("evaluate", tmp_path / "scores", "--policy", tmp_path / "fit/policy", *common)
    (record,) = scored["evaluations"]
    assert (record["engine"], record["horizon"], record["mismatches"]) == ("gymnasium", 6, [])
    assert swept[f"best_reward_{FACTORY}_12_text_ec2"] == pytest.approx(scored["summary"]["best_reward"])
    assert 0 < scored["summary"]["best_reward"] < 1
    assert "Best reward" in (tmp_path / "scores/report.html").read_text()


def test_every_task_is_registered():
    assert {spec.name for spec in gymnasium.registry.values() if spec.namespace == "ec2_jax"} == set(TASKS)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", ["hammer", "kitchen-light"])
def test_a_task_passes_gymnasiums_checks(task):
    with gymnasium.make(f"ec2_jax/{task}", image_size=32) as env:
        check_env(env.unwrapped)


@pytest.mark.slow
def test_a_policy_solves_its_task_as_a_gymnasium_environment(demo):
    policy = ec2_jax.load_policy(demo / "policies/faucet")
    view = {"image_size": 32, "starts_from": "faucet-open"}
    result = ec2_jax.evaluate(
        policy, lambda: gymnasium.make("ec2_jax/faucet-open", **view), 4, text="open the faucet", workers=1
    )
    assert result.success_rate == result.best_reward > 0
