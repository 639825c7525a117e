"""Finished evaluations in a work directory."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ec2_jax.analysis import sections
from ec2_jax.analysis.report import Card
from ec2_jax.evaluation.outcomes import Evaluation
from ec2_jax.runtime import hosts
from ec2_jax.storage import files


class Scored(NamedTuple):
    record: dict[str, Any]
    cards: list[Card]


def remembered(workdir: Path, name: str, evaluate: Callable[[], Evaluation]) -> Scored:
    """Keeps each evaluation as it finishes, so that a resumed run does not repeat it."""
    path = workdir / "evaluations" / f"{name}.json"
    if not hosts.on_leader(path.exists):
        evaluation = evaluate()
        films = [base64.b64encode(film).decode() for film in evaluation.films()]
        hosts.on_leader(
            lambda: files.write_json(path, "results", {"record": evaluation.record(), "films": films})
        )
    kept = hosts.on_leader(lambda: files.read_json(path, "results"))
    cards = [
        sections.rollout_card(kept["record"], index, base64.b64decode(film))
        for index, film in enumerate(kept["films"])
    ]
    return Scored(kept["record"], cards)
