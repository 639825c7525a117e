"""What `--help` says about each command's settings. The defaults are read from its config."""

import textwrap
from collections.abc import Mapping
from typing import Any, NamedTuple

_WIDTH, _COLUMN = 100, 34

MEANINGS = {
    "seed": "Seeds the weights, the batches and the simulated episodes.",
    "workers": "Simulator processes. 0 is one per core.",
    "image_size": "Larger frames of --source are scaled down to this many pixels on their shorter side.",
    "reader.cameras": "Cameras to read, the main one first. Unset: one scene camera and any wrist cameras.",
    "reader.action": "Keys or slices that hold the action, or none. Unset: the format's usual ones.",
    "reader.state": "Keys or slices that hold the robot's state, such as 'state[0:2]', or none.",
    "reader.sentence": "The instruction of episodes that have none.",
    "reader.fps": "The frame rate, which becomes a policy's control rate. 0 takes the source's.",
    "reader.exclude": "The numbers of episodes to leave out.",
    "reader.rotate": "Degrees to rotate every frame clockwise, in steps of 90.",
    "record": "Without --source, what to record: corpus (videos to pre-train on) or demonstrations.",
    "lerobot": "Also write the recorded demonstrations to WORKDIR/lerobot, as a LeRobot dataset.",
    "corpus.clips_per_task": "Without a dataset of yours, the videos to record of each simulated task.",
    "corpus.cameras": "The cameras that record those videos: left, right or top.",
    "data_weights": "Each --data's share of the batches. Unset: its share of the videos.",
    "backbone.weights": "The frozen image encoder: resnet18, resnet50, dinov2-small, a file or module:Class.",
    "backbone.image_size": "The side of the image encoder's input, in pixels.",
    "model.method": "What to pre-train: ec2, a baseline such as r3m or bcz, or your own module:Class.",
    "model.size": "The GPT's size: nano, micro, mini or base.",
    "model.vocab_size": "How many tokens the emergent language has.",
    "model.message_length": "How many tokens a message has.",
    "training.steps": "Pre-training steps.",
    "training.batch_size": "Videos per step, over all devices. It must be a multiple of their count.",
    "training.learning_rate": "The peak learning rate of pre-training.",
    "instruction": "How the policy will be told its task: text or video.",
    "demonstrations.count": "Demonstrations per task. From a dataset, the first ones are taken.",
    "demonstrations.camera": "The camera that records simulated demonstrations: left, right or top.",
    "videos.count": "Simulated videos without actions to record of each task. It does not limit --data.",
    "videos.enough_demonstrations": "A task with this many may leave its videos out. 0: never.",
    "videos.labeller": "How videos get their actions: state, direct, language, or none to leave them out.",
    "comparison.tasks": "The tasks that are scored with videos and without. Leave it empty to skip that.",
    "comparison.videos": "Videos without actions to record of each of those tasks.",
    "policy.head": "regression, flow, motion or your own module:Class. Many demonstrations choose flow.",
    "policy.chunk": "Actions predicted per inference. 0 chooses by the control rate.",
    "policy.track": "Track objects at every inference. If false, they are located in the first frame only.",
    "fitting.steps": "Training steps of the policy's head.",
    "fitting.batch_size": "Examples per step of the head's training.",
    "fitting.learning_rate": "The peak learning rate of the head's training.",
    "adapt": "Before training a multi-task policy, continue pre-training on its demonstrations.",
    "text": "The sentence to instruct the policy with. Unset: the one stored for the task.",
    "video": "A video file to instruct the policy with.",
    "strict": "Refuse a sentence that matches none of the policy's tasks.",
    "camera": "The simulator's camera: left, right or top. Unset: the one the policy was trained on.",
    "evaluation.episodes": "Episodes to score per task.",
    "evaluation.horizon": "The most steps in an episode. 0 takes the task's own limit.",
    "evaluation.protocol": "Whose horizon and success rule to use: own (the task's) or r3m.",
    "evaluation.perturbation": "object, camera, light, distractor, noise, jpeg or frozen. Join with +.",
    "evaluation.engine": "mujoco (the reference), mjx (physics on the device) or warp (whole rollouts).",
    "environment.options": "Arguments for a Gymnasium environment, as name=value.",
    "environment.image": "The key of a Gymnasium observation's image. Unset: the only one that fits.",
    "environment.state": "The keys of its robot state, or none. Unset: the only one that fits.",
    "methods": "The pre-training methods to compare. METHOD@PRESET varies one, as in ec2@mini.",
    "counts": "The numbers of demonstrations per task to compare.",
    "instructions": "The instruction modalities to compare: text, video or both.",
    "cameras": "The cameras to train and score policies from: left, right or top.",
    "seeds": "Each seed has its own pre-training, demonstrations and evaluation episodes.",
    "repeats": "How many seeds to run, counting up from seed.",
    "trajectories": "Demonstrations to train on in each experiment.",
    "episodes": "Episodes to drive per experiment, method and seed.",
    "driving.steps": "Training steps of each driving policy.",
    "driver.reconstruction_weight": "The weight of the loss that reconstructs the sentence.",
}


class Usage(NamedTuple):
    example: str
    main_settings: str  # Separated by spaces.
    own_meanings: Mapping[str, str] = {}  # Where a setting means something else in this command.

    def meanings(self) -> dict[str, str]:
        return {key: self.own_meanings.get(key) or MEANINGS[key] for key in self.main_settings.split()}


_TRAINING = "training.steps training.batch_size training.learning_rate"
USAGES = {
    "demo": Usage(
        "--config.tasks=hammer --config.demonstrations.count=25",
        "tasks demonstrations.count demonstrations.camera corpus.clips_per_task model.method model.size "
        "training.steps fitting.steps comparison.tasks comparison.videos evaluation.episodes seed workers",
        {"tasks": "Simulated tasks. Each gets one policy instructed by text and one by video."},
    ),
    "prepare": Usage(
        "--source my-dataset --config.reader.cameras=front,wrist --workdir runs/mine",
        "reader.cameras reader.action reader.state reader.sentence reader.fps reader.exclude reader.rotate "
        "image_size record corpus.clips_per_task tasks demonstrations.count lerobot",
        {"tasks": "The simulated tasks whose demonstrations to record."},
    ),
    "ec_game": Usage(
        "--data runs/mine/dataset --config.model.message_length=6",
        f"model.vocab_size model.message_length model.size {_TRAINING} corpus.clips_per_task seed",
    ),
    "pretrain": Usage(
        "--data runs/mine/dataset --workdir runs/model",
        f"model.method model.size backbone.weights backbone.image_size {_TRAINING} data_weights "
        "corpus.clips_per_task corpus.cameras seed",
    ),
    "few_shot": Usage(
        "--model runs/demo/model --config.tasks=hammer --workdir runs/hammer",
        "tasks instruction demonstrations.count demonstrations.camera videos.count videos.labeller "
        "videos.enough_demonstrations "
        "policy.head policy.chunk policy.track fitting.steps fitting.batch_size fitting.learning_rate "
        "adapt seed",
        {"tasks": "The tasks that the one policy learns. Unset: all those of --data, or else drawer-open."},
    ),
    "evaluate": Usage(
        "--policy runs/hammer/policy --config.evaluation.perturbation=object",
        "tasks text video strict camera evaluation.episodes evaluation.horizon evaluation.protocol "
        "evaluation.perturbation evaluation.engine environment.options environment.image environment.state "
        "seed workers",
        {
            "tasks": "Built-in tasks, Gymnasium ids or module:factory. Unset: the policy's own tasks.",
            "seed": "Chooses the episodes' initial states.",
        },
    ),
    "analyze": Usage(
        "--model runs/demo/model --config analyze:demo",
        "training.steps corpus.clips_per_task corpus.cameras seed",
        {
            "training.steps": "Training steps of the control, a speaker that sees only the first frame.",
            "seed": "Give the seed and preset, or the --data, that the model was pre-trained with.",
        },
    ),
    "sweep": Usage(
        "--config.methods=ec2,r3m --config.counts=10,25 --dry-run",
        "methods tasks counts instructions cameras seeds training.steps fitting.steps evaluation.episodes "
        "evaluation.perturbation videos.count workers",
        {"tasks": "Task names, metaworld, kitchen, kitchen-together, faucet-together, mt50, Gymnasium ids."},
    ),
    "lcil": Usage(
        "--config lcil:paper --workdir runs/lcil-paper",
        "repeats trajectories episodes driving.steps driver.reconstruction_weight seed",
        {"seed": "The first seed."},
    ),
}


def describe(command: str, defaults: Mapping[str, Any]) -> str:
    """The end of a command's `--help`. `defaults` holds each of its settings under its dotted name."""
    usage = USAGES[command]
    meanings = usage.meanings()
    lines = ["main settings (change one with --config.KEY=VALUE, and write lists with commas):"]
    for key, meaning in meanings.items():
        text = f"{meaning} [default:\N{NO-BREAK SPACE}{_as_typed(defaults[key]) or 'unset'}]"
        lines.append(_wrap(text, f"  {key} ".ljust(_COLUMN), " " * _COLUMN))
    others = " ".join(f"{key}={_as_typed(value)}" for key, value in defaults.items() if key not in meanings)
    lines += ["", "other settings and their defaults (ec2_jax/config.py explains them):"]
    lines += [_wrap(others, "  ", "  "), "", "example:", f"  ec2-jax {command} {usage.example}"]
    return "\n".join(lines).replace("\N{NO-BREAK SPACE}", " ") + "\n"


def _as_typed(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_as_typed, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _wrap(text: str, first: str, rest: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )
