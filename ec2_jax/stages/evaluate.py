"""`evaluate`: rolls an exported policy out and scores it."""

import functools
import urllib.parse
from pathlib import Path

from ec2_jax.analysis import sections
from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.commands import EvaluateConfig
from ec2_jax.config import ScoringConfig, recast
from ec2_jax.data import hub
from ec2_jax.evaluation.records import remembered
from ec2_jax.evaluation.scoring import score
from ec2_jax.evaluation.setups import own_instructions, own_setup
from ec2_jax.policy.export import import_policy
from ec2_jax.stages.workdir import stage

_FILMS = 4


@stage
def run(config: EvaluateConfig, workdir: Path) -> Outcome:
    policy = import_policy(hub.locate(config.policy_path, "policy"), config.trust)
    given = (
        [policy.instruction(config.text or None, config.video or None, config.strict)]
        if config.text or config.video
        else None
    )
    view = {"camera": config.camera} if config.camera else {}
    # All are checked before the first is scored.
    setups = [
        own_setup(policy, task, config.environment, **view) for task in config.tasks or policy.instructions
    ]
    told = [given or own_instructions(policy, setup) for setup in setups]
    scoring = recast(config, ScoringConfig)
    results = [
        remembered(
            workdir,
            urllib.parse.quote(setup.task, safe=""),
            functools.partial(score, policy, setup, scoring, instructions, _FILMS),
        )
        for setup, instructions in zip(setups, told, strict=True)
    ]
    records = [result.record for result in results]
    summary, shown = {}, []
    if judged := [each for each in records if each["success_rate"] is not None]:
        successes, episodes = sections.pooled(judged)
        summary["success_rate"] = successes / episodes
        shown.append(sections.success_section({f"By {policy.card.modality}": judged}))
    if rewarded := [each for each in records if "best_reward" in each]:
        summary["best_reward"] = sum(each["best_reward"] for each in rewarded) / len(rewarded)
        shown.append(sections.reward_section(rewarded))
    cards = [card for result in results for card in result.cards]
    shown.append(Section("Rollouts", "Each task's first episodes.", cards=cards))
    return Outcome(summary, {"protocols": sections.protocols(records), "evaluations": records}, shown)
