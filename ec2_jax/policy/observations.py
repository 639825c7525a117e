"""Finds a policy's inputs in a client's observation."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ec2_jax.errors import UserError, check_choice
from ec2_jax.policy.core import Card

_WRIST = re.compile("wrist|hand|gripper", re.IGNORECASE)


class Keys:
    """Which key holds each camera's frame, the state and the prompt."""

    def __init__(self, card: Card, mappings: Sequence[str] = ()) -> None:
        """Each of `mappings` is `NAME=KEY`. The state may join several keys, between commas."""
        self._shapes = card.cameras
        self.cameras = _usual_keys(list(card.cameras))
        self.state = ["observation/state"] if card.proprio_size else []
        self.prompt = "prompt"
        for mapping in mappings:
            name, _, key = mapping.partition("=")
            if not key:
                raise UserError(f"--key takes NAME=KEY, not {mapping!r}.")
            check_choice("name in --key:", name, [*card.cameras, "state", "prompt"])
            if name in card.cameras:
                self.cameras[name] = key
            elif name == "state":
                self.state = [each.strip() for each in key.split(",")]
            else:
                self.prompt = key
        if len(set(self.cameras.values())) < len(self.cameras):
            raise UserError(f"Two cameras have the same key: {self.cameras}. Give each its own with --key.")

    def read_frames(self, observation: Mapping[Any, Any]) -> dict[str, np.ndarray]:
        frames = {}
        for camera, key in self.cameras.items():
            frame, (height, width, _) = _numbers(observation, key, camera), self._shapes[camera]
            if frame.shape == (3, height, width) != self._shapes[camera]:  # As ALOHA's clients send it.
                frame = frame.transpose(1, 2, 0)
            if frame.shape != self._shapes[camera]:
                raise UserError(
                    f"{key} has shape {list(frame.shape)}, but the policy was fitted on "
                    f"{[height, width, 3]}. Send the camera's own frames, without resizing or padding."
                )
            frames[camera] = frame
        return frames

    def read_state(self, observation: Mapping[Any, Any]) -> np.ndarray:
        parts = [np.atleast_1d(_numbers(observation, key, "state")) for key in self.state]
        for key, part in zip(self.state, parts, strict=True):
            if part.ndim > 1:
                raise UserError(f"{key} has shape {list(part.shape)}. Send one vector.")
        return np.concatenate([(), *parts])

    def read_prompt(self, observation: Mapping[Any, Any]) -> str | None:
        prompt = _find(observation, self.prompt)
        try:
            prompt = prompt.decode() if isinstance(prompt, bytes) else prompt
        except UnicodeDecodeError:
            raise UserError(f"{self.prompt} is not UTF-8. Send it as a string.") from None
        if not isinstance(prompt, str | None):
            raise UserError(f"{self.prompt} is a {type(prompt).__name__}. Send it as a string.")
        return prompt


def read_video(observation: Mapping[Any, Any]) -> np.ndarray | None:
    # `Policy.reset` would take a string for a file's path.
    return None if observation.get("video") is None else _numbers(observation, "video")


def _usual_keys(cameras: list[str]) -> dict[str, str]:
    """Only a name shows which camera is on the wrist. A guess from their order could swap two of them."""
    keys = {camera: f"observation/{camera}" for camera in cameras}
    wrists = [camera for camera in cameras if _WRIST.search(camera)] if len(cameras) > 1 else []
    if len(wrists) == 1:
        keys[wrists[0]] = "observation/wrist_image"
    if scenes := [camera for camera in cameras if camera not in wrists]:
        keys["image" if "image" in scenes else scenes[0]] = "observation/image"
    return keys


def _find(observation: Any, key: str) -> Any:
    """`a/b` is that key, or else `b` in the map under `a`."""
    if not isinstance(observation, Mapping):
        return None
    outer, slash, inner = key.partition("/")
    return observation.get(key) if key in observation or not slash else _find(observation.get(outer), inner)


def _numbers(observation: Mapping[Any, Any], key: str, name: str = "") -> np.ndarray:
    if (value := _find(observation, key)) is None:
        present = ", ".join(str(each)[:60] for each in list(observation)[:20])
        raise UserError(
            f"The observation has no {key}; its keys are: {present}. "
            f"Send it, or start the server with --key {name}=KEY."
        )
    try:
        # NumPy would pad every string of a list to the longest one's size.
        array = np.asarray(value) if _is_numeric(value) else None
    except ValueError:
        array = None
    if array is None or array.dtype.kind not in "biuf":
        raise UserError(f"{key} is not an array of numbers. Send a NumPy array.")
    return array


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        return all(not isinstance(each, list) and _is_numeric(each) for each in value)
    return isinstance(value, int | float) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
