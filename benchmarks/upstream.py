"""Default policies in upstream MetaWorld, under MuJoCo's default rendering. Prints docs/checking.md's table.

Only the camera is ours. The frames have shadows, reflections, multisampling, goal sites and whole meshes,
none of which the demonstrations had.
"""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

import metaworld
import mujoco
import numpy as np

import ec2_jax
from benchmarks.record import Record, Row, arguments, print_table
from ec2_jax.commands import FewShotConfig
from ec2_jax.envs.cameras import FIELD_OF_VIEW
from ec2_jax.envs.metaworld.tasks import METAWORLD
from ec2_jax.envs.rendering import free_camera
from ec2_jax.envs.tasks import TEST_TASKS
from ec2_jax.policy.model import Model
from ec2_jax.policy.streaming import Policy
from ec2_jax.stages.few_shot import fit_policy
from ec2_jax.storage.cache import keep_compiled_programs

_EPISODES = 10
_HORIZON = METAWORLD.protocols["own"].horizon


def solves(policy: Policy, env: Any, renderer: mujoco.Renderer) -> bool:
    view, _ = free_camera(METAWORLD.cameras[policy.card.camera])
    state, actions = env.reset()[0], list[np.ndarray]()
    for _ in range(_HORIZON):
        if not actions:
            renderer.update_scene(env.data, view)
            actions = list(policy.infer(renderer.render(), state[:4]))
        state, *_, info = env.step(actions.pop(0))
        if info["success"]:
            return True
    return False


def successes(model: Model, task: str, seed: int) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        fit, adapting, exported = (Path(scratch, name) for name in ("fit", "adaptation", "policy"))
        policy = Policy(fit_policy(FewShotConfig(seed=seed, tasks=(task,)), model, fit, adapting, exported))
    benchmark = metaworld.MT1(name := f"{task}-v3", seed=seed)
    env = benchmark.train_classes[name]()
    env.model.vis.global_.fovy = FIELD_OF_VIEW
    outcomes = []
    with contextlib.closing(mujoco.Renderer(env.model, *policy.card.image_shape[:2])) as renderer:
        for start in benchmark.train_tasks[:_EPISODES]:
            env.set_task(start)
            policy.begin(policy.batched.instructions[task][0])
            outcomes.append(solves(policy, env, renderer))
    return {
        "upstream": np.mean(outcomes),
        "ours": ec2_jax.evaluate(policy, task, _EPISODES, seed).success_rate,
    }


def main() -> None:
    parser = arguments("upstream", __doc__)
    parser.add_argument("model", help="a pre-trained model's folder, such as the demo's")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    options = parser.parse_args()
    keep_compiled_programs()
    record, model = Record(options.output), ec2_jax.load_model(options.model)
    rows = [
        [record.row(f"{task}, seed {seed}", successes, model, task, seed) for task in TEST_TASKS]
        for seed in options.seeds
    ]
    table = []
    for scene in ("ours", "upstream"):
        rates = 100 * np.mean([[row[scene] for row in same_seed] for same_seed in rows], axis=0)
        table.append([scene.capitalize(), *(round(rate) for rate in (*rates, rates.mean()))])
    print_table(["Success %", *TEST_TASKS, "Mean"], table)


if __name__ == "__main__":
    main()
