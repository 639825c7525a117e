"""The frozen, validated settings of each part. The defaults are the default recipe."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, cast, dataclass_transform

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ec2_jax.errors import UserError, check_choice

Fraction = Annotated[float, pydantic.Field(ge=0, le=1)]
Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]
# The upper limits on sizes keep a stored model's settings from claiming unbounded memory.
Length = Annotated[int, pydantic.Field(ge=1, le=256)]
ImageSize = Annotated[int, pydantic.Field(ge=32, le=1024)]
Names = Annotated[tuple[str, ...], pydantic.Field(min_length=1)]
# The settings of a class that a config names, each as `name=value`.
Options = tuple[Annotated[str, pydantic.Field(pattern=r"^\w+=")], ...]
Modality = Literal["text", "video"]
Rule = Literal["any", "last", "held"]  # Solved at any step, at the last, or at more than five.
EngineName = Literal["mujoco", "mjx", "warp"]

# Layers, heads and width, from the paper's section 4.4.
SIZES = {"micro": (4, 4, 128), "mini": (6, 6, 192), "base": (8, 16, 512), "nano": (1, 2, 32)}


@dataclass_transform(frozen_default=True)
def settings[T](cls: type[T]) -> type[T]:
    options = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    return cast(type[T], pydantic.dataclasses.dataclass(cls, frozen=True, config=options))


def from_dict[T](cls: type[T], values: Mapping[str, Any]) -> T:
    """Builds settings from nested plain values, naming each field that is wrong."""
    try:
        return pydantic.TypeAdapter(cls).validate_python(values)
    except pydantic.ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
            + ("" if isinstance(fault["input"], Mapping) else f" (got {fault['input']!r})")
            for fault in error.errors()
        ]
        raise UserError("Bad setting. " + "; ".join(faults)) from None


def to_dict(config: Any) -> dict[str, Any]:
    return dataclasses.asdict(config)


def recast[T](config: Any, cls: type[T], **changes: Any) -> T:
    """Settings of another class, with the values that the two have in common."""
    common = {field.name for field in dataclasses.fields(cls)} & vars(config).keys()  # type: ignore[arg-type]
    return cls(**{name: getattr(config, name) for name in common} | changes)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        nested = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return flat


def named_values(options: Sequence[str]) -> dict[str, str]:
    return dict(option.split("=", 1) for option in options)


@settings
class CorpusConfig:
    """The embedded corpus, recorded by MetaWorld's scripted experts."""

    tasks: tuple[str, ...] = ()  # Empty: the 45 that are not test tasks.
    clips_per_task: PositiveInt = 32
    cameras: Names = ("left",)  # Each clip is seen from one of them, in turn.
    image_size: ImageSize = 128
    stride: PositiveInt = 8  # MetaWorld's steps between frames. Kitchen clips get the nearest rate.


@settings
class ReaderConfig:
    """How a user's dataset is read."""

    # Keys of the dataset. Empty: its layout's usual ones. `all` and `none` also work.
    cameras: tuple[str, ...] = ()  # The first is the main one.
    instruction: tuple[str, ...] = ()
    action: tuple[str, ...] = ()  # Several are laid side by side, and `key[0:2]` is a slice of one.
    state: tuple[str, ...] = ()

    sentence: str = ""  # For the episodes that have none.
    split: str = ""
    exclude: tuple[NonNegativeInt, ...] = ()  # Episodes, by the numbers that errors give.
    fps: NonNegativeFloat = 0.0  # Set, it replaces the source's own.
    rotate: Annotated[int, pydantic.Field(multiple_of=90)] = 0  # Degrees clockwise.
    flip: bool = False  # Top to bottom, after rotating.
    keep_idle: bool = False  # LOReL's episodes labelled as doing nothing.


@settings
class BackboneConfig:
    """The frozen network from frames to features."""

    # Or resnet50, dinov2-small, a ResNet's file, `random` for offline tests, or a user's `module:Class`.
    weights: str = "resnet18"
    options: Options = ()
    image_size: ImageSize = 128
    crop: Annotated[float, pydantic.Field(gt=0, le=1)] = 1.0  # The central share of each side.
    square: bool = False  # First cuts the longer side down to the shorter, as R3M does.
    stages: Annotated[int, pydantic.Field(ge=1, le=4)] = 2  # Of a ResNet.
    # Features are pooled around this many points a side.
    grid: Annotated[int, pydantic.Field(ge=1, le=16)] = 3

    @property
    def source_size(self) -> int:
        """The side that a frame needs before its crop."""
        return round(self.image_size / self.crop)

    @property
    def plugins(self) -> dict[str, str]:
        is_class = self.weights == "dinov2-small" or re.fullmatch(r"[\w.]+:\w+", self.weights)
        return {"backbone": self.weights if is_class else "resnet18"}  # Its class reads any ResNet.


@settings
class ModelConfig:
    """The networks and the pre-training objectives."""

    method: str = "ec2"  # These three also take the import path of a user's own class.
    speaker: str = "gpt"
    listener: str = "gru"
    options: Options = ()  # The method's own.
    size: Literal["nano", "micro", "mini", "base"] = "micro"
    tokenizer: Literal["gpt2", "bytes"] = "gpt2"
    latent_dim: Annotated[int, pydantic.Field(ge=1, le=4096)] = 64

    vocab_size: Annotated[int, pydantic.Field(ge=2, le=2**16)] = 1024
    message_length: Length = 10
    clip_frames: Annotated[int, pydantic.Field(ge=2, le=256)] = 8  # What the speaker sees of a clip.
    clip_noise: NonNegativeFloat = 0.07  # Added to whitened clips while the game trains.
    related_clips: PositiveInt = 4  # A batch takes this many from each task: the hard distractors.
    temperature: PositiveFloat = 3.0
    final_temperature: PositiveFloat = 1.0
    straight_through_from: Fraction = 0.7  # Share of training with soft samples; 1 is all.

    prompt_from: Literal["sample", "logits"] = "sample"
    frame_rate: PositiveFloat = 10.0  # Frames a second in completion and in policy history.
    visible_frames: Length = 2
    cropped_frames: Length = 4
    # Hides visible frames in training. A scene all but names its task, so the prompt would go unread.
    frame_dropout: Fraction = 0.5
    completion_weight: NonNegativeFloat = 3.0
    alignment_weight: NonNegativeFloat = 0.0  # Makes a clip's message and its sentence prompt alike.

    @property
    def width(self) -> int:
        return SIZES[self.size][2]

    @property
    def plugins(self) -> dict[str, str]:
        return {"method": self.method, "speaker": self.speaker, "listener": self.listener}


@settings
class TrainingConfig:
    """One run of the training loop."""

    steps: PositiveInt = 2000
    batch_size: Annotated[int, pydantic.Field(ge=2)] = 64
    learning_rate: PositiveFloat = 1.5e-3
    schedule: Literal["cosine", "constant"] = "cosine"  # Cosine warms up over 5% of the steps.
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: NonNegativeFloat = 1.0  # 0 turns clipping off.
    log_every: PositiveInt = 25  # Also the number of steps in one dispatch.
    checkpoint_every: PositiveInt = 500
    # Of the matmuls' operands. `auto` is bfloat16 on accelerators and on CPUs that have it.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    shard_parameters: bool = False  # Splits them and the optimiser's state between the devices.


@settings
class PolicyConfig:
    """The head on the frozen model."""

    head: str = "regression"  # Or `flow`, `motion`, or a user's `module:Class`.
    options: Options = ()
    hidden: tuple[PositiveInt, ...] = (128, 128)
    # Actions per look. 0 is 8, or those of 0.4 s if they are fewer.
    chunk: Annotated[int, pydantic.Field(ge=0, le=1024)] = 0
    loss: Literal["l1", "huber", "likelihood"] = "l1"  # The regression head's.
    batch_norm: bool = False  # Otherwise the demonstrations' statistics normalise every batch.
    # The weight of each of the head's inputs; 0 leaves it out.
    frame_scale: NonNegativeFloat = 0.1
    proprio_scale: NonNegativeFloat = 8.0
    gpt_scale: NonNegativeFloat = 0.3
    prompt_scale: NonNegativeFloat = 2.0
    layout_scale: NonNegativeFloat = 3.0
    components: NonNegativeInt = 32  # Of the frame, gpt and prompt inputs, the leading ones; 0 keeps all.
    # Of those inputs' mean variance. Or a feature of the still background would magnify a change of camera.
    variance_floor: NonNegativeFloat = 2.0
    most_choices: NonNegativeInt = 32  # With 2 to this many tasks, the prompt is read as a choice of one.
    track: bool = True  # Reads the layout at every look. Otherwise only an episode's first frame gives it.
    keypoints: Annotated[int, pydantic.Field(ge=0, le=256)] = 0  # Learnt in each camera's grid of features.
    task_keypoints: bool = False  # The instruction chooses what they look for.
    relative: bool = False  # An action that is a target for the state is predicted as a step from it.
    film: bool = False  # The prompt scales and shifts the hidden layers, instead of joining the input.
    unwrap_angles: bool = True  # States and actions that wrap at ±180°, ±π, 360° or 2π.
    bound_state: bool = True  # Holds still joints at their usual value, and the others near their range.
    # A pre-trained sentence encoder maps each new sentence to a taught one, or refuses it.
    match_sentences: bool = True

    # While fitting.
    # With this many demonstrations a task, a larger flow head with keypoints is the default. 0 is never.
    ample_from: NonNegativeInt = 100
    steps_factor: PositiveInt = 1  # Multiplies `fitting.steps`.
    rest: Fraction = 0.2  # Each demonstration is lengthened by this share, in which the robot stands still.
    skip_waits: bool = True  # Leaves out the steps in which the robot rests at its start.
    blend: NonNegativeFloat = 0.5  # Adds about this share of the difference between two demonstrations.
    drift: NonNegativeFloat = 1.0  # Displaces the robot by about this many steps' motion, to be undone.
    # The same for a robot that lags, in the state's deviations. It teaches a head to trust the true state
    # over labels that were read from videos.
    slip: NonNegativeFloat = 0.0
    keypoint_noise: NonNegativeFloat = 0.0  # A frame is 4 wide.
    view_noise: NonNegativeFloat = 1.0  # On the frame and gpt inputs, as a share of their size.
    prompt_noise: NonNegativeFloat = 0.0
    video_noise: NonNegativeFloat = 0.3  # Its mean size, added to whitened instruction videos.

    @property
    def plugins(self) -> dict[str, str]:
        return {"head": self.head}


_LABELLING = TrainingConfig(learning_rate=5e-3, log_every=50, checkpoint_every=10_000, precision="float32")


@settings
class VideoConfig:
    """Videos without actions. They are labelled, and then imitated with the demonstrations."""

    # `state` reads the robot's state in each frame, and the actions from the states. `direct` reads the
    # actions from the frames. `language` is `state` through an emergent language. `none` leaves them out.
    labeller: Literal["state", "direct", "language", "none"] = "state"
    # Where the head tracks objects, a task's videos are left out once it has this many demonstrations of
    # one routine. 0: never.
    enough_demonstrations: NonNegativeInt = 5
    # The language's listener picks the next frame among others, or predicts it.
    game: Literal["referential", "prediction", "none"] = "referential"
    grounding: Literal["discrete", "continuous"] = (
        "continuous"  # Actions from a message, or its unrounded form.
    )
    # Of the network that reads frames, and of the one that reads actions from states. From few
    # demonstrations they take fewer steps.
    reading: TrainingConfig = dataclasses.replace(_LABELLING, steps=10_000, batch_size=16, weight_decay=0.01)
    dynamics: TrainingConfig = dataclasses.replace(_LABELLING, steps=4000, batch_size=128, weight_decay=0.05)
    # For recorded tasks.
    count: NonNegativeInt = 0  # Of each task.
    alone_for: tuple[str, ...] = ()  # These tasks get no demonstration.
    none_for: tuple[str, ...] = ()  # These get no videos.


@settings
class ComparisonConfig:
    """The demo's policy for many tasks, fitted with videos and without. Each task has one demonstration."""

    # These get videos, and are scored. Empty: no comparison.
    tasks: tuple[str, ...] = ("button-press-topdown-wall", "coffee-button", "drawer-open", "window-open")
    # Their demonstrations show the labeller the rest of the workspace.
    other_tasks: tuple[str, ...] = (
        *("button-press", "button-press-topdown", "coffee-pull", "dial-turn", "door-open", "door-unlock"),
        *("drawer-close", "faucet-close", "faucet-open", "hammer", "hand-insert", "handle-press"),
        *("handle-press-side", "handle-pull-side", "lever-pull", "peg-unplug-side", "pick-place-wall"),
        *("plate-slide", "push", "reach", "reach-wall"),
    )
    videos: PositiveInt = 24  # Of each of `tasks`.
    # In place of `videos.reading.steps`, `videos.dynamics.steps` and `fitting.steps`.
    reading_steps: PositiveInt = 3500
    dynamics_steps: PositiveInt = 2000
    fitting_steps: PositiveInt = 2000


@settings
class ImitationConfig:
    """How a model is adapted and a head is trained."""

    seed: Seed = 0
    fitting: TrainingConfig = TrainingConfig(
        steps=3000,
        batch_size=128,
        learning_rate=2e-3,
        clip_norm=0,
        log_every=250,
        checkpoint_every=5000,
        precision="float32",
    )
    videos: VideoConfig = VideoConfig()
    # For a policy with several tasks, pre-training first goes on over its demonstrations.
    adapt: bool = True
    adaptation: TrainingConfig = TrainingConfig(steps=250, batch_size=32, learning_rate=1e-3)


@settings
class DriverConfig:
    """L-CIL's networks, and its baselines'."""

    word_size: PositiveInt = 32
    context_size: PositiveInt = 32
    hidden: tuple[PositiveInt, ...] = (128, 128)
    reconstruction_weight: NonNegativeFloat = 0.1
    freeze_encoder: bool = False  # From the point of its best reconstruction loss.
    states_per_sentence: PositiveInt = 16  # In a batch. A sentence costs far more than a state.
    position_waves: NonNegativeInt = 5  # Octaves of sines of the car's position, as further inputs.
    attend: bool = True  # The state picks among the encoder's states. Otherwise it gets the last.


@settings
class LcilConfig:
    """L-CIL's experiments."""

    seed: Seed = 0  # The first of the `repeats`.
    repeats: Annotated[int, pydantic.Field(ge=2)] = 5
    trajectories: Annotated[int, pydantic.Field(ge=9)] = 80  # To train on, in each experiment.
    test_trajectories: Annotated[int, pydantic.Field(ge=18)] = 20
    episodes: PositiveInt = 180  # Driven in closed loop, per experiment, method and repeat.
    epochs: NonNegativeInt = 0  # Set, it replaces `driving.steps`.
    driver: DriverConfig = DriverConfig()
    driving: TrainingConfig = TrainingConfig(
        steps=2000,
        batch_size=32,
        learning_rate=5e-3,
        weight_decay=0.05,
        log_every=100,
        checkpoint_every=10_000,
        precision="float32",
    )
    words: TrainingConfig = TrainingConfig(
        steps=500, batch_size=64, learning_rate=2e-2, log_every=100, precision="float32"
    )
    say: str = ""


@settings
class DemonstrationConfig:
    """The demonstrations recorded for a policy."""

    count: PositiveInt = 10  # Per task.
    camera: str = "left"
    image_size: ImageSize = 128
    starts_from: str = ""  # A task whose range of starts replaces each task's own.


SCENE_PERTURBATIONS = ("object", "camera", "light", "distractor")
PERTURBATIONS = (*SCENE_PERTURBATIONS, "noise", "jpeg", "frozen")


def perturbations(joined: str) -> list[str]:
    """The names in one such as `object+frozen`."""
    return joined.split("+") if joined else []


@settings
class EvaluationConfig:
    """The protocol of online evaluation."""

    episodes: PositiveInt = 20
    protocol: Literal["own", "r3m"] = "own"  # Whose horizon, rule and success test to use.
    horizon: NonNegativeInt = 0  # Set, these two replace the protocol's.
    rule: Literal[Rule, ""] = ""
    engine: EngineName = "mujoco"
    batch_size: PositiveInt = 256  # Episodes in flight. It changes no outcome.
    perturbation: str = ""  # One of PERTURBATIONS, or several joined by +.

    def __post_init__(self) -> None:
        for name in perturbations(self.perturbation):
            check_choice("perturbation", name, PERTURBATIONS)


@settings
class ScoringConfig:
    seed: Seed = 0
    workers: NonNegativeInt = 0  # Simulation processes; 0 is one per core.
    evaluation: EvaluationConfig = EvaluationConfig()


@settings
class EnvironmentConfig:
    """How a Gymnasium environment is made and read."""

    options: Options = ()  # Arguments of `gymnasium.make`, or of the factory.
    # Keys of the observation. Empty: the only one that fits.
    image: str = ""  # `render` takes the frames of `env.render()`.
    state: tuple[str, ...] = ()  # Several are laid side by side, and `key[0:2]` is a slice of one.
