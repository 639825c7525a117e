"""From what a user names to a `GymSetup`."""

import contextlib
import functools
import importlib
import importlib.util
import json
import pkgutil
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium

from ec2_jax.config import EnvironmentConfig, named_values
from ec2_jax.envs.gym.engine import gym_workers
from ec2_jax.envs.gym.setup import GymSetup, Recipe, Source
from ec2_jax.errors import UserError


def gym_setup(source: Source, config: EnvironmentConfig) -> GymSetup:
    """Makes the environment once, in a worker, to see its spaces."""
    name = source if isinstance(source, str) else getattr(source, "__name__", "environment").strip("<>")
    options = {key: _value(text) for key, text in named_values(config.options).items()}
    factory = functools.partial(_factory(source, config) if isinstance(source, str) else source, **options)
    try:
        recipe = Recipe(name, cloudpickle.dumps(factory), config)
    except Exception as error:
        raise UserError(
            f"{name} cannot be sent to the workers ({error}). Let the factory make all that it uses."
        ) from None
    with gym_workers(1) as (worker,):
        return worker.call("describe", recipe)


def _value(text: str) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    return text


def _factory(name: str, config: EnvironmentConfig) -> Callable[..., Any]:
    module, _, last = name.rpartition(":")
    try:
        if module and last.isidentifier():
            return pkgutil.resolve_name(name)
        # Importing a package is what registers its environments, and a namespace is usually its name.
        namespace = last.rpartition("/")[0]
        if module or (namespace.isidentifier() and importlib.util.find_spec(namespace)):
            importlib.import_module(module or namespace)
        spec = gymnasium.spec(last)
    except (ImportError, AttributeError, ValueError, gymnasium.error.Error) as error:
        raise UserError(
            f"Cannot find the environment {name!r} ({error}). Install its package, and give its id as "
            "module:ID, or a function that makes it as module:function."
        ) from None
    # The spec travels, since a worker has not run the code that registered it.
    rendering: Any = {"render_mode": "rgb_array"} if config.image == "render" else {}
    return functools.partial(gymnasium.make, spec, **rendering)
