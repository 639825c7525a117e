import gymnasium
import numpy as np
import pytest

import ec2_jax
from ec2_jax import UserError
from ec2_jax.analysis.sections import protocol
from ec2_jax.config import PERTURBATIONS
from ec2_jax.envs.engines import open_engine
from ec2_jax.envs.faulty_camera import NOISE
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.staging import stage
from tests.support import run_here

pytestmark = pytest.mark.xdist_group("perturbations")


def seen(perturbation, task="hammer", **options):
    """The frames and states [look, episode] of an arm that sinks, and the evaluation."""
    looks = []

    def sink(images, proprio):
        looks.append((images, proprio))
        return np.tile(-np.eye(proprio.shape[1])[2] / 2, (len(images), 4, 1))

    result = ec2_jax.evaluate(sink, task, 2, horizon=16, image_size=64, perturbation=perturbation, **options)
    return *map(np.array, zip(*looks, strict=True)), result


@pytest.fixture(scope="module")
def plain():
    return seen("")


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_it_changes_the_pictures_but_not_the_arm_and_is_seeded_and_named(plain, name):
    images, proprio, result = seen(name)
    untouched = {"object": 2, "frozen": 1}.get(name, 0)
    changed = (images != plain[0]).any(axis=(2, 3, 4))
    assert not changed[:untouched].any() and changed[untouched:].all()
    np.testing.assert_allclose(proprio, plain[1], atol=1e-4)
    np.testing.assert_array_equal(seen(name, films=1, workers=1)[0], images)
    assert result.record()["perturbation"] == name and f"Perturbation: {name}." in protocol(result.record())


def test_a_perturbation_leaves_nothing_behind(plain):
    seen("object+camera+light+distractor")
    np.testing.assert_array_equal(seen("")[0], plain[0])


def test_noise_has_its_size_and_is_new_at_each_look_unless_frozen(plain):
    noise = seen("noise")[0] - plain[0].astype(float)
    assert noise.std() == pytest.approx(NOISE, rel=0.05)
    assert abs(np.corrcoef(noise.reshape(8, -1)) - np.eye(8)).max() < 0.1
    frozen = seen("noise+frozen")[0]
    assert (frozen == frozen[0]).all()


@pytest.mark.parametrize("task, steps", [("hammer", 8), ("kitchen-knob", 1)])
def test_the_objects_go_to_a_valid_start_and_the_robot_stays(task, steps):
    def positions(purpose, perturbation):
        setup, slots = Setup(task, "left", 64, perturbation=perturbation), np.arange(1)
        with open_engine("mujoco", 1, 1) as engine:
            engine.reset(setup, [Start(purpose, 0, 0)])
            first = engine.positions(slots)[0]
            engine.step(slots, np.full((1, steps, setup.action_size), 0.5))
            return first, engine.positions(slots)[0]

    moved, stayed = (positions(Purpose.EVALUATION, each)[1] for each in ("object", ""))
    np.testing.assert_array_equal(moved[:9], stayed[:9])
    np.testing.assert_array_equal(moved[9:], positions(Purpose.MOVED, "")[0][9:])
    assert np.abs(moved - stayed).max() > 0.01


@pytest.mark.parametrize("index", range(5))
def test_the_camera_moves_2_cm_and_the_distractor_keeps_clear(index):
    setup, thing = Setup("hammer", "left", 64, perturbation="camera+distractor"), np.array([0, 0.6, 0])
    staging = stage(setup, Start(Purpose.EVALUATION, 0, index), thing, np.zeros(3))
    assert np.linalg.norm(np.subtract(staging.camera.position, setup.view.position)) == pytest.approx(0.02)
    np.testing.assert_allclose(staging.camera.axes, setup.view.axes, atol=1e-12)
    assert np.linalg.norm(staging.distractor.position - thing) > 0.125


def test_gymnasium_takes_those_that_need_only_pixels():
    looks = []

    def rise(images, proprio):
        looks.append(images)
        return np.tile([0, 0, 1, 0], (1, 8, 1))

    def make():
        return gymnasium.make("ec2_jax/reach", image_size=32)

    result = ec2_jax.evaluate(rise, make, 1, horizon=16, perturbation="frozen")
    assert np.array_equal(*looks) and result.record()["perturbation"] == "frozen"


def test_what_cannot_be_done_is_refused_at_once(tmp_path):
    with pytest.raises(UserError, match="Choose from: object, camera"):
        seen("objects")
    with pytest.raises(UserError, match="Use the mujoco engine"):
        seen("noise+object", engine="mjx")
    with pytest.raises(SystemExit, match="Choose from: noise, jpeg, frozen"):
        run_here("sweep", tmp_path, "--config.tasks=Pusher-v5", "--config.evaluation.perturbation=light")
    assert not list(tmp_path.iterdir())
