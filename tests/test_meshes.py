from unittest import mock

import numpy as np
import pytest
import scipy.ndimage

from ec2_jax.envs import meshes, rendering
from ec2_jax.envs.setup import Purpose, Setup, Start
from ec2_jax.envs.simulation import begin


@pytest.mark.slow
@pytest.mark.parametrize("task", ["hammer", "kitchen-knob"])
def test_simplified_meshes_are_far_smaller_look_alike_and_are_made_once(task, monkeypatch):
    setup = Setup(task, "left", 128)
    episode = begin(setup, Start(Purpose.EVALUATION, 0, 0))
    vertices, frame = episode.model.mesh_vert.copy(), episode.render()
    with mock.patch.object(meshes.fast_simplification, "simplify", side_effect=AssertionError):
        simple = meshes.with_simple_meshes(episode.model, 128)
    assert simple.mesh_facenum.sum() < episode.model.mesh_facenum.sum() / 4
    assert np.array_equal(episode.model.mesh_vert, vertices)

    monkeypatch.setattr(rendering, "with_simple_meshes", lambda model, _: model)
    original = rendering.Renderer(episode.model, 128).render(episode.data.qpos, episode.staging, None)
    assert 0 < np.abs(frame.astype(int) - original).mean() < 2.5


@pytest.mark.slow
def test_simplifying_opens_no_hole_in_the_arm(monkeypatch):
    episode = begin(Setup("hammer", "left", 128), Start(Purpose.EVALUATION, 0, 0))

    def depths(model):
        monkeypatch.setattr(rendering, "with_simple_meshes", lambda *_: model)
        renderer = rendering.Renderer(episode.model, 256)
        renderer.render(episode.data.qpos, episode.staging, None)
        return 1 / (1 - renderer._draw(sky=True).depth)  # In proportion to the distance.

    whole, simple = depths(episode.model), depths(meshes.with_simple_meshes(episode.model, 128))
    # A pixel within an outline, which shows something far behind it.
    holes = simple > 1.15 * scipy.ndimage.maximum_filter(whole, 5)
    assert holes.sum() < 30  # Plain simplification leaves 251.
