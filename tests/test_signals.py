"""Real robots' signals: still joints, angles that wrap, waits, and states in the wrong unit."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ec2_jax
from ec2_jax import UserError
from ec2_jax.commands import FewShotConfig
from ec2_jax.config import PolicyConfig, from_dict
from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.data.rlds import write_dataset
from ec2_jax.imitation.examples import Demonstration, as_imitated
from ec2_jax.policy import angles
from ec2_jax.policy.signals import StateRange, bounded, commands
from ec2_jax.storage import files
from tests.support import ROOT, run_here

STORED = ROOT / "tests/data/version1/policy"
SEEDS, PERIODS = st.integers(0, 999), st.sampled_from([360, 2 * np.pi])
UNITS = st.sampled_from([1e-3, np.pi / 180, 1, 1000])
FOLDED, RAISED = np.array([-100.0, 90, 60]), np.array([-20.0, 30, 5])  # Degrees.
BLANK = np.full((32, 32, 3), 128, np.uint8)


def glide(start, end, steps=40):
    return start + np.multiply.outer((1 - np.cos(np.linspace(0, np.pi, steps))) / 2, np.subtract(end, start))


def rest(pose, steps):
    return np.tile(pose, (steps, 1))


def wrap(values, period=360, start=-180):
    return (values - start) % period + start


def imitate(states, actions=None, **head):
    shown = [
        Demonstration("task", [], [], np.zeros((len(state), 1)), np.float32(state), np.float32(action))
        for state, action in zip(states, actions or states, strict=True)
    ]
    return as_imitated(shown, range(len(shown)), PolicyConfig(**head))


def beside_an_arm(rng, column, unit=1):
    """Ten episodes of 40 steps. `column` gives each one's last column."""
    return [np.c_[unit * glide(FOLDED + rng.normal(0, 2, 3), RAISED), column()] for _ in range(10)]


@given(seed=SEEDS, unit=UNITS, level=st.sampled_from([0, 47.5]))
@pytest.mark.parametrize("kind", ["constant", "blip", "flicker", "offset", "noise"])
def test_a_still_joint_reads_the_same_a_few_ticks_off(kind, seed, unit, level):
    rng = np.random.default_rng(seed)
    ticks = {
        "constant": lambda: np.zeros(40),
        "blip": lambda: rng.random(40) < 0.01,
        "flicker": lambda: rng.integers(-1, 2, 40),
        "offset": lambda: np.full(40, rng.integers(3)),
        "noise": lambda: rng.normal(rng.normal(), 1, 40),
    }[kind]
    signals, imitated = imitate(beside_an_arm(rng, lambda: unit * (level + 0.1 * ticks()), unit))
    reading = np.float32([unit * np.r_[FOLDED, level + 0.7]])
    StateRange.of({"signals": signals}).check(reading[0])
    assert {*bounded(reading, signals)[:, 3], *np.concatenate([each.proprio[:, 3] for each in imitated])} == {
        signals["state"]["floor"][3]
    }
    np.testing.assert_array_equal(bounded(reading, signals)[:, :3], reading[:, :3])


@given(seed=SEEDS, unit=UNITS)
@pytest.mark.parametrize(
    "kind", ["gripper", "radians", "pixels", "height", "settling", "waypoints", "random"]
)
def test_other_signals_reach_the_head_and_the_robot_unchanged(kind, seed, unit):
    rng = np.random.default_rng(seed)
    ends = [(0, 1), (-3, 3), (0, 6), (0, 0.04), (0, 255), (0, 360), (-180, 180)][seed % 7]
    column = {
        "gripper": lambda: np.where(np.arange(40) < rng.integers(15, 25), *ends),
        "radians": lambda: glide(0, rng.uniform(0.2, 0.6)),
        "pixels": lambda: glide(0, 359).round(),
        "height": lambda: np.full(40, rng.uniform(0.2, 0.9)),
        "settling": lambda: 1.5 + rng.uniform(-0.1, 0.1) * 0.6 ** np.arange(40),
        "waypoints": lambda: np.repeat([0.0, 170, -170, 60], 10),
        "random": lambda: 100 * unit * rng.uniform(-np.pi, np.pi, 40),
    }[kind]
    episodes = np.float32(beside_an_arm(rng, column, unit))
    signals, imitated = imitate(list(episodes))
    np.testing.assert_array_equal([each.proprio for each in imitated], episodes)
    np.testing.assert_array_equal([each.actions for each in imitated], episodes)
    np.testing.assert_array_equal(commands(episodes, signals), episodes)


@given(seed=SEEDS, period=PERIODS, start=st.sampled_from([0, -0.5]), turns=st.sampled_from([0, 0.3, -2.5]))
def test_an_angle_is_continuous_for_the_head_and_wrapped_for_the_robot(seed, period, start, turns):
    rng, start = np.random.default_rng(seed), start * period
    true = [start + period * (glide(0, turns, 60) + rng.normal(0, 0.003, 60))[:, None] for _ in range(5)]
    logged = [wrap(each, period, start) for each in true]
    signals, imitated = imitate(logged, skip_waits=False, bound_state=False)
    for table in ("proprio", "actions"):
        assert np.ptp(np.subtract([getattr(each, table) for each in imitated], true)) < 1e-5 * period
    sent = commands(imitated[0].actions, signals)
    assert np.abs(wrap(sent - logged[0], period, -period / 2)).max() < 1e-5 * period
    assert start - 1e-4 <= sent.min() and sent.max() <= start + period + 1e-4

    reading = signals["state"]["centre"]
    for step in range(0, 60, 4):  # In use, the state is read once a chunk.
        reading = angles.nearest_to(reading, np.float32(logged[0][step]), signals["state"])
        np.testing.assert_allclose(reading, imitated[0].proprio[step], atol=1e-5 * period)


def test_angles_that_never_cross_the_seam_within_an_episode_still_meet_there():
    sides = [glide([level], [level + 0.5]) for level in (178.0, -179.5, 179.0, -177.0)]
    assert np.ptp([each.actions for each in imitate(sides, skip_waits=False)[1]]) == pytest.approx(5.5)
    state = imitate(sides[::2])[0]["state"]
    assert angles.nearest_to(state["centre"], np.float32([-179.5]), state) == 180.5
    assert np.ptp([each.actions for each in imitate(sides, unwrap_angles=False)[1]]) > 358


def test_a_whole_turn_in_a_relative_action_is_taken_out():
    yaw = np.pi + np.random.default_rng(0).normal(0, 0.02, (80, 1)).cumsum(0) * 0.5
    changes = np.diff(wrap(yaw, 2 * np.pi, -np.pi), axis=0)
    signals, (imitated,) = imitate([yaw[:-1]], [changes])
    assert np.abs(changes).max() > 6
    np.testing.assert_allclose(commands(imitated.actions, signals), np.diff(yaw, axis=0), atol=1e-5)


def test_an_action_with_two_values_a_turn_apart_is_always_one_of_them():
    signals, _ = imitate([np.random.default_rng(0).choice([-180, 180], (40, 1))])
    assert commands(np.float32([[-20], [3], [170]]), signals).ravel().tolist() == [-180, 180, 180]


@given(seed=SEEDS, unit=UNITS, noise=st.sampled_from([0, 0.1]), speeds=st.booleans())
def test_the_first_wait_is_cut_and_later_pauses_stay(seed, unit, noise, speeds):
    rng, middle = np.random.default_rng(seed), (FOLDED + RAISED) / 2
    task = np.r_[glide(FOLDED, middle), rest(middle, 30), glide(middle, RAISED), rest(RAISED, 20)]
    paths = [unit * np.r_[rest(FOLDED, wait), task] for wait in (0, *rng.integers(10, 150, 5))]
    actions = [np.diff(each, axis=0, append=each[-1:]) if speeds else each for each in paths]
    states = [each + unit * rng.normal(0, noise, each.shape) for each in paths]
    for each in imitate(states, actions)[1]:
        assert len(task) - 7 <= len(each.actions) <= len(task)
        assert np.abs(each.proprio[0] / unit - FOLDED).max() < 2.5
    assert [len(each.actions) for each in imitate(states, actions, skip_waits=False)[1]] == list(
        map(len, paths)
    )


def test_a_gripper_that_moves_first_ends_the_wait_and_a_rest_back_at_the_start_is_cut():
    arm = np.r_[rest(FOLDED, 50), glide(FOLDED, RAISED), glide(RAISED, FOLDED), rest(FOLDED, 60)]
    opened = (np.arange(len(arm)) >= 20) & (np.arange(len(arm)) < 90)
    (imitated,) = imitate([arm], [np.c_[arm, opened]])[1]
    assert imitated.actions[0, 3] == 1 and 105 <= len(imitated.actions) <= 110


@given(seed=SEEDS)
def test_rough_motion_before_the_gripper_closes_is_no_wait(seed):
    nudges = np.random.default_rng(seed).normal(0, 0.01, (10, 35, 3))
    actions = [np.c_[each, np.arange(35) > 25] for each in nudges]
    # By chance the first few nudges may cancel out.
    assert min(len(each.actions) for each in imitate(list(nudges.cumsum(1)), actions)[1]) >= 28


def test_with_no_state_the_frames_tell_a_steady_speed_from_a_wait():
    actions, nothing = np.float32(np.r_[np.ones(30), glide(1, 0, 10)])[:, None], np.zeros((40, 0), np.float32)
    for features, kept in ((np.arange(40.0), 40), (np.arange(-30.0, 10).clip(0), 10)):
        shown = Demonstration("task", [], [], features[:, None], nothing, actions)
        assert len(as_imitated([shown], [0], PolicyConfig())[1][0].actions) == kept


@given(seed=SEEDS, unit=UNITS, factor=st.sampled_from([1e-3, np.pi / 180, 25.4, 180 / np.pi, 1000, 1e30]))
def test_a_state_in_another_unit_is_refused_and_one_somewhat_outside_is_not(seed, unit, factor):
    rng = np.random.default_rng(seed)
    episodes = beside_an_arm(rng, lambda: np.zeros(40), unit)
    check, values = StateRange.of({"signals": imitate(episodes)[0]}).check, np.concatenate(episodes)
    for state in (values.max(0) + 3 * np.ptp(values, axis=0), values.min(0) - 20 * unit, np.zeros(4)):
        check(state)
    with pytest.raises(UserError, match=r"proprio\[\d\] is \S+, far outside the demonstrations' range of"):
        check(factor * rng.choice(values))


def test_a_stored_policy_refuses_millimetres_even_between_looks():
    policy = ec2_jax.load_policy(STORED)
    policy.reset(text="press the button")
    policy.act(BLANK, [0.3, 0.9, 0.05, 0.5])
    with pytest.raises(UserError, match=r"proprio\[1\] is 600, .* range of 0\.\d+ to 0\.\d+"):
        policy.act(BLANK, [0, 600, 200, 1])


def test_earlier_policies_and_fits_on_a_users_data_keep_their_raw_signals(tmp_path):
    def switches(head):
        return {head.unwrap_angles, head.bound_state, head.skip_waits}

    assert switches(ec2_jax.load_policy(STORED).card.head) == {False}
    for data in ([], ["demos"]):
        stored = {"command": "few_shot", "config": {"data": data, "policy": {}}}
        (tmp_path / "config.json").write_text(
            json.dumps({"format": "ec2_jax.config", "version": 4, **stored})
        )
        config = from_dict(FewShotConfig, files.read_json(tmp_path / "config.json", "config")["config"])
        assert switches(config.policy) == {not data}


@pytest.fixture(scope="module")
def arm_policy(tmp_path_factory):
    """Three joints that rise after a wait, a still one, and a roll near 180°. Actions are their targets."""
    folder, rng, episodes = tmp_path_factory.mktemp("arm"), np.random.default_rng(0), []
    for index in range(10):
        home = FOLDED + rng.normal(0, 1, 3)
        arm = np.r_[rest(home, rng.integers(40, 120)), glide(home, RAISED), rest(RAISED, 10)].round(1)
        targets = np.c_[arm, np.full(len(arm), 47.5), wrap(rng.normal(180, 0.4, len(arm)) + rng.normal())]
        tables = {"actions": np.float32(targets), "proprio": np.float32(np.r_[targets[:1], targets[:-1]])}
        images = [encode_png(BLANK + index)] * len(arm)
        episodes.append(Episode(id=str(index), images=images, fps=30.0, instructions=["rise"], **tables))
    write_dataset(folder / "data", episodes)
    given = "--model", STORED / "model", "--data", folder / "data", "--config.demonstrations.count=10"
    run_here("few_shot", folder / "fit", *given)
    return ec2_jax.load_policy(folder / "fit/policy")


def drive(policy, seed=0, still=47.5):
    """Four seconds of commands, to servos that ignore an error under half a degree."""
    state, sent = np.r_[FOLDED + np.random.default_rng(seed).normal(0, 1, 3), still, 179.8], []
    policy.reset(text="rise")
    for _ in range(120):
        sent.append(policy.act(BLANK, state))
        state[:3] = np.where(np.abs(sent[-1] - state)[:3] > 0.5, sent[-1][:3], state[:3])
        state[4] = sent[-1][4]
    return np.array(sent)


@pytest.mark.slow
@pytest.mark.xdist_group("arm")
class TestAnArmInClosedLoop:
    def test_it_sets_off_although_its_operator_waited(self, arm_policy):
        assert max(np.abs(drive(arm_policy, seed)[-1, :3] - RAISED).max() for seed in range(8)) < 5

    def test_a_still_joint_that_reads_a_tick_off_changes_nothing(self, arm_policy):
        np.testing.assert_array_equal(drive(arm_policy, still=47.6), drive(arm_policy))

    def test_its_roll_stays_near_180_and_within_the_logged_interval(self, arm_policy):
        rolls = np.abs([drive(arm_policy, seed)[:, 4] for seed in range(3)])
        assert rolls.min() > 175 and rolls.max() <= 180

    def test_radians_are_refused_but_a_rollout_goes_on_wherever_the_arm_is(self, arm_policy):
        state = np.r_[FOLDED, 47.5, 179]
        arm_policy.reset(text="rise")
        with pytest.raises(UserError, match="far outside"):
            arm_policy.act(BLANK, np.radians(state))
        batched = arm_policy.batched
        assert np.isfinite(batched.look(batched.init(["rise"]), BLANK[None], 1000 * state[None], 1)[1]).all()
