"""`evaluate`: rolls an exported policy out and scores it."""

import base64
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ec2_jax import files, hosts, remote
from ec2_jax.analysis import sections
from ec2_jax.analysis.report import Card, Section
from ec2_jax.policy.export import import_policy
from ec2_jax.stages.configs import EvaluateConfig
from ec2_jax.stages.scoring import Evaluation, own_instructions, own_setup, score
from ec2_jax.stages.workdir import Outcome, stage

_FILMS = 4


class Scored(NamedTuple):
    record: dict[str, Any]
    cards: list[Card]


@stage
def run(config: EvaluateConfig, workdir: Path) -> Outcome:
    policy = import_policy(remote.local(config.policy_path), config.trust)
    given = (
        [policy.instruction(config.text or None, config.video or None)]
        if config.text or config.video
        else None
    )
    view = {"camera": config.camera} if config.camera else {}
    # All are checked before the first is scored.
    plans = [
        (own_setup(policy, task, **view), given or own_instructions(policy, task))
        for task in config.tasks or policy.instructions
    ]
    results = [
        remembered(workdir, setup.task, functools.partial(score, policy, setup, config, instructions, _FILMS))
        for setup, instructions in plans
    ]
    records = [result.record for result in results]
    successes, episodes = sections.pooled(records)
    rollouts = Section(
        "Rollouts", "Each task's first episodes.", cards=[card for result in results for card in result.cards]
    )
    shown = [sections.success_section({f"By {policy.card.modality}": records}), rollouts]
    details = {"protocols": sections.protocols(records), "evaluations": records}
    return Outcome({"success_rate": successes / episodes}, details, shown)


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
