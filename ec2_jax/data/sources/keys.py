"""Which of a dataset's keys are its cameras, instruction, actions and state."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ec2_jax.config import ReaderConfig
from ec2_jax.data.sources import meanings
from ec2_jax.data.sources.columns import Part, Selection, split_slice
from ec2_jax.errors import UserError

_WRIST = re.compile("wrist|hand|gripper", re.IGNORECASE)
_ACTIONS = [["action"]]
_STATES = [
    [name]
    for name in (
        *("observation/state", "observation.state", "state"),
        *("robot_state", "proprio", "robot_obs", "agent_pos"),
    )
]
Choices = Sequence[Sequence[str]]  # The first whose names are all present is the default.


@dataclasses.dataclass(frozen=True)
class Keys:
    cameras: list[str]
    instruction: list[str]
    selections: Mapping[str, Selection]  # Of `actions` and `proprio`.
    unused: list[str]

    @property
    def action(self) -> list[str]:
        return self.selections["actions"].keys

    @property
    def state(self) -> list[str]:
        return self.selections["proprio"].keys

    def by_role(self) -> dict[str, list[str]]:
        """As the settings would name them."""
        numbers = {
            each.setting: [
                name for part in each.parts for name in (part.keys if part.is_whole else [str(part)])
            ]
            for each in self.selections.values()
        }
        return {"cameras": self.cameras, "instruction": self.instruction, **numbers, "unused": self.unused}


def choose_keys(
    config: ReaderConfig,
    where: object,
    *,
    cameras: Sequence[str],
    texts: Sequence[str] = (),
    numbers: Sequence[str] | Mapping[str, Sequence[str]] = (),
    instruction: Choices = (),
    action: Choices = (),
    state: Choices = (),
    camera: Choices = (),
    not_state: Collection[str] = (),
    unreadable: Sequence[str] = (),
) -> Keys:
    """`cameras`, `texts` and `numbers` are the keys present; `numbers` may map each to its values' labels.

    The layout's own defaults come before those that all layouts share. `not_state` is never the
    default state, and `unreadable` is only listed.
    """
    chooser = _Chooser(config, where, numbers if isinstance(numbers, Mapping) else {})
    if not cameras:
        others = ", ".join([*texts, *numbers, *unreadable])
        raise UserError(f"{where} has no RGB frames, only: {others}. Render them first.")
    selections = {
        "actions": chooser.action(list(numbers), [*action, *_ACTIONS]),
        "proprio": chooser.state(list(numbers), [*state, *_STATES], not_state),
    }
    chosen = Keys(chooser.cameras(cameras, camera), chooser.instruction(texts, instruction), selections, [])
    used = {*chosen.cameras, *chosen.instruction, *chosen.action, *chosen.state}
    unused = [key for key in (*cameras, *texts, *numbers, *unreadable) if key not in used]
    for selection in selections.values():
        if not getattr(config, selection.setting):
            unused += _left_out(selection)
    return dataclasses.replace(chosen, unused=unused)


def natural_order(name: object) -> list[Any]:
    """`demo_2` before `demo_10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(name)))]


@dataclasses.dataclass(frozen=True)
class _Chooser:
    config: ReaderConfig
    where: object
    labels: Mapping[str, Sequence[str]]

    def cameras(self, present: Sequence[str], defaults: Choices) -> list[str]:
        colour = list(filter(meanings.is_colour, present))
        # Its full name overrules a guess from its words.
        named = [key for key in present if key in colour or key in self.config.cameras]
        if not named:
            raise UserError(
                f"{self.where} has only depth or masks: {', '.join(present)}. "
                "If one of these is in fact colour, give reader.cameras its full name."
            )
        if parts := self._given("cameras", named):
            return _keys(parts)
        wrists = [key for key in colour if _WRIST.search(key)]
        scene = [key for key in colour if key not in wrists][:1]
        return _keys(self._default("cameras", colour, defaults)) or scene + wrists

    def instruction(self, present: Sequence[str], defaults: Choices) -> list[str]:
        parts = self._given("instruction", present)
        return _keys(self._default("instruction", present, defaults) if parts is None else parts)

    def action(self, present: Sequence[str], defaults: Choices) -> Selection:
        if (parts := self._given("action", present)) is None:
            commands = [key for key in present if not meanings.is_observed(key)]
            parts = self._default("action", commands, defaults)
            for part in parts:
                if pair := meanings.rivals(part.keys):
                    raise UserError(
                        f"{self.where} has both {pair[0]} and {pair[1]}, which seem to describe one motion "
                        f"in two ways. Set reader.action to those that your robot takes, from: {part}."
                    )
            parts = self._without_values("action", parts)
        return Selection("action", parts, self.labels)

    def state(self, present: Sequence[str], defaults: Choices, barred: Collection[str]) -> Selection:
        if (parts := self._given("state", present)) is None:
            own = [key for key in present if key not in barred and not meanings.is_not_the_robots(key)]
            parts = self._default("state", own, defaults)
            if all(map(meanings.is_gripper, _keys(parts))):
                found = meanings.robot_state({key: len(self.labels.get(key, [""])) for key in own})
                parts = [Part([key]) for key in dict.fromkeys([*found, *_keys(parts)])]
            parts = self._without_values("state", parts)
        return Selection("state", parts, self.labels)

    def _given(self, setting: str, present: Sequence[str]) -> list[Part] | None:
        """What the user's setting names, or None if it is not set."""
        names = getattr(self.config, setting)
        if names == ("none",) and setting != "cameras":
            return []
        if names == ("all",):
            return [Part([key]) for key in present]
        parts = []
        for name in names:
            if not (part := self._find(setting, name, present, strictly=False)):
                raise UserError(
                    f"{self.where} has no key {name!r} for reader.{setting}. "
                    f"Choose from: {', '.join(present) or 'none'}."
                )
            parts.append(part)
        return parts or None

    def _default(self, setting: str, present: Sequence[str], defaults: Choices) -> list[Part]:
        """A key of one of the very names comes before any group that only begins with one."""
        # Numbered sentences are as exact as a single one.
        for groups in (True,) if setting == "instruction" else (False, True):
            for names in defaults:
                parts = [self._find(setting, name, present, strictly=True, groups=groups) for name in names]
                if all(parts):
                    return list(filter(None, parts))
        return []

    def _find(
        self, setting: str, name: str, present: Sequence[str], strictly: bool, groups: bool = True
    ) -> Part | None:
        """The key itself, or its last part; or else the group `action/x`, `action_0` and so on."""
        start = stop = None
        if setting in ("action", "state") and name.lower() not in map(str.lower, present):
            name, start, stop = split_slice(name)
        escaped = re.escape(name)
        for pattern in (escaped, f"{escaped}s", rf".*[/.]{escaped}"):
            found = [name] if name in present else _fitting(pattern, present)
            if len(found) > 1 and setting in ("action", "state"):
                found = [key for key in found if meanings.is_observed(key) == (setting == "state")] or found
            if len(found) > 1 and not meanings.are_sides(found):
                raise UserError(
                    f"{self.where} has several keys called {name}: {', '.join(found)}. "
                    f"Give reader.{setting} the full name of each that you mean."
                )
            if found:
                return Part(found, start, stop)
        found = _fitting(rf"{escaped}s?[/._ \[\d].*", present) if groups else []
        found = [key for key in found if _belongs(setting, key, found, strictly)]
        if len({re.sub(r"\d+", "", key) for key in found}) == 1:
            found.sort(key=natural_order)
        return Part(found, start, stop) if found else None

    def _without_values(self, setting: str, parts: list[Part]) -> list[Part]:
        """Slices round the values that their labels rule out, such as a last one that ends the episode."""

        def is_wanted(label: str) -> bool:
            foreign = setting == "state" and meanings.is_not_the_robots(label)
            return not (foreign or meanings.is_clock_or_stop(label))

        def runs(key: str) -> Iterator[Part]:
            wanted = list(map(is_wanted, self.labels.get(key, ())))
            if len(set(wanted)) < 2:  # Labels that rule out every value were copied from another key.
                yield Part([key])
                return
            for keep, run in itertools.groupby(range(len(wanted)), wanted.__getitem__):
                if keep:
                    places = list(run)
                    yield Part([key], places[0], places[-1] + 1)

        return [
            each
            for part in parts
            for each in (itertools.chain(*map(runs, part.keys)) if part.is_whole else [part])
        ]


def _belongs(setting: str, key: str, group: Sequence[str], strictly: bool) -> bool:
    if setting == "instruction":
        return meanings.is_sentence(key) or not strictly
    foreign = setting == "state" and meanings.is_not_the_robots(key) and strictly
    return setting == "cameras" or not (foreign or meanings.is_bookkeeping(key, group))


def _left_out(selection: Selection) -> Iterator[str]:
    """The values that a default's slices leave of their keys."""
    for key in selection.keys:
        labels = selection.labels.get(key, ())
        left = set(range(len(labels)))
        for part in selection.parts:
            if key in part.keys:
                left -= set(range(len(labels))[part.start : part.stop])
        for _, run in itertools.groupby(enumerate(sorted(left)), lambda pair: pair[1] - pair[0]):
            places = [place for _, place in run]
            named = ", ".join(filter(None, (labels[place] for place in places)))
            yield str(Part([key], places[0], places[-1] + 1)) + f" ({named})" * bool(named)


def _fitting(pattern: str, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)]


def _keys(parts: Sequence[Part]) -> list[str]:
    return list(dict.fromkeys(key for part in parts for key in part.keys))
