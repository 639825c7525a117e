"""`few_shot`: fits a head on a frozen model and exports the policy."""

import dataclasses
from pathlib import Path

import numpy as np

from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.analysis.sections import curves_section, rule_in_words
from ec2_jax.commands import FewShotConfig
from ec2_jax.data.converting import prepared
from ec2_jax.envs import recording
from ec2_jax.envs.tasks import TASKS
from ec2_jax.errors import UserError
from ec2_jax.evaluation.scoring import score
from ec2_jax.evaluation.setups import own_setup
from ec2_jax.imitation.adaptation import adapt
from ec2_jax.imitation.fitting import fit_head
from ec2_jax.imitation.held_out import held_out_errors
from ec2_jax.imitation.held_out_report import LABELS
from ec2_jax.imitation.selection import Choice, Lessons, select_lessons
from ec2_jax.methods.base import check_carries_policy
from ec2_jax.plugins import import_paths
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.export import export_policy, import_policy
from ec2_jax.policy.model import Model, load_model
from ec2_jax.policy.readme import add_scores
from ec2_jax.presets import head_settings
from ec2_jax.stages.workdir import stage
from ec2_jax.training.loop import Monitor
from ec2_jax.training.metrics import read_metrics

_DEFAULT_TASKS = ("drawer-open",)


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
        held_out = held_out_errors(config.imitation, model, lessons, workdir / "fits")
    rows = read_metrics(workdir)
    summary = {"action_error": rows[-1]["action_error"], **online_successes(workdir)}
    protocols = []
    if config.evaluate_every:
        rules = {TASKS[task].suite.protocol(config.evaluation) for task in policy.instructions}
        words = (rule_in_words(*rule, config.evaluation.perturbation) for rule in rules)
        protocols = [f"{each} Engine {config.online_engine}." for each in words]
    add_scores(destination, _scores({**summary, **held_out.summary}, protocols))
    filmed = f" and {len(lessons.videos)} videos without actions" * bool(lessons.videos)
    text = (
        f"Fitted on {policy.card.demonstrations} demonstrations{filmed}, "
        f"instructed by {policy.card.modality}. Tasks: {'; '.join(policy.instructions)}. "
        "The action error is on those episodes, in standard deviations."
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


def _scores(summary: dict[str, float], protocols: list[str]) -> dict[str, str]:
    meanings = {
        "action_error": "Action error on its own demonstrations, in standard deviations",
        "held_out_path_error_policy": "Held-out path error, in standard deviations of the state",
        "held_out_uses_camera": "Whether the held-out check found that it uses the camera (1) or not (0)",
        **{f"held_out_error_{name}": f"Held-out action error. {label}" for name, label in LABELS.items()},
        "success_final": " ".join(["Success rate in simulation.", *protocols]),
    }
    return {meaning: f"{summary[name]:.3f}" for name, meaning in meanings.items() if name in summary}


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
        model = adapt(config.imitation, model, lessons, adapting)
        export_policy(fit_head(config.imitation, model, folder, lessons, online_scoring(config)), destination)
    return import_policy(destination, import_paths(model.config, model.backbone.config, config.policy))


def gather(config: FewShotConfig, model: Model, recorded: int = 0) -> Lessons:
    """Policies that take fewer can share one recording of `recorded` demonstrations."""
    head, count = head_settings(config, model.config), config.demonstrations.count
    settled = [*(key.removeprefix("policy.") for key in config.explicit), *model.method.head]
    videos = config.videos
    choice = Choice(
        count, config.tasks, config.data, settled, videos.labeller != "none", videos.enough_demonstrations
    )
    if config.data:
        sources = [prepared(path, model.backbone.config.source_size, config.workers) for path in config.data]
        return select_lessons(sources, model, head, config.instruction, choice)
    how = dataclasses.replace(config.demonstrations, count=max(recorded, count)), config.seed, config.workers
    tasks = config.tasks or _DEFAULT_TASKS
    sources = [recording.demonstrations(task, *how) for task in tasks if task not in videos.alone_for]
    if videos.count and choice.videos:
        indices = range(count, count + videos.count)
        filmed = (task for task in tasks if task not in videos.none_for)
        sources += [recording.videos(task, config.demonstrations, *how[1:], indices) for task in filmed]
    lessons = select_lessons(sources, model, head, config.instruction, choice)
    return lessons._replace(instruction_videos=lambda task: recording.instruction_videos(task, *how))


def online_scoring(config: FewShotConfig) -> Monitor | None:
    protocol = dataclasses.replace(config.evaluation, engine=config.online_engine)
    scoring = dataclasses.replace(config.scoring, evaluation=protocol)

    def success(policy: BatchedPolicy) -> dict[str, float]:
        records = [score(policy, own_setup(policy, task), scoring).record() for task in policy.instructions]
        return {"success_rate": float(np.mean([each["success_rate"] for each in records]))}

    return Monitor(success, config.evaluate_every) if config.evaluate_every else None


def online_successes(folder: Path) -> dict[str, float]:
    """The paper reports the best of these scores, which flatters: they choose it on the scored episodes."""
    rates = [row["success_rate"] for row in read_metrics(folder) if "success_rate" in row]
    return {"success_best": max(rates), "success_final": rates[-1]} if rates else {}
