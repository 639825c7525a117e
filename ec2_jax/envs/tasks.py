"""Every task, by name."""

import re

from ec2_jax.config import EngineName
from ec2_jax.envs.kitchen.tasks import TASKS as KITCHEN_TASKS
from ec2_jax.envs.metaworld.tasks import TASKS as METAWORLD_TASKS
from ec2_jax.envs.suite import Task
from ec2_jax.errors import UserError

TASKS: dict[str, Task] = {**METAWORLD_TASKS, **KITCHEN_TASKS}
TEST_TASKS = ("assembly", "bin-picking", "button-press-topdown", "drawer-open", "hammer")
CORPUS_TASKS = tuple(name for name in METAWORLD_TASKS if name not in TEST_TASKS)


def check_engine(task: str, engine: EngineName) -> None:
    if engine == "mjx" and not TASKS[task].on_device:
        offered = ", ".join(name for name, each in TASKS.items() if each.on_device)
        raise UserError(f"The mjx engine lacks {task}. Use the mujoco engine, or choose from: {offered}.")


def is_gymnasium(name: str) -> bool:
    """An id such as `gym_pusht/PushT-v0` or `Pusher-v5`, or a factory as `module:function`."""
    return (
        name not in TASKS and name.removesuffix("-v3") not in TASKS and bool(re.search(r"[/:]|-v\d+$", name))
    )
