"""Every notebook, in a real kernel at the smoke preset."""

import os
import shutil

import nbclient
import nbformat
import numpy as np
import pytest

from ec2_jax.data.video import encode_mp4
from tests import layouts
from tests.support import ROOT, environment, moving_square

# What the notebook uses of gym-pusht: its id, its option and its observation's keys.
GYM_PUSHT = """
import gymnasium
from examples.own_environment import Reach

def make(obs_type):
    assert obs_type == "pixels_agent_pos"
    env = Reach()
    spaces = env.observation_space
    return gymnasium.wrappers.TransformObservation(
        env,
        lambda seen: {"pixels": seen["pixels"], "agent_pos": seen["position"]},
        gymnasium.spaces.Dict(pixels=spaces["pixels"], agent_pos=spaces["position"]),
    )

gymnasium.register("gym_pusht/PushT-v0", make, max_episode_steps=4)
"""


def shown_by(name, folder):
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}})
    client.execute(env=environment(EC2_JAX_PRESET="smoke", PYTHONPATH=f"{ROOT}{os.pathsep}{folder}"))
    return str([cell.get("outputs") for cell in notebook.cells])


@pytest.fixture
def after_the_demo(demo, tmp_path):
    """A folder in which the demo has finished, so that a notebook resumes it instead of repeating it."""
    shutil.copytree(demo, tmp_path / "runs/demo")
    return tmp_path


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_has_a_test_and_no_stored_output(path):
    assert f"test_{path.stem}" in globals()
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


def test_quick_start(after_the_demo):
    shown = shown_by("quick_start", after_the_demo)
    for each in ("Report: runs/demo", "close the faucet: ", "data:video/mp4", "rise: 0%"):
        assert each in shown


def test_emergent_language(after_the_demo):
    shown = shown_by("emergent_language", after_the_demo)
    for each in ("window-open ", "image/png", "The target reversed"):
        assert each in shown


def test_pusht(after_the_demo):
    (after_the_demo / "gym_pusht.py").write_text(GYM_PUSHT)
    rng = np.random.default_rng(0)
    columns = {
        "img": lambda index, length: moving_square(index, length).frames.astype(np.float32),
        "state": lambda _, length: rng.random((length, 5), np.float32),
        "action": lambda _, length: rng.random((length, 2), np.float32),
    }
    layouts.replay_buffer(after_the_demo / "pusht.zarr", columns, [12, 12])
    shown = shown_by("pusht", after_the_demo)
    for each in ("state[0:2]", "Report: runs/pusht/", "Best reward: 0.", "data:video/mp4"):
        assert each in shown


@pytest.mark.slow
def test_your_videos(tmp_path):
    for folder, indices in (("videos", range(8)), ("demos", range(8, 10))):
        (tmp_path / folder).mkdir()
        for index in indices:
            (tmp_path / f"{folder}/clip {index}.mp4").write_bytes(encode_mp4(moving_square(index).frames, 10))
    for index in (8, 9):
        steps = "".join(f"7,{time}\n" for time in range(12))
        (tmp_path / f"demos/clip {index}.csv").write_text(f"action_0,state_0\n{steps}")
    (tmp_path / "demos/metadata.csv").write_text("file_name,text\nclip 8.mp4,slide\nclip 9.mp4,slide\n")
    shown = shown_by("your_videos", tmp_path)
    for each in ("Contact sheet", "clip 9", "Report: runs/model", "action: [7.]\\nThe demonstrated"):
        assert each in shown
