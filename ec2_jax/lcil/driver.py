"""A trained driver: in closed loop, on a user's sentence, and on disk."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ec2_jax.config import DriverConfig, from_dict, to_dict
from ec2_jax.errors import UserError
from ec2_jax.lcil import car, grammar, town
from ec2_jax.lcil.demonstrations import Commands, episodes
from ec2_jax.lcil.methods import Driver
from ec2_jax.storage import files, remote
from ec2_jax.storage.tensors import read_described, write_described


class Journey(NamedTuple):
    path: Float[np.ndarray, "time 2"]
    turns: dict[str, str] | None  # By landmark. None if the car left the road or did not finish.

    def __str__(self) -> str:
        if self.turns is None:
            return "The car left the road."
        return f"The car went {', '.join(f'{turn} at the {place}' for place, turn in self.turns.items())}."


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TrainedDriver:
    module: Driver
    variables: dict[str, Any]

    def drive(self, sentence: str, seed: int = 0) -> Journey:
        """From the south end of the town. The sentence should say what to do at each junction."""
        commands = Commands(grammar.encode(sentence)[None], np.zeros(1, np.int32))
        _, lines, keys = episodes(town.WHOLE[:1], 1, np.random.default_rng(seed))
        drive = jax.tree.map(lambda leaf: leaf[0], self.drive_all(commands, lines, keys))
        lines = np.stack([town.centre_line(route) for route in town.WHOLE])
        fits = np.asarray(_fits(lines, drive.observations, drive.under_way))
        turns = dict(zip(town.LANDMARKS, town.WHOLE[fits.argmax()], strict=True)) if fits.any() else None
        return Journey(drive.observations[drive.under_way, :2], turns)

    def drive_all(self, commands: Commands, lines: Any, keys: Any) -> car.Drive:
        """The `lines` only place the starts and judge the drives."""
        return jax.device_get(_drive_all(self.module, self.variables, commands, lines, keys))

    def save(self, folder: Path) -> None:
        with files.atomically(folder) as partial:
            partial.mkdir()
            description = {"method": self.module.method, "driver": to_dict(self.module.config)}
            write_described(
                partial, "driver", {**description, "words": grammar.WORDS}, {"driver": self.variables}
            )


def load_driver(path: files.PathLike) -> TrainedDriver:
    """Opens the `driver` folder that `lcil` wrote."""
    folder = remote.local(path)
    description = files.read_manifest(folder, "driver")
    if tuple(description["words"]) != grammar.WORDS:
        raise UserError(f"{folder} was trained on another grammar. Upgrade ec2_jax to read it.")
    module = Driver(from_dict(DriverConfig, description["driver"]), description["method"])
    return TrainedDriver(module, read_described(folder, "driver", description))


_fits = jax.jit(jax.vmap(car.followed, (0, None, None)))


@functools.partial(jax.jit, static_argnums=0)
def _drive_all(module: Driver, variables: Any, commands: Commands, lines: Any, keys: Any) -> car.Drive:
    apply: Any = functools.partial(module.apply, variables)

    def one(told: Any, line: car.Line, key: Any) -> car.Drive:
        told = jax.tree.map(lambda leaf: leaf[None], told)
        return car.drive(lambda seen: apply(told, seen[None, None], method="act")[0, 0], line, key)

    return jax.vmap(one)(apply(commands, method="read"), lines, keys)
