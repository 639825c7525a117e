"""Brings what an earlier release stored up to today's formats."""

from typing import Any

# What a head had before version 2 gave it these settings.
_FIRST_HEAD = {"layout_scale": 0.0, "components": 0, "blend": 0.0, "drift": 0.0, "view_noise": 0.0}


def upgrade(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    if version < 2 and kind == "policy":
        card = content["card"]
        return content | {"card": card | {"head": _FIRST_HEAD | card["head"]}}
    if version < 2 and kind == "config" and "policy" in (config := content["config"]):
        return content | {"config": config | {"policy": _FIRST_HEAD | config["policy"], "adapt": False}}
    return content
