"""Finds the methods, speakers and listeners that a config names."""

import inspect
import pkgutil
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ec2_jax.config import Modality, ModelConfig
from ec2_jax.errors import UserError
from ec2_jax.methods.base import Method

Trust = str | Collection[str]  # The import paths that a user allows a stored model to name.

# Each role's base class and built-in choices.
_ROLES = {
    "method": (
        "methods.base:Method",
        {
            "ec2": "methods.ec2:EC2",
            "game": "methods.game:Game",
            "no_ec": "methods.ablations:NoEmergent",
            "no_nl": "methods.ablations:NoNatural",
            "caption": "methods.ablations:Captioned",
            "r3m": "methods.baselines:R3M",
            "bcz": "methods.baselines:BCZ",
            "lcil": "methods.lcil:LCIL",
            "untrained": "methods.controls:Untrained",
            "backbone": "methods.controls:BackboneAlone",
            "proprio": "methods.controls:ProprioAlone",
        },
    ),
    "speaker": (
        "models.speaker:Speaker",
        {"gpt": "models.speaker:GPTSpeaker", "first_frame": "models.speaker:FirstFrameSpeaker"},
    ),
    "listener": (
        "models.listener:Listener",
        {"gru": "models.listener:GRUListener", "gpt": "models.listener:GPTListener"},
    ),
}


def resolve(config: ModelConfig, role: str) -> Any:
    """The class for a role: built in, or a user's own as `package.module:Class`."""
    name, (base_path, built_in) = getattr(config, role), _ROLES[role]
    if name in built_in:
        return pkgutil.resolve_name(f"ec2_jax.{built_in[name]}")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UserError(
            f"Cannot load the {role} {name!r} ({error}). Choose from {', '.join(built_in)}, or give "
            "package.module:Class from the current folder or PYTHONPATH."
        ) from None
    if not (inspect.isclass(found) and issubclass(found, pkgutil.resolve_name(f"ec2_jax.{base_path}"))):
        raise UserError(f"The {role} {name!r} must be a subclass of ec2_jax.{base_path.replace(':', '.')}.")
    return found


def import_paths(config: ModelConfig) -> list[str]:
    """The config's classes that are not built in."""
    return [name for role, (_, built_in) in _ROLES.items() if (name := getattr(config, role)) not in built_in]


def check_trusted(config: ModelConfig, trust: Trust) -> None:
    """For a config that came from a file. Importing a module runs it, so this comes before `resolve`."""
    needed = import_paths(config)
    if not set(needed) <= ({trust} if isinstance(trust, str) else set(trust)):
        flags = " ".join(f"--trust {shlex.quote(name)}" for name in needed)
        raise UserError(
            f"The model needs {' and '.join(map(repr, needed))} from outside ec2_jax, and importing that "
            f"runs its code. If you trust the code, pass trust={needed} in Python, or {flags} to a command."
        )


def check_carries_policy(config: ModelConfig, *modalities: Modality) -> None:
    method = resolve(config, "method")
    if method.encode_instruction is Method.encode_instruction:
        raise UserError(f"The method {config.method!r} cannot carry a policy. Train a model with `pretrain`.")
    for modality in set(modalities).difference(method.modalities):
        raise UserError(
            f"The method {config.method!r} cannot read {modality}. "
            f"Use `few_shot` with instruction={method.modalities[0]}."
        )


def user_sources(config: ModelConfig) -> dict[str, Path]:
    """The files that define the config's own classes and their bases, by module."""
    modules = {base.__module__ for role in _ROLES for base in resolve(config, role).__mro__}
    paths = {
        name: getattr(sys.modules[name], "__file__", None)
        for name in sorted(modules)
        if name.split(".")[0] not in ("ec2_jax", "flax")
    }
    return {name: Path(path) for name, path in paths.items() if path and Path(path).is_file()}
