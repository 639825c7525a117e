"""Brings what an earlier release stored up to today's formats."""

from typing import Any

# By the version that gave a head these settings: what it had until then.
_HEAD_BEFORE: dict[int, dict[str, float]] = {
    2: {"layout_scale": 0.0, "components": 0, "blend": 0.0, "drift": 0.0, "view_noise": 0.0},
    3: {"most_choices": 0},
}


def upgrade(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    head = {
        name: value for since, each in _HEAD_BEFORE.items() if version < since for name, value in each.items()
    }
    if head and kind == "policy":
        card = content["card"]
        return content | {"card": card | {"head": head | card["head"]}}
    if head and kind == "config" and "policy" in (config := content["config"]):
        return content | {"config": {"adapt": False} | config | {"policy": head | config["policy"]}}
    return content
