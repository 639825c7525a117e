"""Brings what an earlier release stored up to today's formats."""

from typing import Any

# By the version that brought these settings: what they were until then.
_HEAD_BEFORE: dict[int, dict[str, float]] = {
    2: {"layout_scale": 0.0, "components": 0, "blend": 0.0, "drift": 0.0, "view_noise": 0.0},
    3: {"most_choices": 0},
}
_FIT_BEFORE: dict[int, dict[str, float]] = {2: {"adapt": False}, 4: {"aligned_game_weight": 1.0}}


def _before(added: dict[int, dict[str, float]], version: int) -> dict[str, float]:
    return {name: value for since, each in added.items() if version < since for name, value in each.items()}


def upgrade(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    head = _before(_HEAD_BEFORE, version)
    if head and kind == "policy":
        card = content["card"]
        return content | {"card": card | {"head": head | card["head"]}}
    if kind == "config" and "policy" in (config := content["config"]):
        fit = _before(_FIT_BEFORE, version)
        return content | {"config": fit | config | {"policy": head | config["policy"]}}
    return content
