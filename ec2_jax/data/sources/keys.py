"""Which of a dataset's keys are its cameras, instruction, actions and state."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ec2_jax.config import ReaderConfig
from ec2_jax.errors import UserError

_WRIST = re.compile("wrist|hand|gripper", re.IGNORECASE)
Choices = Sequence[Sequence[str]]  # The first whose names are all present is the default.


class Keys(NamedTuple):
    cameras: list[str]
    instruction: list[str]
    action: list[str]
    state: list[str]
    unused: list[str]


def choose_keys(
    config: ReaderConfig,
    where: object,
    *,
    cameras: Sequence[str],
    texts: Sequence[str] = (),
    numbers: Sequence[str] = (),
    instruction: Choices = (),
    action: Choices = (),
    state: Choices = (),
    camera: Choices = (),
) -> Keys:
    """`cameras`, `texts` and `numbers` are the keys present; the rest are the layout's defaults."""

    def choose(setting: str, present: Sequence[str], defaults: Choices) -> list[str]:
        names = getattr(config, setting)
        if names == ("none",) and setting != "cameras":
            return []
        if names == ("all",):
            return list(present)
        for name in names:
            if not _matches(name, present):
                raise UserError(
                    f"{where} has no key {name!r} for reader.{setting}. "
                    f"Choose from: {', '.join(present) or 'none'}."
                )
        usable = (each for each in defaults if all(_matches(name, present) for name in each))
        return list(
            dict.fromkeys(key for name in names or next(usable, ()) for key in _matches(name, present))
        )

    if not cameras:
        raise UserError(
            f"{where} has no RGB frames, only: {', '.join([*texts, *numbers])}. Render them first."
        )
    wrists = [name for name in cameras if _WRIST.search(name)]
    scene = [name for name in cameras if name not in wrists][:1]
    chosen = [
        choose("cameras", cameras, [*camera, scene + wrists]),
        choose("instruction", texts, instruction),
        choose("action", numbers, action),
        choose("state", numbers, state),
    ]
    used = {key for keys in chosen for key in keys}
    return Keys(*chosen, [key for key in (*cameras, *texts, *numbers) if key not in used])  # type: ignore[call-arg]


def natural_order(name: object) -> list[Any]:
    """`demo_2` before `demo_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


def _matches(name: str, present: Sequence[str]) -> list[str]:
    """The key itself, or its last part; or else, for `action`, the group `action/x`, `action_0` and so on."""
    escaped = re.escape(name)
    for pattern in (escaped, rf".*[/.]{escaped}", rf"{escaped}s?([/._ \[\d].*)?"):
        if found := [key for key in present if re.fullmatch(pattern, key, re.IGNORECASE)]:
            numbered = len({re.sub(r"\d+", "", key) for key in found}) == 1
            return sorted(found, key=natural_order) if numbered else found
    return []
