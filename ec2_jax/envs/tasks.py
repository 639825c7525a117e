"""Every task, by name."""

import re

from ec2_jax.config import SCENE_PERTURBATIONS, EngineName, perturbations
from ec2_jax.envs.kitchen.tasks import TASKS as KITCHEN_TASKS
from ec2_jax.envs.metaworld.tasks import TASKS as METAWORLD_TASKS
from ec2_jax.envs.suite import Task
from ec2_jax.errors import UserError
from ec2_jax.extras import check_installed

TASKS: dict[str, Task] = {**METAWORLD_TASKS, **KITCHEN_TASKS}
TEST_TASKS = ("assembly", "bin-picking", "button-press-topdown", "drawer-open", "hammer")
CORPUS_TASKS = tuple(name for name in METAWORLD_TASKS if name not in TEST_TASKS)


def check_engine(task: str, engine: EngineName, perturbation: str = "") -> None:
    if engine == "mujoco":
        return
    names = perturbations(perturbation)
    if "object" in names:
        raise UserError(f"The {engine} engine cannot move the object in mid-episode. Use the mujoco engine.")
    if not TASKS[task].on_device:
        offered = ", ".join(name for name, each in TASKS.items() if each.on_device)
        raise UserError(
            f"The {engine} engine lacks {task}. Use the mujoco engine, or choose from: {offered}."
        )
    if engine == "warp":
        if lacking := [name for name in names if name != "camera"]:
            raise UserError(
                f"The warp engine lacks the perturbation {lacking[0]}, and has only camera. "
                "Use the mujoco or mjx engine."
            )
        if getattr(TASKS[task], "draws_goal", False):
            raise UserError(f"The warp engine cannot draw the goal of {task}. Use the mujoco or mjx engine.")
        check_installed("The warp engine", "warp", extra="warp")


def check_gymnasium_perturbation(task: str, perturbation: str) -> None:
    if scenic := [name for name in perturbations(perturbation) if name in SCENE_PERTURBATIONS]:
        raise UserError(
            f"The perturbation {scenic[0]} changes the scene, which {task} keeps to itself. "
            "Choose from: noise, jpeg, frozen."
        )


def is_gymnasium(name: str) -> bool:
    """An id such as `gym_pusht/PushT-v0` or `Pusher-v5`, or a factory as `module:function`."""
    return (
        name not in TASKS and name.removesuffix("-v3") not in TASKS and bool(re.search(r"[/:]|-v\d+$", name))
    )
