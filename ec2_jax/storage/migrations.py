"""Brings what an earlier release stored up to today's formats."""

from typing import Any

# By the version that brought these settings: what they were until then.
_HEAD_BEFORE: dict[int, dict[str, float]] = {
    2: {"layout_scale": 0.0, "components": 0, "blend": 0.0, "drift": 0.0, "view_noise": 0.0},
    3: {"most_choices": 0},
}
# Policies before version 4, and configs before 5, read one frame's layout and were not taught to stop.
FIRST_FRAME = {"track": False, "rest": 0.0, "ample_from": 0, "variance_floor": 0.0}
_FIT_BEFORE: dict[int, dict[str, float]] = {2: {"adapt": False}}
# Policies before version 4, and configs before 5, took a robot's signals as they came.
_RAW_SIGNALS = {"unwrap_angles": False, "bound_state": False, "skip_waits": False}
# Policies before version 5, and configs before 6, gave every sentence to the GPT as it came.
ANY_SENTENCE = {"match_sentences": False}
_REMOVED = ("aligned_game_weight",)  # From configs, in version 7.


def _before(added: dict[int, dict[str, float]], version: int) -> dict[str, float]:
    return {name: value for since, each in added.items() if version < since for name, value in each.items()}


def _may_have_imitated_videos(content: dict[str, Any]) -> bool:
    """A sweep does not count, since no later release adds a cell to it."""
    config, command = content["config"], content.get("command")
    videos = config.get("videos", {"labeller": "none"})
    has_videos = videos.get("count") or (command == "few_shot" and config.get("data"))
    return bool(has_videos) and videos["labeller"] != "none" and command != "sweep"


def upgrade(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    head = _before(_HEAD_BEFORE, version)
    if kind == "policy" and version < 5:
        card = content["card"]
        head |= _RAW_SIGNALS | FIRST_FRAME if version < 4 else {}
        return content | {"card": card | {"head": ANY_SENTENCE | head | card["head"]}}
    if kind == "config" and "policy" in (config := content["config"]):
        head |= FIRST_FRAME if version < 5 else {}
        head |= ANY_SENTENCE if version < 6 else {}
        # Recorded demonstrations have clean signals, which give the same head either way.
        if version < 5 and content.get("command") == "few_shot" and config.get("data"):
            head |= _RAW_SIGNALS
        fit: dict[str, Any] = _before(_FIT_BEFORE, version)
        if version < 6 and content.get("command") == "few_shot" and config.get("data"):
            fit |= {"videos": {"labeller": "none"}}  # Episodes without actions were left out.
        config = {name: value for name, value in config.items() if name not in _REMOVED}
        if version < 8 and _may_have_imitated_videos(content):  # All of them, however many demonstrations.
            config["videos"] = config["videos"] | {"enough_demonstrations": 0}
        return content | {"config": fit | config | {"policy": head | config["policy"]}}
    return content
