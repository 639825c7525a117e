"""The seams: finds the class that a config names, built in or a user's own, and gives it its options."""

import dataclasses
import inspect
import pkgutil
import shlex
import sys
import typing
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pydantic

from ec2_jax.config import named_values
from ec2_jax.errors import UserError

Trust = str | Collection[str]  # The import paths that a user allows a stored model or policy to name.


class Pluggable(Protocol):
    @property
    def options(self) -> tuple[str, ...]: ...

    @property
    def plugins(self) -> Mapping[str, str]:
        """The class's name for each role."""


class _Role(NamedTuple):
    base: str
    built_in: Mapping[str, str]


_ROLES = {
    "method": _Role(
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
    "speaker": _Role(
        "models.speaker:Speaker",
        {"gpt": "models.speaker:GPTSpeaker", "first_frame": "models.speaker:FirstFrameSpeaker"},
    ),
    "listener": _Role(
        "models.listener:Listener",
        {"gru": "models.listener:GRUListener", "gpt": "models.listener:GPTListener"},
    ),
    "backbone": _Role(
        "backbones.base:Backbone",
        {"resnet18": "backbones.resnet:ResNet", "dinov2-small": "backbones.dinov2:DINOv2"},
    ),
    "head": _Role(
        "heads.base:Head",
        {
            "regression": "heads.regression:Regression",
            "flow": "heads.flow:FlowMatching",
            "motion": "heads.motion:MotionGPT",
        },
    ),
}


def _ours(path: str) -> Any:
    return pkgutil.resolve_name(f"ec2_jax.{path}")


def resolve(config: Pluggable, role: str) -> Any:
    """The class for a role: built in, or a user's own as `package.module:Class`."""
    name, (base, built_in) = config.plugins[role], _ROLES[role]
    if name in built_in:
        return _ours(built_in[name])
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise UserError(
            f"Cannot load the {role} {name!r} ({error}). Choose from {', '.join(built_in)}, or give "
            "package.module:Class from the current folder or PYTHONPATH."
        ) from None
    if not (inspect.isclass(found) and issubclass(found, _ours(base))):
        raise UserError(f"The {role} {name!r} must be a subclass of ec2_jax.{base.replace(':', '.')}.")
    return found


def build(config: Pluggable, role: str, *arguments: Any) -> Any:
    """The role's class, given the config, `arguments`, and `config.options` as its own fields."""
    return resolve(config, role)(config, *arguments, **own_settings(config, role))


def own_settings(config: Pluggable, role: str) -> dict[str, Any]:
    """`config.options`, as the types of the fields that the class adds to its base's."""
    found, settings = resolve(config, role), {}
    inherited = {field.name for field in dataclasses.fields(_ours(_ROLES[role].base))}
    own = [field.name for field in dataclasses.fields(found) if field.name not in inherited]
    for name, text in named_values(config.options).items():
        whose = f"The {role} {config.plugins[role]!r}"
        if name not in own:
            raise UserError(f"{whose} has no option {name!r}. Its options are: {', '.join(own) or 'none'}.")
        owner = next(each for each in found.__mro__ if name in inspect.get_annotations(each))
        kind = inspect.get_annotations(owner)[name]
        kind = typing.get_type_hints(found, include_extras=True)[name] if isinstance(kind, str) else kind
        try:
            settings[name] = pydantic.TypeAdapter(kind).validate_python(text)
        except pydantic.ValidationError as error:
            raise UserError(f"{whose} cannot take {name}={text}: {error.errors()[0]['msg']}.") from None
    return settings


def import_paths(*configs: Pluggable) -> list[str]:
    """The configs' classes that are not built in."""
    return [
        name for each in configs for role, name in each.plugins.items() if name not in _ROLES[role].built_in
    ]


def check_trusted(trust: Trust, *configs: Pluggable) -> None:
    """For configs that came from a file. Importing a module runs it, so this comes before `resolve`."""
    needed = import_paths(*configs)
    if not set(needed) <= ({trust} if isinstance(trust, str) else set(trust)):
        flags = " ".join(f"--trust {shlex.quote(name)}" for name in needed)
        raise UserError(
            f"The model needs {' and '.join(map(repr, needed))} from outside ec2_jax, and importing that "
            f"runs its code. If you trust the code, pass trust={needed} in Python, or {flags} to a command."
        )


def user_sources(config: Pluggable) -> dict[str, Path]:
    """The files that define the config's own classes and their bases, by module."""
    own = [role for role, name in config.plugins.items() if name not in _ROLES[role].built_in]
    modules = {base.__module__ for role in own for base in resolve(config, role).__mro__}
    paths = {
        name: getattr(sys.modules[name], "__file__", None)
        for name in sorted(modules)
        if name.split(".")[0] not in ("ec2_jax", "flax")
    }
    return {name: Path(path) for name, path in paths.items() if path and Path(path).is_file()}
