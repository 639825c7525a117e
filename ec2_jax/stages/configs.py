"""Each command's whole config. Importing this costs no JAX, so mistakes are named at once."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from ec2_jax.config import (
    BackboneConfig,
    CorpusConfig,
    DemonstrationConfig,
    EvaluationConfig,
    Modality,
    ModelConfig,
    Names,
    PolicyConfig,
    Seed,
    TrainingConfig,
    flatten,
    settings,
    to_dict,
)
from ec2_jax.envs.cameras import CAMERAS
from ec2_jax.envs.tasks import TEST_TASKS, check_task
from ec2_jax.errors import UserError, check_choice

_HEAD_TRAINING = TrainingConfig(steps=4000, batch_size=128, clip_norm=0, log_every=250, checkpoint_every=5000)


@settings
class CommandConfig:
    seed: Seed = 0
    workers: NonNegativeInt = 0  # Simulation processes; 0 is one per core.

    def __post_init__(self) -> None:
        for key, value in flatten(to_dict(self)).items():
            names = value if isinstance(value, tuple) else [value] if value else []
            field = key.rpartition(".")[2]
            for name in names:
                if field in ("tasks", "starts_from"):
                    check_task(name)
                elif field in ("camera", "cameras"):
                    check_choice("camera", name, CAMERAS)
                else:
                    continue
                if names.count(name) > 1:
                    raise UserError(f"{key} names {name} twice. Name it once.")


@settings
class PrepareConfig(CommandConfig):
    record: Literal["corpus", "demonstrations"] = "corpus"
    corpus: CorpusConfig = CorpusConfig()
    tasks: Names = TEST_TASKS  # Whose demonstrations to record.
    demonstrations: DemonstrationConfig = DemonstrationConfig()


@settings
class PretrainConfig(CommandConfig):
    data: str = ""  # A dataset in place of the embedded corpus.
    corpus: CorpusConfig = CorpusConfig()
    backbone: BackboneConfig = BackboneConfig()
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()


@settings
class GameConfig(PretrainConfig):
    model: ModelConfig = ModelConfig(method="game")
    training: TrainingConfig = TrainingConfig(steps=5000)


@settings
class FitConfig(CommandConfig):
    demonstrations: DemonstrationConfig = DemonstrationConfig()
    policy: PolicyConfig = PolicyConfig()
    fitting: TrainingConfig = _HEAD_TRAINING
    evaluation: EvaluationConfig = EvaluationConfig()
    evaluate_every: NonNegativeInt = 0  # Steps between rollouts while a head trains; 0 is never.


@settings
class FewShotConfig(FitConfig):
    model_path: str = ""
    data: str = ""  # A dataset in place of recorded demonstrations.
    tasks: tuple[str, ...] = ()  # One policy for them all. Empty: those of `data`, or drawer-open.
    instruction: Modality = "text"


@settings
class EvaluateConfig(CommandConfig):
    policy_path: str = ""
    # Left empty, these four are the policy's own.
    tasks: tuple[str, ...] = ()
    text: str = ""
    video: str = ""
    camera: str = ""
    evaluation: EvaluationConfig = EvaluationConfig(episodes=50)
    batch_size: PositiveInt = 256  # Episodes in flight.


@settings
class DemoConfig(PretrainConfig, FitConfig):
    tasks: Names = TEST_TASKS  # Each gets a policy for each kind of instruction.
