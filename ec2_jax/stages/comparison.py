"""The demo's comparison of a policy with videos and without: its settings and its part of the report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ec2_jax.analysis import sections
from ec2_jax.analysis.report import Card, Outcome
from ec2_jax.commands import DemoConfig, FewShotConfig
from ec2_jax.config import ComparisonConfig, VideoConfig, recast
from ec2_jax.evaluation.records import Scored
from ec2_jax.imitation.selection import Lessons

SIDES = {"with_videos": "With videos", "without_videos": "Without videos"}


def comparison_settings(config: DemoConfig) -> FewShotConfig:
    """What fits the policy with videos. The demo's `tasks` and `demonstrations.count` have no part in it."""
    own, videos = config.comparison, config.videos
    others = tuple(task for task in own.other_tasks if task not in own.tasks)
    return recast(
        config,
        FewShotConfig,
        data=(),
        tasks=(*own.tasks, *others),
        demonstrations=replace(config.demonstrations, count=1, starts_from=""),
        videos=replace(
            videos,
            labeller=VideoConfig().labeller if videos.labeller == "none" else videos.labeller,
            reading=replace(videos.reading, steps=own.reading_steps),
            dynamics=replace(videos.dynamics, steps=own.dynamics_steps),
            count=own.videos,
            alone_for=(),
            none_for=others,
        ),
        fitting=replace(config.fitting, steps=own.fitting_steps),
        adapt=False,  # Or the two sides would have different models.
        evaluation=replace(config.evaluation, engine="mujoco"),  # mjx lacks most tasks.
        evaluate_every=0,
    )


def comparison_outcome(lessons: Lessons, results: Mapping[str, Sequence[Scored]]) -> Outcome:
    """`results` has each of SIDES, over the same tasks and episodes."""
    records = {side: [each.record for each in results[side]] for side in SIDES}
    counts = {side: sections.pooled(each) for side, each in records.items()}
    solved = [[episode["success"] for r in each for episode in r["episodes"]] for each in records.values()]
    outcomes = list(zip(*solved, strict=True))
    success = sections.success_section({SIDES[side]: each for side, each in records.items()})
    text = (
        f"Two policies each learn {len(lessons.tasks)} tasks from one demonstration a task. One also gets "
        f"{len(lessons.videos)} videos of the tasks below, with no actions and no state. They have the same "
        "demonstrations, head and training steps, and play the same episodes. "
        f"Episodes solved only with the videos: {outcomes.count((True, False))}. "
        f"Only without them: {outcomes.count((False, True))}. {success.text} "
        "The films are each task's first episodes, and each pair leaves from one start."
    )
    if {record["task"] for record in records["with_videos"]} & set(ComparisonConfig().tasks):
        text += " The demo's default tasks were chosen as ones that videos help, so others may gain less."
    pairs = list(zip(*(_cards(results[side], label) for side, label in SIDES.items()), strict=True))
    return Outcome(
        {f"success_{side}": successes / episodes for side, (successes, episodes) in counts.items()},
        {"comparison_evaluations": records},
        [replace(success, title="Learning from videos without actions", text=text, pairs=pairs)],
    )


def _cards(results: Sequence[Scored], label: str) -> list[Card]:
    return [Card(card.media, label, [card.title, *card.lines]) for each in results for card in each.cards]
