"""Every task, by name."""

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
