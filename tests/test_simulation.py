"""Single episodes, in this process, against upstream MetaWorld."""

import mujoco
import numpy as np
import pytest
from metaworld.env_dict import ALL_V3_ENVIRONMENTS
from metaworld.policies import ENV_POLICY_MAP

from ec2_jax.envs import experts
from ec2_jax.envs.cameras import CAMERAS
from ec2_jax.envs.metaworld.simulation import MetaWorldSimulation
from ec2_jax.envs.metaworld.success import View
from ec2_jax.envs.metaworld.tasks import TASKS as METAWORLD_TASKS
from ec2_jax.envs.rendering import Renderer
from ec2_jax.envs.sentences import all_sentences
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin
from ec2_jax.envs.tasks import CORPUS_TASKS, TASKS, TEST_TASKS
from ec2_jax.errors import NonFiniteError, UserError

pytestmark = pytest.mark.filterwarnings("ignore:Constant.s. may be too high")


def start(index=0, purpose=Purpose.EVALUATION):
    return Start(purpose, 0, index)


def upstream_episode(task, start):
    env = ALL_V3_ENVIRONMENTS[f"{task}-v3"]()
    env._partially_observable = False
    del env.sawyer_observation_space
    env._set_task_called, env._freeze_rand_vec, env.seeded_rand_vec = True, False, True
    env.np_random = start.rng()
    return env, env.reset()[0]


def test_the_tasks_are_upstreams_fifty_and_the_corpus_has_no_test_task():
    assert {f"{task}-v3" for task in METAWORLD_TASKS} == set(ALL_V3_ENVIRONMENTS)
    assert len(CORPUS_TASKS) == 45
    assert not set(CORPUS_TASKS) & set(TEST_TASKS)


@pytest.mark.parametrize("suite", ["MetaWorld", "Franka Kitchen"])
def test_each_task_has_several_sentences_of_its_own(suite):
    sentences = [all_sentences(name) for name, task in TASKS.items() if task.suite.name == suite]
    assert min(map(len, sentences)) >= 4
    assert len({text for own in sentences for text in own}) == sum(len(set(own)) for own in sentences)
    assert [all_sentences(f"faucet-{verb}")[0] for verb in ("open", "close")] == [
        "open the faucet",
        "close the faucet",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", METAWORLD_TASKS)
def test_agrees_with_upstream_at_every_step_while_sharing_its_model(task):
    setup = Setup(task, "left", 32)
    earlier, ours, later = (begin(setup, start(index)) for index in (1, 0, 2))
    env, observation = upstream_episode(task, start(0))
    expert = ENV_POLICY_MAP[f"{task}-v3"]()
    for step in range(130):
        assert np.array_equal(ours.observation, observation)
        action = np.clip(expert.get_action(observation.copy()), -1, 1)
        observation, _, _, _, info = env.step(action)
        assert ours.step(action) == bool(info["success"])
        if step % 40 == 0:
            earlier.step(-action)
            later.step(-action)
        if step == 20 and task in TEST_TASKS:
            ours.render()


@pytest.mark.slow
@pytest.mark.parametrize("task", [name for name, task in METAWORLD_TASKS.items() if task.on_device])
def test_the_devices_success_test_is_upstreams_at_every_step(task):
    simulation = begin(Setup(task, "left", 32), start())
    expert, view = simulation.expert(), View(simulation.model, simulation.data, simulation.snapshot().goal)
    flags = [(simulation.step(expert(step)), METAWORLD_TASKS[task].solved(view)) for step in range(200)]
    assert set(flags) == {(False, False), (True, True)}


def test_starts_differ_between_episodes_and_from_the_demonstrations():
    setup = Setup("hammer", "left", 32)
    starts = [start(index, purpose) for purpose in Purpose for index in range(10)]
    assert len({begin(setup, each).observation.tobytes() for each in starts}) == 50


@pytest.mark.slow
def test_the_faucet_pair_looks_the_same_from_one_start():
    opening, closing = (Setup(f"faucet-{verb}", "left", 128, "faucet-close") for verb in ("open", "close"))
    first, second = begin(opening, start()), begin(closing, start())
    assert np.array_equal(first.render(), second.render())
    # One of upstream's two resets reads the hand a substep later than the other.
    np.testing.assert_allclose(first.proprio, second.proprio, atol=1e-4)
    assert not np.array_equal(first.render(), begin(opening, start(1)).render())
    with pytest.raises(UserError, match="another scene"):
        begin(Setup("hammer", "left", 32, "faucet-close"), start())


@pytest.mark.slow
def test_scene_a_then_b_then_a_gives_the_same_upright_frame():
    bins = begin(Setup("bin-picking", "left", 64), start())
    first = bins.render()
    others = [begin(Setup(task, "top", 48), start(1)).render() for task in TEST_TASKS]
    assert all(frame.shape == (48, 48, 3) for frame in others)
    assert np.array_equal(bins.render(), first)
    red, green, blue = np.moveaxis(first.astype(int), -1, 0)
    finger_rows = np.nonzero((green > 150) & (blue > 150) & (red < 60))[0]
    bin_rows = np.nonzero((blue > 100) & (green < 30))[0]
    assert finger_rows.mean() < bin_rows.mean() < 32


@pytest.mark.parametrize("camera", CAMERAS)
def test_skipping_meshes_out_of_view_changes_no_pixel(camera, monkeypatch):
    setup = Setup("drawer-open", camera, 96)
    culled = experts.record(setup, start(), stride=16).frames
    monkeypatch.setattr(Renderer, "_out_of_view", lambda *_: False)
    assert np.array_equal(experts.record(setup, start(), stride=16).frames, culled)


def test_the_first_frame_shows_the_object_where_it_is():
    # Upstream's reset moves the drawer without updating the positions that get drawn.
    simulation = begin(Setup("drawer-open", "left", 64), start())
    first = simulation.render().astype(int)
    simulation.step(np.zeros(4, np.float32))
    assert (np.abs(simulation.render() - first).max(-1) > 30).mean() < 0.01


def test_a_goal_is_drawn_only_where_nothing_else_shows_it():
    def green_pixels(task):
        frame = begin(Setup(task, "left", 128), start()).render().astype(int)
        return ((frame[..., 1] > 100) & (frame[..., 0] < 40) & (frame[..., 2] < 40)).sum()

    assert green_pixels("push") > 10
    assert green_pixels("faucet-open") == 0


@pytest.mark.parametrize("camera, side", [("left", "right"), ("right", "right"), ("top", "left")])
def test_a_sentences_side_agrees_with_the_motion_on_screen(camera, side, monkeypatch):
    monkeypatch.setattr(experts, "draw_sentences", lambda task, side, rng: all_sentences(task, side))
    episode = experts.record(Setup("plate-slide-back-side", camera, 128), start(), stride=8)
    # Take the arm out of the picture: the plate is the only dark grey thing on the table.
    columns = []
    for frame in episode.frames[[0, -1]].astype(int):
        plate = (np.ptp(frame, axis=-1) < 4) & (frame[..., 0] > 15) & (frame[..., 0] < 75)
        columns.append(np.median(np.nonzero(plate[35:])[1]))
    seen = "right" if columns[1] > columns[0] else "left"
    assert seen == side
    assert {text.split()[-1] for text in episode.instructions} & {"left", "right"} == {seen}


def test_a_demonstration_replays_to_success_with_a_short_tail():
    setup = Setup("drawer-open", "left", 32)
    episode, replay = experts.record(setup, start(), stride=1), begin(setup, start())
    solved = []
    for frame, proprio, action in zip(episode.frames, episode.proprio, episode.actions, strict=True):
        assert np.array_equal(frame, replay.render())
        assert np.array_equal(proprio, replay.proprio)
        solved.append(replay.step(action))
    assert solved.index(True) == len(episode) - 1 - experts.TAIL


def test_an_expert_that_keeps_failing_is_an_error_naming_the_task(monkeypatch):
    monkeypatch.setattr(MetaWorldSimulation, "_advance", lambda *_: False)
    with pytest.raises(UserError, match="failed hammer 20 times"):
        experts.record(Setup("hammer", "left", 32), start(), stride=8)


def test_diverging_physics_is_an_error():
    simulation = begin(Setup("hammer", "left", 32), start())
    simulation.env.data.qvel[0] = np.nan
    mujoco.set_mju_user_warning(lambda message: None)
    with pytest.raises(NonFiniteError, match="physics of hammer"):
        simulation.step(np.zeros(4, np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["hammer", "drawer-open", "push", "window-open"])
def test_reusing_the_backdrop_changes_no_pixel(task):
    one, other = (begin(Setup(task, "left", 64), Start(Purpose.CORPUS, 0, index)) for index in (0, 1))
    one.render(), other.render()
    expert = other.expert()
    for step in range(40):
        other.step(expert(step))
    reused, had_backdrop = other.render(), other._backdrop is not None
    other._backdrop = None
    assert np.array_equal(reused, other.render()) and had_backdrop == (task != "window-open")


def test_r3ms_protocol_asks_for_a_deeper_press_of_the_button():
    def depth_when_solved(protocol):
        episode = begin(
            Setup("button-press-topdown", "left", 32, protocol=protocol), Start(Purpose.EVALUATION, 0, 0)
        )
        expert = episode.expert()
        assert any(episode.step(expert(step) * (1, 1, 0.3, 1)) for step in range(400))
        return episode.object_position[2] - episode.env._target_pos[2]

    assert depth_when_solved("r3m") <= 0.02 < depth_when_solved("own") <= 0.024
