"""The batched policy: `init` once per episode, then `look` once per chunk of actions."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from ec2_jax.config import Modality, ModelConfig, PolicyConfig, settings
from ec2_jax.data.batches import frame_stride
from ec2_jax.data.video import Video, shrink, spanning_frames
from ec2_jax.errors import UnknownInstructionError, UserError
from ec2_jax.heads.imitation import Imitation, Inputs
from ec2_jax.models.tracking import Sightings
from ec2_jax.policy.angles import nearest_to
from ec2_jax.policy.arrays import numpy_for
from ec2_jax.policy.landmarks import layout_reader, no_layouts
from ec2_jax.policy.matching import Matcher
from ec2_jax.policy.model import Encoded, Instruction, Model, call
from ec2_jax.policy.sight import Eye, Sight
from ec2_jax.policy.signals import bounded, commands
from ec2_jax.policy.tracker import follow
from ec2_jax.runtime.blocks import block_size, in_blocks
from ec2_jax.runtime.parallel import cores

Shape = tuple[int, int, int]

_NEXT_LOOK = np.array([0, 0, 1], np.uint32)
_BESIDE = ThreadPoolExecutor(cores())  # For further cameras and the layout: one frame cannot fill a CPU.
_MOST_LOOKS = 10_000  # Of an episode's history, which is allocated whole.


@settings
class Card:
    """What a policy was fitted on, and so what it expects."""

    modality: Modality
    fps: PositiveFloat | None  # Actions a second; None if the demonstrations did not say.
    image_shape: Shape
    proprio_size: NonNegativeInt
    action_size: PositiveInt
    camera: str
    demonstrations: int
    simulator: dict[str, str]  # Empty for a real robot.
    head: PolicyConfig
    other_cameras: dict[str, Shape] = dataclasses.field(default_factory=dict)
    shrunk_to: int = 0  # The shorter side to which `prepare` scaled the demonstrations' frames, if it did.
    state_names: tuple[str, ...] = ()  # Empty if the demonstrations only numbered their columns.
    action_names: tuple[str, ...] = ()
    hub_datasets: tuple[str, ...] = ()  # Never a local path, since a card gets published.

    @property
    def cameras(self) -> dict[str, Shape]:
        """Each one's frame shape, the main one first."""
        return {self.camera: self.image_shape, **self.other_cameras}

    @property
    def chunk(self) -> int:
        return self.head.chunk


class State(NamedTuple):
    instruction: Encoded
    latents: Float[np.ndarray, "batch look latent"]  # The latest looks, oldest first.
    seen: Bool[np.ndarray, "batch look"]
    layout: Float[np.ndarray, "batch layout"]  # At the last look.
    proprio: Float[np.ndarray, "batch proprio"]  # At the last look, unwrapped.
    draws: Int[np.ndarray, "batch 3"]  # The seed, the episode and the look: a head's randomness.


class Understood(NamedTuple):
    instruction: Instruction  # What the GPT is given.
    task: str | None  # None for a video, and for a sentence that was not matched.


def seeded(state: State, seed: int, episodes: Sequence[int]) -> State:
    return state._replace(draws=np.array([(seed, episode, 0) for episode in episodes], np.uint32))


def history_lags(config: ModelConfig, fps: float | None, chunk: int) -> Int[np.ndarray, "visible"]:
    """How many looks ago each history frame was seen, oldest first: the nearest to the model's stride."""
    stride = max(1, round(frame_stride(fps, config) / chunk))
    if stride * config.visible_frames > _MOST_LOOKS:
        raise UserError(
            f"At {fps:g} actions a second and a model.frame_rate of {config.frame_rate:g}, the policy's "
            f"history would hold more than {_MOST_LOOKS:,} frames. Check both rates."
        )
    return stride * np.arange(config.visible_frames)[::-1]


def remember(state: State, latent: Float[np.ndarray, "batch latent"]) -> State:
    """Counts a look, and adds its frame to the history."""
    xp = numpy_for(latent)
    latents = xp.concatenate([state.latents[:, 1:], latent[:, None]], axis=1)
    seen = xp.concatenate([state.seen[:, 1:], xp.ones((len(latent), 1), bool)], axis=1)
    return state._replace(latents=latents, seen=seen, draws=state.draws + _NEXT_LOOK)


def history(
    state: State, lags: Int[np.ndarray, "visible"]
) -> tuple[Float[np.ndarray, "batch visible latent"], Bool[np.ndarray, "batch visible"]]:
    """The frames that the GPT is shown, and which of them have been seen."""
    return state.latents[:, -1 - lags], state.seen[:, -1 - lags]


def head_inputs(
    head: PolicyConfig,
    variables: Mapping[str, Any],
    state: State,
    sights: Sequence[Sight],
    gpt: Float[np.ndarray, "batch dim"],
    proprio: Float[np.ndarray, "batch proprio"],
) -> tuple[State, Inputs]:
    """From each camera's sight, and a state that has this look's layout."""
    xp, shown = numpy_for(proprio), proprio
    if signals := variables.get("signals"):  # Formats 1 to 3 have none.
        proprio = nearest_to(state.proprio, proprio, signals["state"])
        shown = bounded(proprio, signals) if head.bound_state else proprio
    features, _, grids = zip(*sights, strict=True)
    grid = xp.stack(grids, axis=1) if head.keypoints else None
    inputs = Inputs(xp.hstack(features), gpt, state.instruction.alone, shown, state.layout, grid)
    return state._replace(proprio=proprio), inputs


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BatchedPolicy:
    model: Model
    card: Card
    variables: dict[str, Any]
    # Each task's own instructions, which `evaluate` falls back on.
    instructions: dict[str, list[Instruction]]
    matcher: Matcher | None = None  # Without one, the GPT gets every sentence as it comes.

    def __post_init__(self) -> None:
        _ = self.lags  # A card that asks for too long a history is refused at once.

    def instruction(self, text: str | None, video: Video | None, strict: bool = True) -> Instruction:
        return self.understand(text, video, strict).instruction

    def understand(self, text: str | None, video: Video | None, strict: bool = True) -> Understood:
        """Unless it is `strict`, a sentence that matches no task goes to the GPT as it is."""
        instruction = self._checked(text, video)
        if not isinstance(instruction, str):
            return Understood(instruction, None)
        if self.matcher:
            try:
                task, sentence = self.matcher.match(instruction)
                return Understood(sentence, task)
            except UnknownInstructionError:
                if strict:
                    raise
        tasks = {
            each: task for task, own in self.instructions.items() for each in own if isinstance(each, str)
        }
        return Understood(instruction, tasks.get(instruction))

    def _checked(self, text: str | None, video: Video | None) -> Instruction:
        if (text is None) == (video is None):
            raise UserError("Give the policy either text or video.")
        given: Modality = "text" if video is None else "video"
        if given != self.card.modality and not self.model.aligns_instructions:
            raise UserError(
                f"This policy was fitted on {self.card.modality} instructions and has never seen {given}. "
                f"Pass {self.card.modality}, or fit another with --config.instruction={given}."
            )
        if video is not None:
            return self.model.watch(
                list(map(self._as_stored, spanning_frames(video, self.model.config.clip_frames)))
            )
        self.model.tokenizer.encode(text)  # type: ignore[arg-type]  # Refuses what is no sentence.
        return str(text)

    def instruction_shapes(self) -> list[Instruction]:
        """One instruction for each program that `instruction`'s results can need."""
        shapes = self.model.instruction_shapes()
        kinds = shapes if self.model.aligns_instructions else [self.card.modality]
        return [each for kind in kinds for each in shapes[kind]]

    def warm(self, state: State) -> None:
        """Compiles the looks of a batch of one, by taking one and throwing it away."""
        shapes = tuple(np.shape(leaf) for leaf in jax.tree.leaves(state.instruction))
        if shapes not in self._warm_shapes:
            image, *others = (np.zeros((1, *shape), np.uint8) for shape in self.card.cameras.values())
            self.look(state, image, state.proprio, 1, others)
            self._warm_shapes.add(shapes)

    def init(self, instructions: Sequence[Instruction]) -> State:
        looks = (len(instructions), self.lags[0] + 1)
        latents = np.zeros((*looks, self.model.config.latent_dim), np.float32)
        unseen, layout = np.zeros(looks, bool), no_layouts(len(instructions))
        proprio = np.zeros((len(instructions), self.card.proprio_size), np.float32)
        if signals := self.variables.get("signals"):
            proprio += signals["state"]["centre"]
        draws = np.zeros((len(instructions), 3), np.uint32)
        return State(self.model.encode_instructions(instructions), latents, unseen, layout, proprio, draws)

    def look(
        self,
        state: State,
        images: UInt8[np.ndarray, "batch height width 3"],
        proprio: Float[np.ndarray, "batch proprio"],
        block: int = 0,
        others: Sequence[np.ndarray] = (),
    ) -> tuple[State, Float[np.ndarray, "batch chunk action"]]:
        """`others` are the batches of images from the card's other cameras."""
        block = block or block_size()
        state, inputs = self.perceive(state, images, proprio, block, others)
        head = Imitation(self.card.head, self.card.action_size)
        actions = in_blocks(
            functools.partial(call, head, "act", self._device_variables), block, inputs, state.draws
        )
        signals = self.variables.get("signals")
        return state, commands(actions, signals) if signals else actions

    def perceive(
        self,
        state: State,
        images: np.ndarray,
        proprio: np.ndarray,
        block: int,
        others: Sequence[np.ndarray] = (),
    ) -> tuple[State, Inputs]:
        main_eye, other_eye = self.eyes
        beside = _BESIDE.map(lambda frames: other_eye(list(map(self._as_stored, frames)), block), others)
        stored = list(map(self._as_stored, images))
        reading = None if state.seen.any() else _BESIDE.submit(self._read_layouts, stored)
        frame, sightings, _ = sight = main_eye(stored, block)
        state = remember(state, self.model.latents(frame))
        gpt = self.model.features(state.instruction.state, *history(state, self.lags), block)
        layout = reading.result() if reading else state.layout
        if sightings:
            befores = [None] * len(frame) if reading else state.layout
            rows = map(Sightings, *sightings)
            layout = np.array(list(map(functools.partial(follow, self.variables["tracker"]), rows, befores)))
        state, proprio = state._replace(layout=layout), np.asarray(proprio, np.float32)
        return head_inputs(self.card.head, self.variables, state, [sight, *beside], gpt, proprio)

    def first_layouts(self, images: np.ndarray) -> Float[np.ndarray, "batch layout"]:
        """A policy with landmarks in place of a tracker keeps these through its episodes."""
        return self._read_layouts(list(map(self._as_stored, images)))

    def _as_stored(self, frame: np.ndarray) -> np.ndarray:
        """The very pixels that the demonstrations would have had."""
        return shrink(frame, self.card.shrunk_to) if self.card.shrunk_to else frame

    @functools.cached_property
    def eyes(self) -> tuple[Eye, Eye]:
        """The main camera's, and the others'."""
        backbone, channels = self.model.backbone, self.variables.get("channels")
        return Eye(backbone, self.variables.get("tracker"), channels), Eye(backbone, None, channels)

    @functools.cached_property
    def _read_layouts(self) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
        return layout_reader(self.variables.get("landmarks"), self.model.backbone)

    @functools.cached_property
    def _warm_shapes(self) -> set[Any]:
        return set()

    @functools.cached_property
    def lags(self) -> np.ndarray:
        return history_lags(self.model.config, self.card.fps, self.card.head.chunk)

    @functools.cached_property
    def _device_variables(self) -> dict[str, Any]:
        return jax.device_put({name: self.variables[name] for name in ("params", "constants")})
