"""Evaluation by upstream's `step` and `render` and a PyTorch policy, with one process for each core."""

import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.contest import Entry
from benchmarks.pytorch.ec2 import Model, linear
from benchmarks.pytorch.head import mean_action
from benchmarks.pytorch.resnet import Backbone
from benchmarks.pytorch.tuning import DEVICE, PLAIN, Variant, fastest, tensors
from ec2_jax.runtime.parallel import cores

_LAG = 8  # Steps between the policy's two frames.
_worker: dict[str, Any] = {}


class Policy:
    def __init__(self, case: dict[str, Any], variant: Variant) -> None:
        self._variant, self._head, self._backbone = (
            variant,
            case["head"],
            variant.compile(Backbone(case["backbone"])),
        )
        self._model = Model(case, tensors(case["weights"]), PLAIN)
        prompt = torch.tensor(case["prompt"], device=DEVICE)
        self._cache: list[Any] = [None] * len(self._model.blocks)
        self._model.gpt(prompt, self._cache, self._mask([True] * prompt.shape[1], prompt.shape[1]))
        self._told = [True] * prompt.shape[1]
        self._alone = self._feature(torch.zeros(2, case["config"].latent_dim, device=DEVICE), [False, False])
        self.history: list[Tensor] = []

    @torch.no_grad()
    def act(self, image: np.ndarray, proprio: np.ndarray) -> np.ndarray:
        constants = self._model.constants
        with self._variant.autocast():
            frame = self._backbone(torch.tensor(image[None].copy(), device=DEVICE))[0]
        self.history.append((frame - constants["whitening/mean"]) @ constants["whitening/projection"])
        seen = len(self.history) > _LAG
        gpt = self._feature(torch.stack([self.history[-1 - _LAG * seen], self.history[-1]]), [seen, True])
        inputs = {
            "frame": frame,
            "gpt": gpt,
            "prompt": self._alone,
            "proprio": torch.tensor(proprio, device=DEVICE).float(),
        }
        parts = [
            getattr(self._head, f"{name}_scale")
            * (x - constants[f"{name}/mean"])
            / (1 if name == "prompt" else (constants[f"{name}/variance"] + 1e-5).sqrt())
            for name, x in inputs.items()
        ]
        action = (
            mean_action(self._model.weights, torch.cat(parts)) * (constants["action/variance"] + 1e-5).sqrt()
        )
        return (
            (action + constants["action/mean"])
            .clamp(constants["action/low"], constants["action/high"])
            .cpu()
            .numpy()
        )

    def _feature(self, latents: Tensor, valid: list[bool]) -> Tensor:
        weights = self._model.weights
        frames = linear(weights, "completer/encoder", latents) + weights["completer/frame_positions"][:2]
        x = torch.cat([frames, weights["completer/queries"][2:3]])[None]
        return self._model.gpt(x, list(self._cache), self._mask([*self._told, *valid, True], 3), 1)[0, -1]

    @staticmethod
    def _mask(valid: list[bool], queries: int) -> Tensor:
        return torch.tensor(valid, device=DEVICE).expand(queries, -1).tril(len(valid) - queries)


def _start(case: dict[str, Any], plain: bool) -> None:
    import mujoco
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    from ec2_jax.envs.metaworld.tasks import METAWORLD
    from ec2_jax.envs.rendering import free_camera

    torch.set_num_threads(1)
    env: Any = ALL_V3_ENVIRONMENTS["assembly-v3"](render_mode="rgb_array", width=128, height=128)
    env._set_task_called, env._freeze_rand_vec = True, False
    if plain:
        env.model.vis.quality.offsamples = 0
    view, _ = free_camera(METAWORLD.cameras["left"])
    env.mujoco_renderer.default_cam_config = {
        key: getattr(view, key) for key in ("lookat", "distance", "azimuth", "elevation")
    }
    env.reset()
    env.render()
    for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION) if plain else ():
        env.mujoco_renderer.viewer.scn.flags[flag] = False

    def build(variant: Variant) -> Callable[[], Any]:
        policy = Policy(case, variant)
        return lambda: (policy, [policy.act(frame, np.zeros(4)) for frame in case["frames"]])

    entry = fastest(build, len(case["frames"]), {"actions": np.array(build(PLAIN)()[1])})
    _worker.update(env=env, policy=entry.run()[0], entry=entry._replace(run=None, tried={}))  # type: ignore[arg-type]


def _episode(horizon: int) -> Entry:
    env, policy = _worker["env"], _worker["policy"]
    observation, policy.history = env.reset()[0], []
    for _ in range(horizon):
        observation = env.step(policy.act(env.render(), observation[:4]))[0]
    return _worker["entry"]


def _harness(case: dict[str, Any], plain: bool) -> Entry:
    # As in our own workers, and the fastest for these too.
    os.environ.update(MUJOCO_GL=os.environ.get("MUJOCO_GL", "egl"), LP_NUM_THREADS="0", OMP_NUM_THREADS="1")
    pool = ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"), _start, (case, plain))
    episodes = case["episodes"] if plain else cores()  # With shadows, all of them would take minutes.
    entry, *_ = pool.map(_episode, [50] * 2 * cores())
    run = lambda: list(pool.map(_episode, [case["horizon"]] * episodes))  # noqa: E731
    return entry._replace(run=run, units=episodes * case["horizon"], close=pool.shutdown)


upstream, plain = (functools.partial(_harness, plain=each) for each in (False, True))
