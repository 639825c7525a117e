"""Registers every built-in task with Gymnasium, as `ec2_jax/TASK`."""

import gymnasium

from ec2_jax.envs.tasks import TASKS


def register_tasks() -> None:
    for name, task in TASKS.items():
        gymnasium.register(
            f"ec2_jax/{name}",
            "ec2_jax.envs.gym.task:TaskEnv",
            max_episode_steps=task.suite.protocols["own"].horizon,
            kwargs={"task": name},
        )
