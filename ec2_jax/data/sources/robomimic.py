"""robomimic's HDF5 layout, and LIBERO's and Isaac Lab's uses of it: one file, or a folder of them."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ec2_jax.data.episodes import Episode
from ec2_jax.data.sources import arrays, hdf5
from ec2_jax.data.sources.base import Source, episode_from, side_by_side
from ec2_jax.data.sources.columns import unlabelled
from ec2_jax.data.sources.keys import choose_keys, natural_order
from ec2_jax.errors import check_choice

# OpenVLA's regenerated files keep these keys of LIBERO's, but none of its attributes.
_LIBERO_KEYS = ("robot_states", "obs/agentview_rgb", "obs/ee_states", "obs/gripper_states")
_LIBERO_RATE = 20.0


class Robomimic(Source):
    layout = "robomimic or LIBERO"
    entries: list[tuple[Path, str]]

    def scan(self) -> None:
        self.files = hdf5.files_of(self.path)
        self._opened = {path: hdf5.open_hdf5(path) for path in self.files}
        self.entries = [(path, name) for path in self.files for name in self._demonstrations(path)]
        if not (kept := self.kept()):
            return
        found = {
            key: each for key, each in hdf5.datasets(self._demo(kept[0])).items() if "next_obs/" not in key
        }
        cameras = [key for key, each in found.items() if arrays.is_film(each)]
        numbers = {key: unlabelled(each.shape[1:]) for key, each in found.items() if arrays.is_table(each)}
        has_sentence = any(map(self._sentence, dict(kept).items())) or any(
            "ep_meta" in self._opened[path][f"data/{name}"].attrs for path, name in kept
        )
        self.keys = choose_keys(
            self.config,
            kept[0][0],
            cameras=cameras,
            texts=["language_instruction"] if has_sentence or self.config.instruction else (),
            numbers=numbers,
            unreadable=[key for key in found if key not in (*cameras, *numbers)],
            instruction=[["language_instruction"]],
            action=[["actions"]],
            not_state=[key for key in numbers if not key.startswith("obs/")],  # `states` has the objects too.
        )
        self.skip_unread()

    def _demonstrations(self, path: Path) -> list[str]:
        file = self._opened[path]
        names = list(hdf5.member(file, "data"))
        if split := self.config.split:
            check_choice(f"split in {path}:", split, list(file.get("mask", ())))
            masked = set(hdf5.member(file, f"mask/{split}").asstr())
            for name in sorted(masked ^ set(names), key=natural_order):
                reason = "the mask names it, but it is gone" if name in masked else "it is not in the mask"
                self.skipped[f"{self.name_of(path)}/{name}"] = reason
            names = [name for name in names if name in masked]
        return sorted(names, key=natural_order)

    def _demo(self, entry: tuple[Path, str]) -> h5py.Group:
        return hdf5.member(self._opened[entry[0]], f"data/{entry[1]}")

    def locate(self, entry: tuple[Path, str]) -> str:
        return f"{entry[0]}, {entry[1]}"

    def _sentence(self, entry: tuple[Path, str]) -> str:
        demo = self._demo(entry)
        stated = _json(demo.parent.attrs, "problem_info").get("language_instruction")
        if sentence := stated or _json(demo.attrs, "ep_meta").get("lang"):
            return "".join(sentence).strip().strip('"')
        named = re.fullmatch(r"(?:[A-Z_]+SCENE\d+_)?(.+)_demo", entry[0].stem)
        return named[1].replace("_", " ") if named and _is_libero(demo, demo.parent.attrs) else ""

    def read(self, entry: tuple[Path, str]) -> Episode:
        demo = self._demo(entry)
        about = demo.parent.attrs
        libero = _is_libero(demo, about)
        # LIBERO saves frames as OpenGL drew them, and its own files have each observation after its action.
        upside_down = libero and "opengl" in str(about.get("macros_image_convention", "opengl"))
        late = int("problem_info" in about)

        def film(key: str) -> Iterator[np.ndarray]:
            frames = hdf5.member(demo, key)
            return (
                frame[::-1] if upside_down else frame
                for frame in arrays.stream(frames, range(len(frames) - late))
            )

        def column(key: str) -> np.ndarray:
            values = arrays.read_rows(hdf5.member(demo, key))
            return values[: len(values) - late] if key.startswith("obs/") else values[late:]

        actions, proprio = (
            side_by_side(list(map(column, keys))) for keys in (self.keys.action, self.keys.state)
        )
        return episode_from(
            {key: functools.partial(film, key) for key in self.keys.cameras},
            [self._sentence(entry)] if self.keys.instruction else [],
            id=f"{self.name_of(entry[0])}/{entry[1]}",
            fps=_rate(_json(about, "env_args")) or (_LIBERO_RATE if libero else None),
            actions=actions,
            proprio=proprio,
        )


def _is_libero(demo: h5py.Group, about: h5py.AttributeManager) -> bool:
    return "problem_info" in about or all(key in demo for key in _LIBERO_KEYS)


def _rate(environment: dict[str, Any]) -> float:
    """As robosuite or Isaac Lab states it, or 0."""
    simulation = environment.get("sim_args", {})
    period = simulation.get("dt", 0) * simulation.get("decimation", 0)
    return (
        round(1 / period, 3) if period else float(environment.get("env_kwargs", {}).get("control_freq") or 0)
    )


def _json(attributes: h5py.AttributeManager, name: str) -> dict[str, Any]:
    return json.loads(attributes.get(name, "{}"))
