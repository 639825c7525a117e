"""Real MJX scenes against the C engine. Each scene takes half a minute to compile."""

import dataclasses
import json

import jax
import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import ec2_jax
from benchmarks.paired import play
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.kitchen import planner
from ec2_jax.envs.kitchen.routes import Waypoint
from ec2_jax.envs.kitchen.tasks import TASKS
from ec2_jax.envs.mjx.boxes import Box, box_contacts
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.errors import NonFiniteError
from tests.support import run_python

pytestmark = [pytest.mark.xdist_group("mjx"), pytest.mark.usefixtures("optimised_module")]
ENGINES = ("mujoco", "mjx")
STARTS = [Start(Purpose.EVALUATION, 0, index) for index in range(4)]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["assembly", "kitchen-microwave", "kitchen-knob"])
def test_the_expert_succeeds_at_the_same_step_on_both_engines(task):
    reference, ours = (play("expert", Setup(task, "left", 32), engine, 4, seed=0) for engine in ENGINES)
    assert reference["success"] == ours["success"] == [1] * 4
    np.testing.assert_allclose(ours["first_success"], reference["first_success"], atol=3)
    assert max(ours["overlap_mm"]) < 10


@pytest.mark.slow
@pytest.mark.parametrize("task", ["assembly", "kitchen-microwave"])
def test_a_seed_is_the_same_episode_and_free_motion_agrees_closely(task):
    setup, slots, seen = Setup(task, "left", 64), np.arange(4), []
    actions = np.random.default_rng(0).uniform(-1.2, 1.2, (4, 5, setup.suite.action_size)).astype(np.float32)
    for name in ENGINES:
        with open_engine(name, 0, 4) as engine:
            engine.reset(setup, STARTS)
            first = engine.observe(slots)
            engine.step(slots[1:], actions[1:])
            seen.append([first, engine.observe(slots)])
    for (images, proprio), (our_images, our_proprio) in zip(*seen, strict=True):
        np.testing.assert_allclose(our_proprio, proprio, atol=2e-4)
        assert np.abs(our_images.astype(int) - images).mean() < 0.05
    before, after = (images for images, _ in seen[1])
    assert (before != after).any((1, 2, 3)).tolist() == [False, True, True, True]


@pytest.mark.slow
def test_a_hand_aimed_deep_into_the_furniture_stops_at_its_surface(monkeypatch):
    inside_the_hood = (Waypoint(15, (0.1, -0.2, 0), pointing=(0, 1, 0)), Waypoint(10, (0.05, 0.15, -0.05)))
    monkeypatch.setitem(
        TASKS, "kitchen-light", dataclasses.replace(TASKS["kitchen-light"], route=inside_the_hood)
    )
    monkeypatch.setattr(planner, "REHEARSALS", 1)
    for engine in ENGINES:
        overlaps = play("expert", Setup("kitchen-light", "left", 32), engine, 4, 0, horizon=35)["overlap_mm"]
        assert 0 < max(overlaps) < 15


@pytest.mark.slow
def test_batches_and_workers_change_no_bit():
    def wander(images, proprio):
        return np.repeat(np.sin(1e3 * proprio)[:, None], 8, axis=1)

    options = {"horizon": 16, "image_size": 32, "films": 18}
    one, other = (
        ec2_jax.evaluate(wander, "assembly", 18, 0, "mjx", workers=workers, batch_size=size, **options)
        for workers, size in [(2, 18), (1, 7)]
    )
    assert (one.engine, one.success_rate) == ("mjx", 0)
    assert np.array_equal([each.frames for each in one.episodes], [each.frames for each in other.episodes])


@pytest.mark.slow
def test_diverging_physics_is_an_error():
    with open_engine("mjx", 0, 4) as engine:
        engine.reset(Setup("assembly", "left", 32), STARTS)
        engine._state.physics.qvel[2, 0] = np.nan
        with pytest.raises(NonFiniteError, match="physics of assembly"):
            engine.step(np.arange(4), np.zeros((4, 1, 4), np.float32))


SHARDED = """
import dataclasses
import json
from benchmarks.paired import play
from ec2_jax.envs.mjx.programs import block_size
from ec2_jax.envs.setup import Setup
setup = Setup("button-press-topdown", "left", 32)
print(json.dumps([block_size(), *(play("expert", setup, engine, 20, 0) for engine in ("mujoco", "mjx"))]))
"""


@pytest.mark.slow
@pytest.mark.xdist_group("devices")
def test_episodes_split_over_two_simulated_devices_and_the_program_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
    own_cache = {"EC2_JAX_CACHE": str(tmp_path), "JAX_COMPILATION_CACHE_DIR": ""}
    done = run_python("-c", SHARDED, JAX_NUM_CPU_DEVICES="2", MUJOCO_GL="egl", **own_cache)
    block, reference, ours = json.loads(done.stdout)
    assert block == 32
    np.testing.assert_allclose(ours["first_success"], reference["first_success"], atol=3)
    assert list((tmp_path / "programs").glob("jit_advance*"))


@given(st.integers(0, 999))
def test_box_contacts_are_the_c_engines_for_a_face_pressed_into_a_face(seed):
    rng = np.random.default_rng(seed)
    world = Rotation.random(rng=rng)
    turns = [world, world * Rotation.from_euler("z", rng.uniform(0, 6))]
    sizes = rng.uniform(0.05, 0.1, (2, 3))
    centres = [np.zeros(3), world.apply([*rng.uniform(-0.04, 0.04, 2), sizes[:, 2].sum() - 0.004])]
    spec = mujoco.MjSpec()
    for centre, turn, size in zip(centres, turns, sizes, strict=True):
        body = spec.worldbody.add_body(pos=centre, quat=turn.as_quat(scalar_first=True))
        body.add_freejoint()
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=size)
    data = mujoco.MjData(model := spec.compile())
    mujoco.mj_forward(model, data)

    boxes = [
        Box(centre, turn.as_matrix().T, size)
        for centre, turn, size in zip(centres, turns, sizes, strict=True)
    ]
    distances, positions, normal = map(np.array, jax.jit(box_contacts)(*boxes, 0.0))
    assert distances[distances < 0] == pytest.approx(data.contact.dist, abs=1e-5)
    np.testing.assert_allclose(normal, data.contact.frame[0, :3], atol=1e-4)
    assert np.linalg.norm(positions[distances < 0, None] - data.contact.pos, axis=-1).min(0).max() < 1e-4
