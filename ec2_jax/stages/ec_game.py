"""`ec_game`: pre-training whose config names the game alone as its method."""

from pathlib import Path

from ec2_jax.analysis.report import Outcome
from ec2_jax.commands import GameConfig
from ec2_jax.stages.pretrain import pretrain
from ec2_jax.stages.workdir import stage


@stage
def run(config: GameConfig, workdir: Path) -> Outcome:
    return pretrain(config, workdir)
