"""What a task is, and what the tasks of one simulator share."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from ec2_jax.config import EvaluationConfig, Rule
from ec2_jax.envs.cameras import Camera


class Protocol(NamedTuple):
    horizon: int
    rule: Rule


class Clutter(NamedTuple):
    """Two corners of the part of the table on which a distractor may stand, and its size, in metres."""

    low: tuple[float, float, float]
    high: tuple[float, float, float]
    half_side: float


@dataclasses.dataclass(frozen=True, eq=False)
class Suite:
    name: str
    package: str  # The distribution that ships its scenes.
    control_rate: float  # Steps a second.
    action_size: int
    proprio_size: int
    cameras: Mapping[str, Camera]
    clutter: Clutter
    protocols: Mapping[str, Protocol]  # By the names that `evaluation.protocol` takes.
    # Import paths, so that naming a task loads no simulator.
    simulation: str
    device_task: str

    @property
    def key(self) -> str:
        """Its name within other names."""
        return self.name.split()[-1].lower()

    def protocol(self, config: EvaluationConfig) -> Protocol:
        horizon, rule = self.protocols[config.protocol]
        return Protocol(config.horizon or horizon, config.rule or rule)

    @property
    def film_stride(self) -> int:
        """Steps between the frames of a film or an instruction video: about a tenth of a second."""
        return round(self.control_rate / 10)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    suite: Suite
    templates: tuple[str, ...]  # In the grammar of `envs.sentences`; first choices give the plain sentence.
    on_device: bool = True  # Whether the `mjx` and `warp` engines can score it.
