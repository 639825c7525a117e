"""Presets: named sets of values on top of the defaults. No code branches on their names."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from ec2_jax import commands, mt50, plugins
from ec2_jax.config import LcilConfig, ModelConfig, PolicyConfig, flatten, from_dict, to_dict
from ec2_jax.envs.cameras import CAMERAS
from ec2_jax.envs.tasks import CORPUS_TASKS
from ec2_jax.errors import UserError, check_choice, check_setting
from ec2_jax.imitation.recipes import FOR_SEVERAL_TASKS, FOR_VIDEOS
from ec2_jax.storage.migrations import ANY_SENTENCE, FIRST_FRAME

Values = Mapping[str, Any]

# Seconds, and no download.
_SMOKE = {
    "tasks": ("drawer-open",),
    "corpus.tasks": ("coffee-button", "door-close", "handle-press", "window-open"),
    "corpus.clips_per_task": 8,
    "corpus.image_size": 32,
    "backbone.weights": "random",
    "backbone.image_size": 32,
    "model.size": "nano",
    "model.tokenizer": "bytes",
    "model.latent_dim": 16,
    "model.vocab_size": 32,
    "model.message_length": 4,
    "training.steps": 200,
    "training.batch_size": 16,
    "training.learning_rate": 3e-3,
    "training.checkpoint_every": 100,
    "demonstrations.count": 2,
    "demonstrations.image_size": 32,
    "policy.hidden": (64, 64),
    "policy.match_sentences": False,
    "adapt": False,
    "adaptation.steps": 100,
    "adaptation.batch_size": 8,
    "adaptation.learning_rate": 5e-3,
    "videos.reading.steps": 100,
    "videos.reading.batch_size": 4,
    "videos.dynamics.steps": 100,
    "comparison.tasks": ("drawer-open",),
    "comparison.other_tasks": ("coffee-button",),
    "comparison.videos": 2,
    "comparison.reading_steps": 50,
    "comparison.dynamics_steps": 50,
    "comparison.fitting_steps": 50,
    "fitting.steps": 500,
    "fitting.batch_size": 32,
    "evaluation.episodes": 2,
    "evaluation.horizon": 120,
    "counts": (2,),
    "repeats": 2,
    "trajectories": 18,
    "episodes": 18,
    "driver.hidden": (32,),
    "driving.steps": 40,
    "driving.log_every": 20,
    "words.steps": 20,
}

_ALL_CAMERAS = {"corpus.cameras": CAMERAS, "cameras": CAMERAS}

_FIRST_FRAME = {f"policy.{name}": value for name, value in (FIRST_FRAME | ANY_SENTENCE).items()}

_PAPER_RECIPE = {
    **_FIRST_FRAME,
    "backbone.stages": 4,
    "backbone.grid": 1,
    "model.prompt_from": "logits",
    "model.temperature": 1.0,
    "model.final_temperature": 1.0,
    "model.related_clips": 1,
    "model.straight_through_from": 1.0,
    "model.clip_noise": 0.0,
    "model.frame_dropout": 0.0,
    "model.completion_weight": 1.0,
    "policy.hidden": (256, 256),
    "policy.chunk": 1,
    "policy.loss": "likelihood",
    "policy.batch_norm": True,
    "policy.frame_scale": 0.0,
    "policy.proprio_scale": 1.0,
    "policy.gpt_scale": 1.0,
    "policy.prompt_scale": 0.0,
    "policy.layout_scale": 0.0,
    "policy.components": 0,
    "policy.most_choices": 0,
    "policy.blend": 0.0,
    "policy.drift": 0.0,
    "policy.view_noise": 0.0,
    "policy.video_noise": 0.0,
    "adapt": False,
    "fitting.steps": 20_000,
    "fitting.batch_size": 32,
    "fitting.learning_rate": 1e-3,
    "fitting.schedule": "constant",
    "fitting.weight_decay": 0.0,
    # L-CIL's paper, section 4.2.
    "epochs": 100,
    "driver.reconstruction_weight": 1.0,
    "driver.freeze_encoder": True,
    "driver.states_per_sentence": 1,
    "driver.position_waves": 0,
    "driver.attend": False,
    "driving.batch_size": 128,
    "driving.learning_rate": 3e-5,
    "driving.schedule": "constant",
    "driving.clip_norm": 0.0,
    "driving.weight_decay": 0.0,
}

_PAPER_PROTOCOL = {
    **_ALL_CAMERAS,
    "corpus.clips_per_task": 66,  # About LOReL's 3,000 episodes.
    "corpus.image_size": 256,
    "image_size": 256,
    "backbone.weights": "resnet50",
    "backbone.image_size": 224,
    "backbone.crop": 224 / 256,
    "model.size": "base",
    "model.latent_dim": 256,
    "training.steps": 20_000,
    "training.batch_size": 256,
    "training.learning_rate": 3e-4,
    "demonstrations.image_size": 256,
    "seeds": (0, 1, 2, 3, 4),
    "counts": (5, 10, 25),
    "evaluate_every": 1000,
    "online_engine": "mjx",
    "evaluation.episodes": 50,
    "evaluation.protocol": "r3m",
}

_MT50 = {
    "tasks": (mt50.NAME,),
    "counts": (1,),
    "seeds": (0, 1, 2),
    "videos.count": 49,
    "corpus.cameras": CAMERAS,
    "corpus.clips_per_task": 24,
    "training.steps": 800,
    "adaptation.steps": 600,
    "adaptation.batch_size": 64,
    "evaluation.episodes": 10,
    # What the videos would choose, spelt out so that a control without them has the same head and budget.
    **{f"policy.{name}": value for name, value in (FOR_VIDEOS | FOR_SEVERAL_TASKS).items()},
    "policy.steps_factor": 7,
}

# Corpus tasks that share an object with a test task, or its motion.
_RELATIVES = ("button-press", "coffee-button", "disassemble", "drawer-close", "pick-place")

PRESETS: dict[str, Values] = {
    "default": {},
    "smoke": _SMOKE,
    "demo": {"corpus.clips_per_task": 20, "training.steps": 800, "evaluation.episodes": 20},
    "cpu": {
        **_ALL_CAMERAS,
        "corpus.clips_per_task": 24,
        "training.steps": 800,
        "seeds": (0, 1, 2),
        "evaluation.episodes": 16,
    },
    "mt50": _MT50,
    "paper_recipe": _PAPER_RECIPE,
    "paper": {**_PAPER_RECIPE, **_PAPER_PROTOCOL},
    # For a sweep's METHOD@PRESET.
    **{size: {"model.size": size} for size in ("micro", "mini", "base")},
    "first_frame": _FIRST_FRAME,
    "no_videos": {"videos.labeller": "none"},
    "inverse_dynamics": {"videos.labeller": "direct"},
    "language": {"videos.labeller": "language"},
    "no_game": {"videos.labeller": "language", "videos.game": "none"},
    "motion_gpt": {"videos.labeller": "language", "policy.head": "motion", "policy.hidden": (256,)},
    "videos_alone": {"videos.alone_for": mt50.HELD_OUT},
    "other_videos": {"videos.none_for": mt50.HELD_OUT},
    "frozen": {"adapt": False},
    "adapted_only": {"training.steps": 1, "training.learning_rate": 1e-12},
    "r3m_rule": {"evaluation.protocol": "r3m"},
    "no_relatives": {"corpus.tasks": tuple(task for task in CORPUS_TASKS if not task.startswith(_RELATIVES))},
}


def defaults(schema: type) -> ConfigDict:
    return ConfigDict(to_dict(schema()))


def with_preset[T](config: T, names: str) -> T:
    return from_dict(type(config), under_presets(ConfigDict(to_dict(config)), names).to_dict())


def head_settings(config: commands.FitConfig, model: ModelConfig) -> PolicyConfig:
    """The config's, with those that are part of the method. They replace a recipe's, but never a user's."""
    fixed, values, defaults = plugins.resolve(model, "method").head, to_dict(config.policy), PolicyConfig()
    head = from_dict(PolicyConfig, values | fixed)
    for name in fixed:
        key, default = f"policy.{name}", getattr(defaults, name)
        is_recipes = values[name] in [preset.get(key, default) for preset in PRESETS.values()]
        if values[name] != getattr(head, name) and (key in config.explicit or not is_recipes):
            raise UserError(
                f"The method {model.method!r} fixes {key} at {fixed[name]!r}, but you set it to "
                f"{values[name]!r}. Leave the setting out, or use another method."
            )
    plugins.own_settings(head, "head")  # A wrong head or option is named before any training.
    return head


def under_presets(config: ConfigDict, names: str) -> ConfigDict:
    """`config` with the values of the comma-separated presets, later ones on top."""
    keys = flatten(config.to_dict())
    known = {*keys, *_every_commands_keys()}
    for name in names.split(","):
        check_choice("preset", name, PRESETS)
        for key in PRESETS[name]:  # A preset serves every command, so a key may be another's.
            check_setting(f"The preset {name!r} is wrong: ec2_jax", key, known)
        # An empty `tasks` means those of the command's input, which a preset leaves alone.
        relevant = {key for key in keys if key != "tasks" or keys[key]}
        if "counts" in keys:  # A sweep has its own.
            relevant.discard("demonstrations.count")
        elif commands.JOINT_TASKS.keys() & PRESETS[name].get("tasks", ()):  # Only a sweep knows these names.
            relevant.discard("tasks")
        config.update_from_flattened_dict({k: v for k, v in PRESETS[name].items() if k in relevant})
    return config


def _every_commands_keys() -> Iterator[str]:
    for schema in [LcilConfig, *vars(commands).values()]:
        if dataclasses.is_dataclass(schema) and (
            schema is LcilConfig or schema.__module__ == commands.__name__
        ):
            # From the fields' defaults, since making each config would take a moment.
            for field in dataclasses.fields(schema):
                nested = dataclasses.is_dataclass(field.default)
                yield from flatten({field.name: to_dict(field.default) if nested else None})
