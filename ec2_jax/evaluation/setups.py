"""Where a policy is scored, and how that differs from what it was fitted on."""

from typing import Any

from ec2_jax.config import DemonstrationConfig, EnvironmentConfig, from_dict
from ec2_jax.envs.engine import AnySetup
from ec2_jax.envs.gym.making import gym_setup
from ec2_jax.envs.gym.setup import GymSetup, Source
from ec2_jax.envs.pool import renderer
from ec2_jax.envs.setup import Setup, simulator_versions
from ec2_jax.envs.tasks import TASKS, is_gymnasium
from ec2_jax.errors import UserError, check_choice
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.model import Instruction

_RATE_TOLERANCE = 0.03


def own_setup(
    policy: BatchedPolicy | None, task: Source, reading: EnvironmentConfig | None = None, **view: Any
) -> AnySetup:
    """With the camera, image size and starts of the policy's demonstrations, but for those in `view`."""
    if policy and policy.card.other_cameras:
        raise UserError(
            f"The policy needs {len(policy.card.cameras)} cameras, and a simulation shows one. Fit it on one."
        )
    if isinstance(task, str) and not is_gymnasium(task):
        checked = from_dict(DemonstrationConfig, (_own_view(policy, task) if policy else {}) | view)
        return Setup(task, checked.camera, checked.image_size, checked.starts_from)
    if view:
        raise UserError(f"{', '.join(view)} is for built-in tasks. Pass it to the environment as it is made.")
    setup = gym_setup(task, reading or EnvironmentConfig())
    if policy:
        read = ", ".join(setup.state) or "none"
        remedy = (
            f"Its state was read from: {read}. To change that, set environment.state (in Python, state=)."
        )
        _check_sizes(policy, setup.task, setup.action_size, setup.proprio_size, remedy)
    return setup


def _check_sizes(policy: BatchedPolicy, task: str, actions: int, proprio: int, remedy: str) -> None:
    card = policy.card
    if (card.action_size, card.proprio_size) != (actions, proprio):
        raise UserError(
            f"The policy has {card.action_size} actions and {card.proprio_size} proprioceptive values, but "
            f"{task} has {actions} and {proprio}. {remedy}"
        )


def _own_view(policy: BatchedPolicy, task: str) -> dict[str, Any]:
    check_choice("task", task, TASKS)
    card, suite = policy.card, TASKS[task].suite
    _check_sizes(
        policy, task, suite.action_size, suite.proprio_size, f"Fit it on {suite.name} demonstrations."
    )
    return {
        # A LeRobot dataset calls the camera `left` observation.images.left.
        "camera": card.camera.rpartition(".")[2],
        "image_size": card.image_shape[0],
        "starts_from": card.simulator.get("starts_from", "") if task in policy.instructions else "",
    }


def own_instructions(policy: BatchedPolicy, setup: AnySetup) -> list[Instruction]:
    """A dataset's task is not named as an environment is, so there a policy's only task is taken."""
    task = setup.task.removeprefix("ec2_jax/")
    if task in policy.instructions:
        return policy.instructions[task]
    if len(policy.instructions) == 1 and isinstance(setup, GymSetup) and task not in TASKS:
        return next(iter(policy.instructions.values()))
    raise UserError(
        f"The policy was fitted on {', '.join(policy.instructions)}, not on {setup.task}. "
        f"To try it there anyway, give it a {policy.card.modality} instruction."
    )


def mismatches(policy: BatchedPolicy, setup: AnySetup, drawn_by: str) -> list[str]:
    card, conditions = policy.card, dict[str, tuple[Any, Any]]()
    if isinstance(setup, GymSetup):
        conditions["image size"] = card.image_shape[:2], setup.image_shape[:2]
        if card.fps and setup.control_rate and abs(card.fps / setup.control_rate - 1) > _RATE_TOLERANCE:
            conditions["control rate"] = card.fps, setup.control_rate
    else:
        versions = {
            f"{name} version": (card.simulator.get(name), now)
            for name, now in simulator_versions(setup.suite).items()
        }
        conditions = {
            "task": (
                setup.task if setup.task in policy.instructions else ", ".join(policy.instructions),
                setup.task,
            ),
            "camera": (card.camera.rpartition(".")[2], setup.camera),
            "image size": (card.image_shape[:2], (setup.image_size,) * 2),
            "renderer": (card.simulator.get("renderer", renderer()), drawn_by),
            "control rate": (card.fps, setup.control_rate),
            **(versions if card.simulator else {"data from": ("outside this simulator", setup.suite.name)}),
        }
    return [
        f"The policy was fitted with {name} {fitted}, but is scored with {now}."
        for name, (fitted, now) in conditions.items()
        if fitted != now
    ]
