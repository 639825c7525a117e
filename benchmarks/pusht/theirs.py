"""LeRobot's policies on PushT, by the code and the defaults of `lerobot-train`. Run by LeRobot's Python."""

import contextlib
import dataclasses
import importlib.metadata
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
import torchvision
from lerobot.configs import PreTrainedConfig
from lerobot.envs.utils import preprocess_observation
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.scripts import lerobot_train

from benchmarks.pusht.protocol import Clock, Result, environment, median_ms, serve

_SAVED_SHARES = (0.25, 0.5, 1.0)  # Of the time given.
_FIRST_SEED = 100_000  # That of `ec2_jax.evaluate`, so that both sides get the same initial states.


class _OutOfTimeError(Exception):
    pass


def train(launched: float, folder: str, dataset: str, policy: str, seconds: float) -> Result:
    """Checkpoints go by the clock. The schedule is still that of the default number of steps."""
    clock, make_optimiser = Clock(launched), lerobot_train.make_optimizer_and_scheduler

    def is_due(*_: Any) -> bool:
        return clock.now() >= seconds * _SAVED_SHARES[len(clock.checkpoints)]

    def save(step: int, policy: Any, preprocessor: Any, postprocessor: Any, **_: Any) -> None:
        with clock.saving(step, path := Path(folder, str(step))):
            for part in (policy, preprocessor, postprocessor):
                part.save_pretrained(path)
        if len(clock.checkpoints) == len(_SAVED_SHARES):
            raise _OutOfTimeError

    def fused(config: Any, policy: Any) -> Any:
        # The same update. On a CPU the default makes several passes over the weights.
        config.optimizer = dataclasses.replace(config.optimizer, fused=True)
        return make_optimiser(config, policy)

    flags = {
        "policy.type": policy,
        "policy.device": "cpu",
        "policy.push_to_hub": "false",
        "trackio.enable": "false",
        "dataset.repo_id": "local/pusht",
        "dataset.root": dataset,
        "output_dir": Path(folder, "run"),
        "num_workers": min(4, torch.get_num_threads() - 1),
    }
    sys.argv[1:] = [f"--{name}={value}" for name, value in flags.items()]
    with (
        mock.patch.multiple(
            lerobot_train,
            should_save_checkpoint=is_due,
            save_checkpoint=save,
            update_last_checkpoint=lambda _: None,
            make_optimizer_and_scheduler=fused,
        ),
        contextlib.suppress(_OutOfTimeError),
    ):
        lerobot_train.main()
    versions = {name: importlib.metadata.version(name) for name in ("lerobot", "torch")}
    return {"checkpoints": clock.checkpoints, "version": versions}


class _Actor:
    def __init__(self, checkpoint: str, denoising_steps: int = 0) -> None:
        config = PreTrainedConfig.from_pretrained(checkpoint)
        if denoising_steps:
            config.num_inference_steps = denoising_steps
        self.policy = get_policy_class(config.type).from_pretrained(checkpoint, config=config)
        self._before, self._after = make_pre_post_processors(config, checkpoint)
        (self._camera,) = config.image_features

    @torch.inference_mode()
    def __call__(self, seen: list[dict[str, np.ndarray]]) -> np.ndarray:
        batch = preprocess_observation({key: np.stack([each[key] for each in seen]) for key in seen[0]})
        batch[self._camera] = batch.pop("observation.image")
        return self._after(self.policy.select_action(self._before(batch))).numpy()


def score(checkpoint: str, episodes: int, denoising_steps: int = 0) -> Result:
    torch.manual_seed(0)
    act, worlds = _Actor(checkpoint, denoising_steps), [environment() for _ in range(episodes)]
    seen = [world.reset(seed=_FIRST_SEED + index)[0] for index, world in enumerate(worlds)]
    best, live = np.zeros(episodes), np.ones(episodes, bool)
    while live.any():
        actions = act(seen)
        for index in np.flatnonzero(live):
            seen[index], reward, *ends, _ = worlds[index].step(actions[index])
            best[index], live[index] = max(best[index], float(reward)), not any(ends)
    return {"best_rewards": best.tolist()}


def infer(checkpoint: str, denoising_steps: int = 0) -> Result:
    act, seen = _Actor(checkpoint, denoising_steps), [environment().reset(seed=0)[0]]

    def call() -> None:
        act.policy.reset()  # Empties its queue of actions.
        act(seen)

    return {"ms": median_ms(call), "actions": act.policy.config.n_action_steps}


def _imagenet_weights(*_: Any, **__: Any) -> dict[str, torch.Tensor]:
    """The Hub's copy of torchvision's, so that the benchmark downloads from one place."""
    path = huggingface_hub.hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")
    return safetensors.torch.load_file(path)


if __name__ == "__main__":
    with mock.patch.object(torchvision.models.ResNet18_Weights, "get_state_dict", _imagenet_weights):
        serve(train, score, infer)
