"""robomimic's HDF5 layout, and LIBERO's use of it: one file, or a folder of them."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ec2_jax.data.episodes import Episode
from ec2_jax.data.sources import hdf5
from ec2_jax.data.sources.base import Source, episode_from, side_by_side
from ec2_jax.data.sources.keys import choose_keys, natural_order
from ec2_jax.data.sources.videos import listing
from ec2_jax.errors import check_choice

# The robot's own state only: `states` and `obs/object` also say where the objects are.
_STATE = [["robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos"], ["ee_states", "gripper_states"]]
_LIBERO_RATE = 20.0


class Robomimic(Source):
    layout = "robomimic or LIBERO"
    entries: list[tuple[Path, str]]

    def scan(self) -> None:
        present = listing(self.path) if self.path.is_dir() else [self.path]
        self.files = [path for path in present if path.suffix.lower() in hdf5.SUFFIXES]
        self._opened = {path: hdf5.open_hdf5(path) for path in self.files}
        self.entries = [(path, name) for path in self.files for name in self._demonstrations(path)]
        if not self.entries:
            return
        demo = self._demo(self.entries[0])
        keys = [
            *(name for name in demo if "obs" not in name),
            *(f"obs/{name}" for name in demo.get("obs", ())),
        ]
        shapes: dict[str, tuple[int, ...]] = {
            key: getattr(hdf5.member(demo, key), "shape", ()) for key in keys
        }
        self.keys = choose_keys(
            self.config,
            self.entries[0][0],
            cameras=[key for key, shape in shapes.items() if len(shape) == 4 and shape[-1] == 3],
            texts=["language_instruction"],
            numbers=[key for key, shape in shapes.items() if len(shape) in (1, 2)],
            instruction=[["language_instruction"]],
            action=[["actions"]],
            state=_STATE,
        )

    def _demonstrations(self, path: Path) -> list[str]:
        file = self._opened[path]
        names = list(hdf5.member(file, "data"))
        if split := self.config.split:
            check_choice(f"split in {path}:", split, list(file.get("mask", ())))
            names = list(hdf5.member(file, f"mask/{split}").asstr())
        return sorted(names, key=natural_order)

    def _demo(self, entry: tuple[Path, str]) -> h5py.Group:
        return hdf5.member(self._opened[entry[0]], f"data/{entry[1]}")

    def locate(self, entry: tuple[Path, str]) -> str:
        return f"{entry[0]}, {entry[1]}"

    def read(self, entry: tuple[Path, str]) -> Episode:
        demo = self._demo(entry)
        about = demo.parent.attrs
        # LIBERO saves each observation after its action, and as OpenGL drew it.
        libero = "problem_info" in about
        upside_down = libero and "opengl" in str(about.get("macros_image_convention", "opengl"))

        def film(key: str) -> Iterator[np.ndarray]:
            frames = hdf5.member(demo, key)
            return (
                frame[::-1] if upside_down else frame for frame in hdf5.stream(frames, len(frames) - libero)
            )

        def columns(keys: list[str]) -> np.ndarray | None:
            values = {key: hdf5.member(demo, key)[()] for key in keys}
            return side_by_side(
                [
                    each[: len(each) - libero] if key.startswith("obs/") else each[libero:]
                    for key, each in values.items()
                ]
            )

        sentence = _json(about, "problem_info").get("language_instruction") or _json(
            demo.attrs, "ep_meta"
        ).get("lang")
        rate = _json(about, "env_args").get("env_kwargs", {}).get("control_freq") or libero * _LIBERO_RATE
        name = entry[0].relative_to(self.path).as_posix() if self.path.is_dir() else entry[0].name
        return episode_from(
            {key: functools.partial(film, key) for key in self.keys.cameras},
            ["".join(sentence or "").strip().strip('"')] if self.keys.instruction else [],
            id=f"{name}/{entry[1]}",
            fps=float(rate) or None,
            actions=columns(self.keys.action),
            proprio=columns(self.keys.state),
        )


def _json(attributes: h5py.AttributeManager, name: str) -> dict[str, Any]:
    return json.loads(attributes.get(name, "{}"))
