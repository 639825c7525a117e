"""The perturbations that need only the pixels, and so work on every engine and in Gymnasium."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from ec2_jax.config import perturbations
from ec2_jax.data.episodes import decode_image
from ec2_jax.envs.engine import Ending, Engine, Observation, Slots
from ec2_jax.envs.setup import Start

NOISE = 8  # Its deviation, in levels of 255.
_JPEG_QUALITY = 50


class FaultyCamera(Engine):
    def __init__(self, engine: Engine, perturbation: str) -> None:
        self._engine, self._names = engine, perturbations(perturbation)

    def reset(self, setup: Any, starts: Sequence[Start]) -> None:
        self._engine.reset(setup, starts)
        self._starts, self._steps = starts, np.zeros(len(starts), int)
        self._firsts: dict[int, np.ndarray] = {}

    def step(
        self, slots: Slots, actions: Float[np.ndarray, "batch chunk action"]
    ) -> Bool[np.ndarray, "batch chunk"]:
        self._steps[slots] += actions.shape[1]
        return self._engine.step(slots, actions)

    def observe(self, slots: Slots) -> Observation:
        images, proprio = self._engine.observe(slots)
        return np.stack(list(map(self._degraded, slots.tolist(), images))), proprio

    def positions(self, slots: Slots) -> Float[np.ndarray, "batch joint"]:
        return self._engine.positions(slots)

    def ended(self, slots: Slots, succeeded: Bool[np.ndarray, "batch"]) -> Bool[np.ndarray, "batch"]:
        return self._engine.ended(slots, succeeded)

    def endings(self, slots: Slots) -> list[Ending]:
        return self._engine.endings(slots)

    def _degraded(self, slot: int, image: np.ndarray) -> np.ndarray:
        if "noise" in self._names:
            # By the step, so that filming an episode changes nothing that the policy sees.
            rng = self._starts[slot].stream(f"noise {self._steps[slot]}")
            image = np.rint(image + rng.normal(0, NOISE, image.shape)).clip(0, 255).astype(np.uint8)
        if "jpeg" in self._names:
            Image.fromarray(image).save(buffer := io.BytesIO(), "jpeg", quality=_JPEG_QUALITY)
            image = decode_image(buffer.getvalue())
        return self._firsts.setdefault(slot, image) if "frozen" in self._names else image
