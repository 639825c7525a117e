"""`few_shot`: fits a head on a frozen model and exports the policy."""

import dataclasses
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from ec2_jax.analysis.report import Section
from ec2_jax.analysis.sections import curves_section, rule_in_words
from ec2_jax.envs.tasks import TASKS
from ec2_jax.errors import UserError
from ec2_jax.methods.plugins import check_carries_policy, import_paths
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.examples import make_examples
from ec2_jax.policy.export import export_policy, import_policy
from ec2_jax.policy.model import Model, load_model
from ec2_jax.stages.adaptation import adapt
from ec2_jax.stages.configs import FewShotConfig
from ec2_jax.stages.demonstrations import Lessons, default_instructions, gather
from ec2_jax.stages.heads import train_head
from ec2_jax.stages.held_out import held_out_errors
from ec2_jax.stages.scoring import own_setup, score
from ec2_jax.stages.workdir import Outcome, stage
from ec2_jax.training.loop import Monitor
from ec2_jax.training.metrics import read_metrics


@stage
def run(config: FewShotConfig, workdir: Path) -> Outcome:
    destination = workdir / "policy"
    model = load_model(config.model_path, config.trust)
    check_carries_policy(model.config, config.instruction)
    lessons = gather(config, model)
    if config.evaluate_every and not lessons.card.simulator:
        raise UserError(
            "These demonstrations have no simulator to roll the policy out in. Set evaluate_every=0."
        )
    policy = fit_policy(config, model, workdir, workdir / "fits" / "adaptation", destination, lessons)
    held_out = Outcome({}, {}, [])
    if not policy.card.simulator:
        held_out = held_out_errors(config, model, lessons, workdir / "fits")
    rows = read_metrics(workdir)
    summary = {"action_error": rows[-1]["action_error"], **online_successes(workdir)}
    protocols = []
    if config.evaluate_every:
        rules = {TASKS[task].suite.protocol(config.evaluation) for task in policy.instructions}
        protocols = [f"{rule_in_words(*rule)} Engine {config.online_engine}." for rule in rules]
    text = (
        f"Fitted on {policy.card.demonstrations} demonstrations of {', '.join(policy.instructions)}, "
        f"instructed by {policy.card.modality}. "
        "The action error is on those demonstrations, in standard deviations."
    )
    table = [
        ("Figure", "Value"),
        *((name.replace("_", " "), f"{value:.3f}") for name, value in summary.items()),
    ]
    return Outcome(
        {**summary, **held_out.summary},
        {"protocols": protocols, **held_out.details},
        [
            Section("The policy", " ".join([text, *protocols]), table=table),
            *held_out.sections,
            curves_section("Fitting", rows),
        ],
        [destination],
    )


def fit_policy(
    config: FewShotConfig,
    model: Model,
    folder: Path,
    adapting: Path,
    destination: Path,
    lessons: Lessons | None = None,
) -> BatchedPolicy:
    """Adapts the model in `adapting`, fits a head in `folder` and exports it, unless that is done."""
    if not destination.exists():
        lessons = lessons or gather(config, model)
        export_policy(fit_head(config, adapt(config, model, lessons, adapting), folder, lessons), destination)
    return import_policy(destination, import_paths(model.config))


def fit_head(config: FewShotConfig, model: Model, folder: Path, lessons: Lessons) -> BatchedPolicy:
    card, instructions = lessons.card, default_instructions(config, model, lessons)
    demonstrations = [each.demonstration for each in lessons.chosen]
    beside, examples = make_examples(model, card, demonstrations, range(len(demonstrations)), config.seed)

    def as_policy(variables: dict[str, Any]) -> BatchedPolicy:
        return BatchedPolicy(model, card, variables | beside, instructions)

    protocol = dataclasses.replace(config.evaluation, engine=config.online_engine)
    online = dataclasses.replace(config, evaluation=protocol) if config.evaluate_every else config

    def success(variables: dict[str, Any]) -> dict[str, float]:
        policy = as_policy(variables)
        results = [score(policy, own_setup(policy, task), online) for task in instructions]
        return {"success_rate": float(np.mean([result.success_rate for result in results]))}

    variables = train_head(
        config,
        card.head,
        examples,
        [each.task for each in demonstrations],
        folder=folder,
        description=f"Fitting {textwrap.shorten(', '.join(instructions), 60)} by {card.modality}",
        monitor=Monitor(success, config.evaluate_every) if config.evaluate_every else None,
    )
    return as_policy(variables)


def online_successes(folder: Path) -> dict[str, float]:
    """The paper reports the best of these scores, which flatters: they choose it on the scored episodes."""
    rates = [row["success_rate"] for row in read_metrics(folder) if "success_rate" in row]
    return {"success_best": max(rates), "success_final": rates[-1]} if rates else {}
