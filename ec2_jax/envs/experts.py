"""Successful episodes from MetaWorld's scripted experts."""

import dataclasses
import warnings

import numpy as np
from metaworld.policies import ENV_POLICY_MAP

from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.envs.cameras import CAMERAS
from ec2_jax.envs.sentences import draw_sentences
from ec2_jax.envs.setup import Setup, Start, simulator_versions
from ec2_jax.envs.simulation import Simulation
from ec2_jax.envs.tasks import CONTROL_RATE
from ec2_jax.errors import UserError

ATTEMPTS = 20
HORIZON = 300
TAIL = 8  # Steps kept after the first success.

# The experts warn whenever they ask for more than full speed, which is most of the time.
warnings.filterwarnings("ignore", message="Constant.s. may be too high")


def record(setup: Setup, start: Start, stride: int) -> Episode:
    """A successful episode with a frame every `stride` steps. Only stride 1 keeps the actions."""
    for attempt in range(ATTEMPTS):
        episode = _attempt(setup, dataclasses.replace(start, attempt=attempt), stride)
        if episode is not None:
            return episode
    raise UserError(
        f"The scripted expert failed {setup.task} {ATTEMPTS} times in a row. "
        "Leave the task out, or reinstall the pinned metaworld and mujoco."
    )


def _attempt(setup: Setup, start: Start, stride: int) -> Episode | None:
    simulation = Simulation(setup, start)
    expert = ENV_POLICY_MAP[f"{setup.task}-v3"]()  # type: ignore[abstract]
    poses, proprio, actions, path = [], [], [], []
    solved_at = None
    for step in range(HORIZON + TAIL):
        poses.append(simulation.env.data.qpos.copy())
        proprio.append(simulation.proprio)
        # A copy, because some experts write into their input.
        actions.append(np.clip(expert.get_action(simulation.observation.copy()), -1, 1))
        if simulation.step(actions[-1]) and solved_at is None and step < HORIZON:
            solved_at = step
        path.append(simulation.object_position)
        if solved_at is not None and step == solved_at + TAIL:
            break
    if solved_at is None:
        return None

    side = CAMERAS[setup.camera].side_of_motion(path[0], path[-1])
    return Episode(
        id=f"{setup.task}/{setup.camera}/{start.purpose.name.lower()}-{start.seed}-{start.index}",
        fps=CONTROL_RATE / stride,
        images=[encode_png(simulation.render(pose)) for pose in poses[::stride]],
        instructions=draw_sentences(setup.task, side, simulation.env.np_random),
        actions=np.array(actions, np.float32) if stride == 1 else None,
        proprio=np.array(proprio[::stride]),
        task=setup.task,
        camera=setup.camera,
        simulator={**simulator_versions(), "starts_from": setup.starts_from},
    )
