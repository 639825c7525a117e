"""The values that make up the action or the state: whole keys and slices of them, side by side."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ec2_jax.errors import UserError

_ROLE = re.compile(r"^((observations?|obs|actions?|states?|proprio)(_|(?=\d)|$))+")


class Part(NamedTuple):
    keys: list[str]  # One, or a group such as `action_0`, `action_1`.
    start: int | None = None
    stop: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.stop is None

    def __str__(self) -> str:
        keys = ", ".join(self.keys)
        if self.is_whole:
            return keys
        start, stop = ("" if end is None else end for end in (self.start, self.stop))
        return f"({keys})[{start}:{stop}]" if len(self.keys) > 1 else f"{keys}[{start}:{stop}]"


def split_slice(name: str) -> tuple[str, int | None, int | None]:
    """`state[0:2]` into its key and ends. `state[2]` is `state[2:3]`."""
    if match := re.fullmatch(r"(.+)\[(-?\d+)?:(-?\d+)?\]", name):
        start, stop = (None if end is None else int(end) for end in (match[2], match[3]))
        return match[1], start, stop
    if match := re.fullmatch(r"(.+)\[(-?\d+)\]", name):
        return match[1], int(match[2]), int(match[2]) + 1 or None
    return name, None, None


@dataclasses.dataclass(frozen=True)
class Selection:
    setting: str
    parts: Sequence[Part]
    # For each key, a name for each of its values, blank if it has none. Any other key has one value.
    labels: Mapping[str, Sequence[str]]

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for part in self.parts for key in part.keys))

    def take(self, table: np.ndarray | None, where: object) -> np.ndarray | None:
        """`table` has the whole of `keys`, side by side."""
        if table is None or all(part.is_whole for part in self.parts):
            return table
        widths = [len(self.labels.get(key, [""])) for key in self.keys]
        widths = [table.shape[1]] if len(widths) == 1 else widths
        if sum(widths) != table.shape[1]:
            raise UserError(
                f"{where} has {table.shape[1]} values under {', '.join(self.keys)}, and does not say which "
                f"are whose. Give reader.{self.setting} whole keys, or slices of only one."
            )
        places = dict(zip(self.keys, np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1]), strict=True))
        taken = []
        for part in self.parts:
            own = np.concatenate([places[key] for key in part.keys])
            taken.append(own[part.start : part.stop])
            if max(abs(part.start or 0), abs(part.stop or 0)) > len(own) or not len(taken[-1]):
                raise UserError(
                    f"{where} has {len(own)} values under {', '.join(part.keys)}, so reader.{self.setting} "
                    f"cannot take {part}. Give a slice within 0:{len(own)}."
                )
        return table[:, np.concatenate(taken)]

    def names(self) -> list[str]:
        """By which datasets are joined: `x` for `action_x`. Empty if the values are only numbered."""

        def of(key: str) -> list[str]:
            labels = self.labels.get(key, [""])
            if len(set(labels)) < len(labels) or (len(labels) > 1 and not all(labels)):
                labels = list(map(str, range(len(labels))))
            return ["_".join(filter(None, [_stem(key), _stem(label)])) for label in labels]

        names = [
            name
            for part in self.parts
            for name in [name for key in part.keys for name in of(key)][part.start : part.stop]
        ]
        return names if "".join(names).strip("0123456789") else []


def unlabelled(shape: Sequence[int | None]) -> list[str]:
    """The labels of a key that has this shape at each step."""
    return [""] * min(int(np.prod([side or 1 for side in shape], dtype=object)), 10_000)


def _stem(name: str) -> str:
    return _ROLE.sub("", re.sub(r"[\W_]+", "_", name.lower()).strip("_"))
