"""Each command's whole config. Importing this costs no JAX, so mistakes are named at once."""

import dataclasses
import re
from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from ec2_jax import mt50
from ec2_jax.config import (
    BackboneConfig,
    ComparisonConfig,
    CorpusConfig,
    DemonstrationConfig,
    EngineName,
    EnvironmentConfig,
    EvaluationConfig,
    ImageSize,
    ImitationConfig,
    Modality,
    ModelConfig,
    Names,
    PolicyConfig,
    ReaderConfig,
    ScoringConfig,
    Seed,
    TrainingConfig,
    flatten,
    recast,
    settings,
    to_dict,
)
from ec2_jax.envs.cameras import CAMERAS
from ec2_jax.envs.kitchen.tasks import TASKS as KITCHEN_TASKS
from ec2_jax.envs.tasks import TASKS, TEST_TASKS, check_engine, check_gymnasium_perturbation, is_gymnasium
from ec2_jax.errors import UserError, check_choice

# The names that give several tasks one policy in a sweep.
JOINT_TASKS = {
    "kitchen-together": tuple(KITCHEN_TASKS),
    "faucet-together": ("faucet-open", "faucet-close"),
    mt50.NAME: mt50.ALL,
}
# So that only the instruction tells the tasks apart. faucet-open's range lies within faucet-close's.
_STARTS_FROM = {"faucet-together": "faucet-open"}
_SUITES = {"metaworld": TEST_TASKS, "kitchen": tuple(KITCHEN_TASKS)}
_CHOICES: dict[str, tuple[str, Collection[str]]] = {
    **dict.fromkeys(("tasks", "corpus.tasks", "demonstrations.starts_from"), ("task", TASKS)),
    **dict.fromkeys(("videos.alone_for", "videos.none_for"), ("task", TASKS)),
    **dict.fromkeys(("comparison.tasks", "comparison.other_tasks"), ("task", TASKS)),
    **dict.fromkeys(("camera", "cameras", "corpus.cameras", "demonstrations.camera"), ("camera", CAMERAS)),
}


def _check_one_suite(key: str, tasks: Collection[str]) -> None:
    if len({TASKS[task].suite for task in tasks}) > 1:
        raise UserError(f"{key} mixes two suites, but a dataset or a policy has one robot. Run them apart.")


def _check_environment(config: EnvironmentConfig, tasks: Collection[str]) -> None:
    if config != EnvironmentConfig() and not any(map(is_gymnasium, tasks)):
        raise UserError(
            "The environment settings are for Gymnasium. Set tasks to an id or to module:factory."
        )


@settings
class CommandConfig:
    seed: Seed = 0
    workers: NonNegativeInt = 0  # Simulation processes; 0 is one per core.

    def __post_init__(self) -> None:
        values: dict[str, Any] = flatten(to_dict(self)) | {"tasks": self.task_names()}
        for key in _CHOICES.keys() & values.keys():
            value = values[key]
            if value or key == "demonstrations.camera":  # The others may be left empty.
                names = value if isinstance(value, tuple) else (value,)
                for name in names:
                    check_choice(_CHOICES[key][0], name, _CHOICES[key][1])
                    if names.count(name) > 1:
                        raise UserError(f"{key} names {name} twice. Name it once.")
        _check_one_suite("corpus.tasks", values.get("corpus.tasks", ()))
        perturbation = values.get("evaluation.perturbation", "")
        for task in filter(is_gymnasium, getattr(self, "tasks", ())):
            check_gymnasium_perturbation(task, perturbation)
        for task in values["tasks"]:
            check_engine(task, values.get("evaluation.engine", "mujoco"), perturbation)
            if values.get("evaluate_every"):
                check_engine(task, values["online_engine"], perturbation)

    def task_names(self) -> tuple[str, ...]:
        """Those that must be simulated tasks."""
        return getattr(self, "tasks", ())


@settings
class PrepareConfig(CommandConfig):
    source: str = ""  # A user's dataset. Left empty, the episodes are recorded in simulation.
    reader: ReaderConfig = ReaderConfig()
    image_size: ImageSize = 128  # The source's frames are scaled down to this on their shorter side.
    record: Literal["corpus", "demonstrations"] = "corpus"
    lerobot: bool = False  # Also writes recorded demonstrations to WORKDIR/lerobot.
    corpus: CorpusConfig = CorpusConfig()
    tasks: Names = TEST_TASKS  # Whose demonstrations to record.
    demonstrations: DemonstrationConfig = DemonstrationConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reader != ReaderConfig() and not self.source:
            raise UserError("The reader settings need a dataset to read. Give --source PATH.")
        if self.lerobot and (self.source or self.record == "corpus"):
            raise UserError(
                "Only recorded demonstrations can be written for LeRobot. Set record=demonstrations."
            )
        _check_one_suite("tasks", self.tasks)


@settings
class CorpusSource(CommandConfig):
    data: tuple[str, ...] = ()  # Datasets in place of the embedded corpus.
    corpus: CorpusConfig = CorpusConfig()


@settings
class AnalyzeConfig(CorpusSource):
    model_path: str = ""
    trust: tuple[str, ...] = ()  # The import paths that the model may name.
    few_shot_path: str = ""  # Set, that run's language of motion is measured instead.
    training: TrainingConfig = TrainingConfig(steps=1000, learning_rate=1e-3)  # Of the first-frame speaker.


@settings
class PretrainConfig(CorpusSource):
    data_weights: tuple[PositiveFloat, ...] = ()  # Each one's share of the batches. Empty: by their clips.
    backbone: BackboneConfig = BackboneConfig()
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.data_weights and len(self.data_weights) != len(self.data):
            raise UserError(f"data_weights has {len(self.data_weights)} values. Give one for each --data.")


@settings
class GameConfig(PretrainConfig):
    model: ModelConfig = ModelConfig(method="game")
    training: TrainingConfig = TrainingConfig(steps=2000, learning_rate=1e-3)


@settings
class FitConfig(CommandConfig, ImitationConfig, ScoringConfig):
    demonstrations: DemonstrationConfig = DemonstrationConfig()
    policy: PolicyConfig = PolicyConfig()
    # The head's settings that the command line gave. Their values alone could be the defaults.
    explicit: tuple[str, ...] = ()
    evaluate_every: NonNegativeInt = 0  # Steps between rollouts while a head trains; 0 is never.
    online_engine: EngineName = "mujoco"  # For those rollouts.

    @property
    def imitation(self) -> ImitationConfig:
        return recast(self, ImitationConfig)

    @property
    def scoring(self) -> ScoringConfig:
        return recast(self, ScoringConfig)


@settings
class FewShotConfig(FitConfig):
    model_path: str = ""
    trust: tuple[str, ...] = ()  # The import paths that the model may name.
    data: tuple[str, ...] = ()  # Datasets in place of recorded demonstrations.
    tasks: tuple[str, ...] = ()  # One policy for them all. Empty: those of `data`, or drawer-open.
    instruction: Modality = "text"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_one_suite("tasks", self.task_names())
        if self.data and (self.videos.count or self.videos.alone_for or self.videos.none_for):
            raise UserError(
                "videos.count, videos.alone_for and videos.none_for are for recorded tasks. Leave them out: "
                "every video in --data is used."
            )
        unshown = set(self.videos.alone_for).intersection(self.tasks)
        if unshown and (not self.videos.count or self.videos.labeller == "none"):
            raise UserError("videos.alone_for leaves its tasks with nothing to learn from. Set videos.count.")

    def task_names(self) -> tuple[str, ...]:
        return () if self.data else self.tasks  # A user's tasks have names of their own.


def policy_settings(
    config: FitConfig, name: str, instruction: str, data: tuple[str, ...] = ()
) -> FewShotConfig:
    """What fits a policy on `data`, or on recorded demonstrations of a task or of one of JOINT_TASKS."""
    tasks, recording = () if data else JOINT_TASKS.get(name, (name,)), config.demonstrations
    if name in _STARTS_FROM:
        recording = dataclasses.replace(recording, starts_from=_STARTS_FROM[name])
    return recast(
        config, FewShotConfig, data=data, tasks=tasks, demonstrations=recording, instruction=instruction
    )


@settings
class EvaluateConfig(CommandConfig):
    policy_path: str = ""
    trust: tuple[str, ...] = ()  # The import paths that the model may name.
    # Left empty, these four are the policy's own.
    tasks: tuple[str, ...] = ()
    text: str = ""
    video: str = ""
    camera: str = ""
    strict: bool = True  # Refuses a `text` that matches nothing that the policy was taught.
    evaluation: EvaluationConfig = EvaluationConfig(episodes=50)
    environment: EnvironmentConfig = EnvironmentConfig()  # For the tasks that are Gymnasium's.

    def task_names(self) -> tuple[str, ...]:
        return tuple(task for task in self.tasks if not is_gymnasium(task))

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_environment(self.environment, self.tasks)


@settings
class DemoConfig(PretrainConfig, FitConfig):
    tasks: Names = TEST_TASKS  # Each gets a policy for each kind of instruction.
    comparison: ComparisonConfig = ComparisonConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_one_suite("comparison", (*self.comparison.tasks, *self.comparison.other_tasks))
        if self.demonstrations.count < 2:
            raise UserError(
                "demonstrations.count is 1, but a video policy needs two: one instructs the other."
            )


@settings
class SweepConfig(PretrainConfig, FitConfig):
    """The grid's axes replace `seed`, `model.method`, and `demonstrations.camera` and `.count`."""

    # A work directory gathers the cells of any grids that have its other settings.
    AXES: ClassVar[tuple[str, ...]] = ("methods", "tasks", "counts", "instructions", "cameras", "seeds")

    methods: Names = ("ec2",)  # METHOD@PRESET varies one.
    tasks: Names = TEST_TASKS  # Each gets a policy of its own. Also a suite's name, or one of JOINT_TASKS.
    counts: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (10,)  # Demonstrations a task.
    instructions: Annotated[tuple[Modality, ...], Field(min_length=1)] = ("text", "video")
    cameras: Names = ("left",)
    seeds: Annotated[tuple[Seed, ...], Field(min_length=1)] = (0,)
    # For the tasks that are Gymnasium's: how to read them, their demonstrations, and what to table.
    environment: EnvironmentConfig = EnvironmentConfig()
    demonstrations_from: str = ""
    score: Literal["success", "best_reward"] = "success"
    shard: str = "0/1"
    dry_run: bool = False

    def cell_tasks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(task for name in self.tasks for task in _SUITES.get(name, [name])))

    def task_names(self) -> tuple[str, ...]:
        tasks = (task for name in self.cell_tasks() for task in JOINT_TASKS.get(name, [name]))
        return tuple(task for task in dict.fromkeys(tasks) if not is_gymnasium(task))

    def _check_gymnasium(self) -> None:
        _check_environment(self.environment, self.tasks)
        if not any(map(is_gymnasium, self.tasks)):
            if self.demonstrations_from or self.score != "success":
                raise UserError("demonstrations_from and score are for Gymnasium. Set tasks to an id.")
        elif not self.demonstrations_from:
            raise UserError("A Gymnasium task has no expert here. Set demonstrations_from to its dataset.")
        elif len(self.cameras) > 1 or self.evaluate_every:
            raise UserError(
                "A Gymnasium task has one camera and is scored once. Set cameras=left and evaluate_every=0."
            )

    def shard_numbers(self) -> tuple[int, int]:
        match = re.fullmatch(r"(\d+)/(\d+)", self.shard)
        if not match or int(match[1]) >= int(match[2]):
            raise UserError(f"--shard is {self.shard!r}. Give I/N, where I counts from 0 and is less than N.")
        return int(match[1]), int(match[2])

    def __post_init__(self) -> None:
        for name in self.tasks:
            if not is_gymnasium(name):
                check_choice("task", name, [*TASKS, *_SUITES, *JOINT_TASKS])
        super().__post_init__()
        self._check_gymnasium()
        self.shard_numbers()
        for axis in self.AXES:
            if len(set(values := getattr(self, axis))) < len(values):
                raise UserError(f"{axis} has a value twice. Give each once.")
        if "video" in self.instructions and min(self.counts) + self.videos.count < 2:
            raise UserError("counts has 1, but a video policy needs two: one instructs the other.")
        replaced = {
            "seed": ("seeds", self.seed != 0),
            "model.method": ("methods", self.model.method != ModelConfig().method),
            "demonstrations.camera": ("cameras", self.demonstrations.camera != DemonstrationConfig().camera),
            "demonstrations.count": ("counts", self.demonstrations.count != DemonstrationConfig().count),
        }
        for key, (axis, changed) in replaced.items():
            if changed:
                raise UserError(f"A sweep does not read {key}. Set {axis}.")
