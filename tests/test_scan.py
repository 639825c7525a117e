"""The scan against the host's loop.

Warp's kernels take minutes to compile, so a toy stands in for its world. `benchmarks.rollouts` runs Warp.
"""

import dataclasses
import functools
import importlib.util
import sys
import types

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import ec2_jax
from ec2_jax.backbones.base import Backbone
from ec2_jax.config import BackboneConfig
from ec2_jax.envs.appearance import moving_parts, tints
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.world import World, WorldState
from ec2_jax.errors import NonFiniteError
from ec2_jax.evaluation import scan, scoring
from ec2_jax.evaluation.rollout import roll_out
from ec2_jax.policy.resizing import resizing_of
from ec2_jax.policy.streaming import Policy
from ec2_jax.policy.traced import TracedPolicy
from tests.support import ROOT

pytestmark = [
    pytest.mark.xdist_group("scan"),
    pytest.mark.filterwarnings("ignore::ec2_jax.evaluation.scoring.MismatchWarning"),
]
FIND_SPEC = importlib.util.find_spec


class Toy(World):
    """Actions add up in the first four joints, which tint the scenery. The fifth counts steps.

    The start's goal sets the step from which it is solved, and the seventh joint trips an overflow.
    """

    size = 3

    def begin(self, scenery, physics):
        return self._read(physics._replace(qpos=jnp.zeros_like(physics.qpos)))

    def step(self, scenery, state, actions):
        qpos = state.physics.qpos.at[:, :4].add(0.01 * actions).at[:, 4].add(1)
        return self._read(state.physics._replace(qpos=qpos))

    def draw(self, scenery, physics):
        tint = 8 * physics.qpos[:, 4:5] + 100 * physics.qpos[:, :3]
        return (scenery.pixels - tint[:, None, None] / 4).clip(0, 255).astype(np.uint8)

    def _read(self, physics):
        qpos = physics.qpos
        solved = qpos[:, 4] > 15 + 150 * physics.goal[:, 0]
        proprio = qpos[:, :4] + np.array([0, 0.6, 0.2, 1])
        return WorldState(physics, proprio, solved, jnp.isfinite(qpos).all(1), qpos[:, 6] > 0)


TOY = Toy()


@functools.cache
def stored(version):
    """Version 2 has landmarks, and version 4 a tracker and signals."""
    return ec2_jax.load_policy(ROOT / f"tests/data/version{version}/policy")


@pytest.fixture
def toy(monkeypatch):
    """Whether or not Warp is installed."""
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: name == "warp" or FIND_SPEC(name, *rest)
    )
    monkeypatch.setitem(
        sys.modules, "ec2_jax.envs.warp.world", types.SimpleNamespace(warp_world=lambda *_: TOY)
    )


def evaluate(policy, **options):
    defaults = {"episodes": 5, "engine": "warp", "horizon": 21, "workers": 1, "strict": False}
    return ec2_jax.evaluate(policy, "drawer-open", text="press the handle down", **defaults | options)


@pytest.mark.parametrize("version, rule", [(4, "any"), (2, "last")])
def test_the_scan_plays_the_episodes_that_the_hosts_loop_plays(toy, monkeypatch, version, rule):
    ours = evaluate(stored(version), rule=rule, films=4)

    def on_the_host(engine, setup, starts, policy, *rest, **named):
        return roll_out(engine, setup, starts, policy.look, *rest, **named)

    monkeypatch.setattr(scoring, "roll_out_on_device", on_the_host)
    reference = evaluate(stored(version), rule=rule, films=4)
    assert ours.episodes == reference.episodes and 0 < ours.success_rate < 1
    for one, other in zip(ours.episodes, reference.episodes, strict=True):
        np.testing.assert_allclose(np.array(one.frames, int), np.array(other.frames, int), atol=1)
    assert [bool(each.frames) for each in ours.episodes] == [True] * 4 + [False]
    assert ours.engine == "warp" and any("+Warp" in each for each in ours.mismatches)


def test_a_traced_look_is_the_hosts_look():
    policy = stored(4).batched
    (episode,) = ec2_jax.open_dataset(ROOT / "tests/data/version1/prepared/dataset")
    traced, look = TracedPolicy.of(policy, 32), jax.jit(TracedPolicy.look)
    reference = policy.init(["press the handle down"] * 2)
    state, layouts = traced.ready(reference), []
    for step in range(0, 40, 8):
        # The second episode's things jump about, and are then hidden.
        frame = episode.frame(step)
        images = np.stack([frame, np.roll(frame, step // 4, axis=1) * (step < 32)])
        proprio = episode.proprio[[step, 40 - step]]
        reference, wanted = policy.look(reference, images, proprio)
        state, actions = look(traced, state, images, proprio)
        np.testing.assert_allclose(actions, wanted, atol=5e-3)
        jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-2), state, reference)
        layouts.append(np.asarray(state.layout[1]))
    assert layouts[0].any() and np.array_equal(layouts[-1], layouts[-2])


def test_the_program_never_calls_the_host(toy):
    policy = stored(4).batched
    traced = TracedPolicy.of(policy, 32)
    with open_engine("warp", 1, 3) as engine:
        engine.reset(
            Setup("drawer-open", "left", 32), [Start(Purpose.EVALUATION, 0, each) for each in range(3)]
        )
    memory = traced.ready(policy.init(["press"] * 3))
    program = jax.make_jaxpr(scan.play, (0, 1, 2))(
        TOY, 21, "any", traced, engine.scenery, engine.state, memory
    )
    assert [each.primitive.name for each in program.eqns].count("scan") == 1
    assert "conv_general_dilated" in str(program) and "callback" not in str(program)


def test_batches_and_new_weights_compile_nothing_and_a_nan_is_an_error(toy):
    whole = evaluate(stored(4))
    compiled = scan.tuned_jit(scan.play, static_argnums=(0, 1, 2))
    programs = compiled._cache_size()
    assert evaluate(stored(4), batch_size=2).episodes == whole.episodes
    fresh = ec2_jax.load_policy(ROOT / "tests/data/version4/policy").batched
    broken = fresh.variables | {"params": jax.tree.map(lambda x: x * np.nan, fresh.variables["params"])}
    with pytest.raises(NonFiniteError, match="NaN or infinite action"):
        evaluate(Policy(dataclasses.replace(fresh, variables=broken)))
    assert compiled._cache_size() == programs


@pytest.mark.parametrize("joint, value, message", [(5, np.nan, "diverged"), (6, 1, "more contacts")])
def test_physics_that_went_wrong_is_an_error_in_both_loops(toy, monkeypatch, joint, value, message):
    def spoilt(name, *trees):
        result = World.call(TOY, name, *trees)
        if name == "begin":
            result.physics.qpos[1, joint] = value
        return result

    monkeypatch.setattr(TOY, "call", spoilt)
    with pytest.raises(ec2_jax.UserError, match=message):
        evaluate(stored(4))
    with pytest.raises(ec2_jax.UserError, match=message):
        ec2_jax.evaluate(
            lambda _, proprio: 0 * proprio, "drawer-open", 2, 0, "warp", image_size=32, workers=1
        )


def test_a_moved_camera_reaches_the_scenery(toy):
    still, moved = (evaluate(stored(4), films=1, perturbation=each) for each in (None, "camera"))
    assert not np.array_equal(still.episodes[0].frames[0], moved.episodes[0].frames[0])


def test_what_the_device_cannot_do_is_refused(toy, monkeypatch):
    for name in ("object", "light", "distractor", "camera+jpeg"):
        with pytest.raises(ec2_jax.UserError, match=f"warp engine.*{name[-4:]}.*Use the mujoco"):
            evaluate(stored(4), perturbation=name)
    with pytest.raises(ec2_jax.UserError, match="warp engine lacks push"):
        ec2_jax.evaluate(stored(4), "push", engine="warp")
    policy = stored(4).batched
    with pytest.raises(ec2_jax.UserError, match="Set image_size to 16"):
        evaluate(Policy(dataclasses.replace(policy, card=dataclasses.replace(policy.card, shrunk_to=16))))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "warp" and FIND_SPEC(name))
    with pytest.raises(ec2_jax.UserError, match=r"needs warp.*pip install '.\[warp\]'"):
        evaluate(stored(4))


@pytest.mark.parametrize("side, size, crop", [(32, 32, 1.0), (32, 64, 1.0), (64, 56, 0.875), (64, 32, 0.875)])
def test_the_device_resizes_as_the_host_does(side, size, crop):
    backbone = Backbone(BackboneConfig(image_size=size, crop=crop))
    frames = np.random.default_rng(1).integers(0, 256, (2, side, side, 3), np.uint8)
    errors = np.array(resizing_of(backbone, side)(frames), int) - list(map(backbone.preprocess, frames))
    assert np.abs(errors).max() <= 1 and np.abs(errors).mean() < 0.05


def test_a_backbone_with_preprocessing_of_its_own_is_refused():
    class Mirrored(Backbone):
        def preprocess(self, frame):
            return super().preprocess(frame)[:, ::-1]

    with pytest.raises(ec2_jax.UserError, match="Mirrored does more in `preprocess`"):
        resizing_of(Mirrored(BackboneConfig(image_size=32)), 32)


SCENE = """
<mujoco>
  <asset>
    <texture name="checks" type="2d" builtin="checker" rgb1="1 0 0" rgb2="0 0 1" width="64" height="64"/>
    <material name="checked" texture="checks" rgba="1 1 1 0.25"/>
  </asset>
  <worldbody>
    <geom size="1"/>
    <body><freejoint/><geom size="1" material="checked"/><geom size="1" rgba="1 1 1 0"/></body>
  </worldbody>
</mujoco>
"""


def test_the_ray_tracer_gets_what_moves_and_shows_with_its_textures_mean():
    model = mujoco.MjModel.from_xml_string(SCENE)
    assert (moving_parts(model, 32).geom_group < 3).tolist() == [False, True, False]
    np.testing.assert_allclose(tints(model), [(1, 1, 1, 1), (0.5, 0, 0.5, 0.25), (1, 1, 1, 0)], atol=0.02)


def test_the_scenery_is_the_frame_without_its_moving_parts_and_its_depth_is_in_metres(toy):
    setup, starts = Setup("drawer-open", "top", 32), [Start(Purpose.EVALUATION, 0, 0)]
    with open_engine("mujoco", 1, 1) as engine:
        engine.reset(setup, starts)
        frames = engine.observe(np.arange(1))[0]
    with open_engine("warp", 1, 1) as engine:
        engine.reset(setup, starts)
    scenery = engine.scenery
    assert 0.3 < (scenery.pixels == frames).all(-1).mean() < 1
    # The top row's middle looks at the table, whose height is 0.
    right, up, forward = scenery.camera_axes[0]
    ray = forward + np.tan(np.pi / 8) * (31 * up + right) / 32
    assert (scenery.camera_position[0] + scenery.depth[0, 0, 16] * ray)[2] == pytest.approx(0, abs=5e-3)
