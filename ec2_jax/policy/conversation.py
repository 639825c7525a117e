"""One client's episodes: an observation in, a chunk of actions out."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from ec2_jax.errors import UserError
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.observations import Keys, read_video
from ec2_jax.policy.streaming import Policy


class Conversation:
    def __init__(self, batched: BatchedPolicy, keys: Keys, default_prompt: str | None) -> None:
        self._policy, self._keys, self._default_prompt = Policy(batched), keys, default_prompt
        self._text: str | None = None
        self._video: Any = None
        self._chunks = 0  # Sent in this episode.

    def reply(self, observation: Mapping[Any, Any]) -> dict[str, Any]:
        began = time.perf_counter()
        frames, state = self._keys.read_frames(observation), self._keys.read_state(observation)
        reset, strict = _flag(observation, "reset", False), _flag(observation, "strict", True)
        if self._takes_new_instruction(observation) or reset or not self._chunks:
            self._begin(strict)
        actions = self._policy.infer(frames, state)
        self._chunks += 1
        return {
            "actions": actions,
            "new_episode": self._chunks == 1,
            "task": self._policy.task,
            "server_timing": {"infer_ms": 1e3 * (time.perf_counter() - began)},
        }

    def _takes_new_instruction(self, observation: Mapping[Any, Any]) -> bool:
        text, video = self._keys.read_prompt(observation), read_video(observation)
        if text is None and video is None:
            return False
        is_new = text != self._text or not np.array_equal(video, self._video)  # type: ignore[arg-type]
        self._text, self._video = text, video
        return is_new

    def _begin(self, strict: bool) -> None:
        self._chunks = 0
        tasks = self._policy.batched.instructions
        if self._text is not None or self._video is not None:
            self._policy.reset(self._text, self._video, strict=strict)
        elif self._default_prompt is not None:
            self._policy.reset(self._default_prompt)
        elif len(tasks) == 1 and (own := next(iter(tasks.values()))):
            self._policy.begin(own[0], task=next(iter(tasks)))
        else:
            raise UserError(
                f"The policy knows several tasks: {', '.join(tasks)}. Send a {self._keys.prompt} or a video, "
                "or start the server with --prompt."
            )


def _flag(observation: Mapping[Any, Any], key: str, default: bool) -> bool:
    if not isinstance(value := observation.get(key, default), bool | int):
        raise UserError(f"{key} is a {type(value).__name__}. Send True or False.")
    return bool(value)
