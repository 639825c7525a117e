"""A policy for a control loop: a batch of one, plus a queue of actions."""

import collections
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from ec2_jax.data import hub
from ec2_jax.data.video import Video, as_frame
from ec2_jax.errors import NonFiniteError, UserError
from ec2_jax.plugins import Trust
from ec2_jax.policy.core import BatchedPolicy, State, seeded
from ec2_jax.policy.export import import_policy
from ec2_jax.policy.model import Instruction
from ec2_jax.policy.signals import StateRange
from ec2_jax.storage import files


class Policy:
    def __init__(self, batched: BatchedPolicy) -> None:
        self.batched = batched
        self.card = batched.card
        reads_state = self.card.proprio_size and self.card.head.proprio_scale
        self._range = StateRange.of(batched.variables) if reads_state else None
        self.task: str | None = None  # The one that `reset` took its sentence for.
        self._state: State | None = None
        self._queue: collections.deque[np.ndarray] = collections.deque()
        self._episodes = itertools.count()
        self._sentence_states: dict[str, State] = {}  # The last sentence's, since most episodes repeat it.

    def reset(
        self,
        text: str | None = None,
        video: Video | None = None,
        seed: int | None = None,
        *,
        strict: bool = True,
    ) -> None:
        """Starts an episode under a sentence, or a video given as frames or as a file's path.

        A sentence that matches nothing that the policy was taught is refused, unless `strict` is False.
        `task` then names the task that it matched, or is None.

        It compiles all that the episode will run. A head that samples draws anew in each episode,
        unless a `seed` is given.
        """
        # First, so that after a refused instruction the last episode does not go on.
        self._state = self.task = None
        instruction, task = self.batched.understand(text, video, strict)
        self.begin(instruction, seed, task)

    def begin(self, instruction: Instruction, seed: int | None = None, task: str | None = None) -> None:
        """`reset`, for an instruction that has been checked and watched, such as one of the policy's own."""
        self._queue.clear()
        self.task = task
        sentence = instruction if isinstance(instruction, str) else ""
        if not (state := self._sentence_states.get(sentence)):
            state = self.batched.init([instruction])
            self.batched.warm(state)
            self._sentence_states = {sentence: state} if sentence else {}
        self._state = (
            seeded(state, 0, [next(self._episodes)]) if seed is None else seeded(state, seed % 2**32, [0])
        )

    def act(self, image: Any, proprio: Any = ()) -> Float[np.ndarray, "action"]:
        """The next action. Call it at every control step; it looks once per chunk.

        With several cameras, `image` is a dictionary of frames by the names in `card.cameras`.
        """
        checked = self._checked(image, proprio)
        if not self._queue:
            self._queue.extend(self._look(*checked))
        return self._queue.popleft()

    def infer(self, image: Any, proprio: Any = ()) -> Float[np.ndarray, "chunk action"]:
        """Looks now, and returns the next `card.chunk` actions. It drops any that `act` had left."""
        chunk = self._look(*self._checked(image, proprio))
        self._queue.clear()
        return chunk

    def _look(self, state: State, frames: list[np.ndarray], proprio: np.ndarray) -> np.ndarray:
        image, *others = (frame[None] for frame in frames)
        state, chunks = self.batched.look(state, image, proprio[None], 1, others)
        if not np.isfinite(chunks).all():
            raise NonFiniteError("The policy computed a NaN action. Check the units of proprio.")
        self._state = state
        return chunks[0]

    def _checked(self, image: Any, proprio: Any) -> tuple[State, list[np.ndarray], np.ndarray]:
        if self._state is None:
            raise UserError("Call policy.reset(text=...) or policy.reset(video=...) before act or infer.")
        frames, proprio = self._frames(image), np.asarray(proprio, np.float32)
        _check_shape("proprio", proprio, (self.card.proprio_size,))
        if not np.isfinite(proprio).all():
            raise NonFiniteError(f"proprio must be finite, but is {proprio}.")
        if self._range:
            self._range.check(proprio)
        return self._state, frames, proprio

    def _frames(self, image: Any) -> list[np.ndarray]:
        cameras = self.card.cameras
        given = image if isinstance(image, Mapping) else {self.card.camera: image}
        if not cameras.keys() <= given.keys():
            raise UserError(
                f"The policy looks through {', '.join(cameras)}. Pass a dictionary with a frame for each."
            )
        frames = [as_frame(given[camera]) for camera in cameras]
        for frame, (camera, shape) in zip(frames, cameras.items(), strict=True):
            _check_shape(camera if given is image else "image", frame, shape)
        return frames


def _check_shape(name: str, value: np.ndarray, expected: tuple[int, ...]) -> None:
    if value.shape != expected:
        raise UserError(
            f"{name} has shape {list(value.shape)}, but the policy was fitted on {list(expected)}. "
            "Pass it as the demonstrations had it."
        )


def load_policy(path: files.PathLike, trust: Trust = ()) -> Policy:
    """Opens a folder that `few_shot` or `demo` exported, or downloads it by its Hub id.

    A class that is not built in is imported only if `trust` names it.
    """
    folder = hub.locate(path, "policy")
    with files.reading(folder):
        return Policy(import_policy(folder, trust))
