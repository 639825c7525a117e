"""Successful episodes from the scripted experts."""

import dataclasses

import numpy as np

from ec2_jax.data.episodes import Episode, encode_png
from ec2_jax.envs.gl import renderer_name
from ec2_jax.envs.rules import succeeded
from ec2_jax.envs.sentences import draw_sentences
from ec2_jax.envs.setup import Setup, Start, simulator_versions
from ec2_jax.envs.simulation import begin
from ec2_jax.errors import UserError

ATTEMPTS = 20
TAIL = 8  # Steps kept once the episode has succeeded.


def record(setup: Setup, start: Start, stride: int) -> Episode:
    """A successful episode with a frame every `stride` steps. Only stride 1 keeps the actions."""
    for attempt in range(ATTEMPTS):
        episode = _attempt(setup, dataclasses.replace(start, attempt=attempt), stride)
        if episode is not None:
            return episode
    raise UserError(
        f"The scripted expert failed {setup.task} {ATTEMPTS} times in a row. "
        f"Leave the task out, or reinstall the pinned {setup.suite.package} and mujoco."
    )


def _attempt(setup: Setup, start: Start, stride: int) -> Episode | None:
    simulation = begin(setup, start)
    expert, (horizon, rule) = simulation.expert(), setup.suite.protocols["own"]
    poses, proprio, actions, path = [], [], [], []
    solved, solved_at = np.zeros(horizon + TAIL, bool), None
    for step in range(horizon + TAIL):
        poses.append(simulation.data.qpos.copy())
        proprio.append(simulation.proprio)
        actions.append(expert(step))
        solved[step] = simulation.step(actions[-1])
        if solved_at is None and succeeded(solved[:horizon], rule):
            solved_at = step
        path.append(simulation.object_position)
        if solved_at is not None and step == solved_at + TAIL:
            break
    if solved_at is None:
        return None

    side = setup.view.side_of_motion(path[0], path[-1])
    return Episode(
        id=f"{setup.task}/{setup.camera}/{start.purpose.name.lower()}-{start.seed}-{start.index}",
        fps=setup.suite.control_rate / stride,
        images=[encode_png(simulation.render(pose)) for pose in poses[::stride]],
        instructions=draw_sentences(setup.task, side, simulation.rng),
        actions=np.array(actions, np.float32) if stride == 1 else None,
        proprio=np.array(proprio[::stride]),
        task=setup.task,
        camera=setup.camera,
        simulator={
            **simulator_versions(setup.suite),
            "renderer": renderer_name(),
            "starts_from": setup.starts_from,
        },
    )
