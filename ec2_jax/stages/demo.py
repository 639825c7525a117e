"""`demo`: pre-training, few-shot policies and evaluation, from nothing to a report."""

import itertools
import logging
from pathlib import Path

from ec2_jax.analysis import sections
from ec2_jax.analysis.report import Outcome, Section
from ec2_jax.commands import JOINT_TASKS, DemoConfig, FewShotConfig, policy_settings
from ec2_jax.config import Modality, ScoringConfig
from ec2_jax.evaluation.records import Scored, remembered
from ec2_jax.evaluation.scoring import score
from ec2_jax.evaluation.setups import own_setup
from ec2_jax.imitation.selection import Lessons
from ec2_jax.methods.base import check_carries_policy
from ec2_jax.plugins import import_paths
from ec2_jax.policy.core import BatchedPolicy
from ec2_jax.policy.model import load_model
from ec2_jax.policy.readme import add_scores
from ec2_jax.presets import head_settings
from ec2_jax.stages.comparison import SIDES, comparison_outcome, comparison_settings
from ec2_jax.stages.few_shot import fit_policy, gather, online_successes
from ec2_jax.stages.pretrain import pretrain
from ec2_jax.stages.workdir import stage

_LOG = logging.getLogger(__name__)
_MODALITIES: tuple[Modality, ...] = ("text", "video")
_PAIR = "faucet-together"
_FAUCETS = JOINT_TASKS[_PAIR]
_PAIRED_FILMS = 2


@stage
def run(config: DemoConfig, workdir: Path) -> Outcome:
    check_carries_policy(config.model, *_MODALITIES)
    head_settings(config, config.model)  # A conflict is refused before the minutes of pre-training.
    pretraining = pretrain(config, workdir)
    demo = _Demo(config, workdir)
    parts = [demo.test_tasks(), demo.videos(), demo.faucets(), pretraining]
    return Outcome.joined([*parts, Outcome({}, {}, [], demo.policies)])


def _note_scores(folder: Path, results: dict[str, Scored]) -> None:
    scores = {
        " ".join([f"Success on {task}.", *sections.protocols([each.record])]): sections.rate(
            *sections.pooled([each.record])
        )
        for task, each in results.items()
    }
    add_scores(folder, scores)


class _Demo:
    def __init__(self, config: DemoConfig, workdir: Path) -> None:
        self.config, self.workdir = config, workdir
        self.model = load_model(workdir / "model", import_paths(config.model, config.backbone))
        self.policies: list[Path] = []

    def test_tasks(self) -> Outcome:
        """A policy for each task and kind of instruction."""
        summary: dict[str, float] = {}
        results: dict[str, list[Scored]] = {}
        for modality in _MODALITIES:
            results[modality], best = [], []
            for task in self.config.tasks:
                name = f"{task}/{modality}"
                policy = self._fit(name, policy_settings(self.config, task, modality))
                results[modality].append(self._score(name, policy, task))
                _note_scores(self.policies[-1], {task: results[modality][-1]})
                best.append(online_successes(self.workdir / "fits" / name).get("success_best", 0))
            successes, episodes = sections.pooled([result.record for result in results[modality]])
            summary[f"success_{modality}"] = successes / episodes
            if self.config.evaluate_every:
                summary[f"success_{modality}_best"] = sum(best) / len(best)

        records = {modality: [result.record for result in each] for modality, each in results.items()}
        cards = [
            card for pair in zip(*results.values(), strict=True) for result in pair for card in result.cards
        ]
        shown = [
            sections.success_section({f"By {modality}": each for modality, each in records.items()}),
            Section(
                "Rollouts",
                "Each policy's first episode. Instruction videos are not among its demonstrations.",
                cards=cards,
            ),
        ]
        return Outcome(
            summary, {"protocols": sections.protocols(records["text"]), "evaluations": records}, shown
        )

    def videos(self) -> Outcome:
        """One policy for many tasks, fitted with videos that have no actions and again without them."""
        tasks = self.config.comparison.tasks
        if not tasks:
            return Outcome({}, {}, [])
        config = comparison_settings(self.config)
        lessons = gather(config, self.model)
        # The control keeps the card, and so the head that was chosen for the videos.
        sides = zip(SIDES, (lessons, lessons._replace(videos=())), strict=True)
        results = {}
        for side, taught in sides:
            name = side.replace("_", "-")
            _LOG.info("One demonstration of each of %d tasks, %s:", len(config.tasks), side.replace("_", " "))
            policy = self._fit(name, config, taught)
            scored = {
                task: self._score(f"{name}/{task}", policy, task, scoring=config.scoring, films=_PAIRED_FILMS)
                for task in tasks
            }
            _note_scores(self.policies[-1], scored)
            results[side] = list(scored.values())
        return comparison_outcome(lessons, results)

    def faucets(self) -> Outcome:
        """One policy for two tasks that only the instruction tells apart."""
        summary, records, cards = {}, [], []
        table = [("Instructed by", "Did the task it was told", "Did the task it was not told")]
        for modality, name in zip(_MODALITIES, ("faucet", "faucet-video"), strict=True):
            policy = self._fit(name, policy_settings(self.config, _PAIR, modality))
            results = {
                (task, told): self._score(f"{name}/{task}-told-{told}", policy, task, told=told)
                for task, told in itertools.product(_FAUCETS, repeat=2)
            }
            _note_scores(self.policies[-1], {task: results[task, task] for task in _FAUCETS})
            rates = []
            for suffix, obeying in (("", True), ("_wrong_instruction", False)):
                counts = sections.pooled(
                    [r.record for (task, told), r in results.items() if (task == told) == obeying]
                )
                summary[f"faucet_{modality}{suffix}"] = counts[0] / counts[1]
                rates.append(sections.rate(*counts))
            table.append((modality, rates[0], rates[1]))
            records += [{"modality": modality, "told": told, **r.record} for (_, told), r in results.items()]
            cards += [card for task in _FAUCETS for card in results[task, task].cards]
        text = (
            "One policy opens and closes the faucet. Both tasks share the scene and the starts, so only the "
            "instruction says which to do. All four films leave from the same start."
        )
        return Outcome(
            summary,
            {"faucet_evaluations": records},
            [Section("The instruction matters", text, table=table, cards=cards)],
        )

    def _fit(self, name: str, config: FewShotConfig, lessons: Lessons | None = None) -> BatchedPolicy:
        self.policies.append(self.workdir / "policies" / name)
        fits = self.workdir / "fits"
        # Only the faucet pair adapts the model, and both its policies take the same one.
        return fit_policy(config, self.model, fits / name, fits / "adaptation", self.policies[-1], lessons)

    def _score(
        self,
        name: str,
        policy: BatchedPolicy,
        task: str,
        *,
        told: str = "",
        scoring: ScoringConfig | None = None,
        films: int = 1,
    ) -> Scored:
        told, protocol = told or task, scoring or self.config.scoring
        setup, instructions = own_setup(policy, task), policy.instructions[told]
        scored = remembered(self.workdir, name, lambda: score(policy, setup, protocol, instructions, films))
        misled = "" if told == task else f", but told {told}"
        _LOG.info(
            "%s by %s%s: %s",
            task,
            policy.card.modality,
            misled,
            sections.rate(*sections.pooled([scored.record])),
        )
        return scored
