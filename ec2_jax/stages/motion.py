"""`analyze --few-shot`: the language of motion that a `few_shot` run learnt."""

import shutil
from pathlib import Path

from ec2_jax.analysis.motion import Narrated, lexicon
from ec2_jax.analysis.report import Outcome
from ec2_jax.commands import AnalyzeConfig, FewShotConfig
from ec2_jax.errors import UserError
from ec2_jax.imitation.examples import as_imitated
from ec2_jax.imitation.fitting import LABELLERS
from ec2_jax.imitation.labelling import label
from ec2_jax.policy.model import Model
from ec2_jax.stages.few_shot import gather
from ec2_jax.stages.workdir import config_of


def language_of_motion(config: AnalyzeConfig, model: Model, workdir: Path) -> Outcome:
    """Labels the videos again, with copies of that run's networks."""
    source = Path(config.few_shot_path).expanduser()
    moved = {"model_path": config.model_path, "workers": config.workers, "trust": config.trust}
    run = config_of(source, "few_shot", FewShotConfig, moved | ({"data": config.data} if config.data else {}))
    if run.videos.labeller != "language":
        raise UserError(
            f"{source} learnt no language of motion. Run few_shot on videos, with videos.labeller=language."
        )
    if not (source / LABELLERS).exists():
        raise UserError(
            f"{source} labelled no video, so it learnt no language of motion. Give few_shot videos with the "
            "demonstrations' cameras and sentences, and set videos.enough_demonstrations=0."
        )
    lessons = gather(run, model)
    shown, videos = ([each.demonstration for each in some] for some in (lessons.chosen, lessons.videos))
    folder = shutil.copytree(source / LABELLERS, workdir / "fits" / LABELLERS, dirs_exist_ok=True)
    shown = as_imitated(shown, range(len(shown)), lessons.card.head)[1]
    narrated = [
        Narrated(v.task, v.films[0], v.messages, v.actions.reshape(len(v.messages), v.stride, -1).mean(1))
        for v in label(run.imitation, folder, shown, videos)
        if v.messages is not None
    ]
    return lexicon(narrated, lessons.card.action_names)
