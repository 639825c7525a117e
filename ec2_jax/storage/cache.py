"""The cache of recordings, features, simplified meshes and compiled programs."""

import dataclasses
import functools
import importlib.metadata
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import platformdirs

from ec2_jax.storage import files

_PACKAGE = Path(__file__).parent.parent
_version = functools.cache(importlib.metadata.version)


class Maker(NamedTuple):
    code: tuple[str, ...]  # Patterns within the package.
    libraries: tuple[str, ...] = ()


_ENCODING = ("backbones/*.py", "models/kernels/*.py", "data/features.py", "data/video.py")
# What makes each kind of entry, beside its inputs. So an upgrade or an edit never meets a stale one.
MAKERS = {
    "recordings": Maker(
        ("envs/**/*.py", "data/episodes.py", "data/rlds.py"),
        ("mujoco", "metaworld", "gymnasium-robotics", "fast-simplification", "scipy"),
    ),
    "meshes": Maker(("envs/meshes.py",), ("fast-simplification",)),
    "prepared": Maker(("data/**/*.py",), ("av", "pillow")),
    "features": Maker(_ENCODING, ("jax", "pillow")),
    "grids": Maker((*_ENCODING, "policy/sight.py"), ("jax", "pillow")),
    "sightings": Maker(
        (*_ENCODING, "policy/sight.py", "policy/landmarks.py", "models/matching.py", "models/tracking.py"),
        ("jax", "pillow"),
    ),
    "latents": Maker(("data/features.py",)),
    "downloads": Maker(()),
}


def cache_root() -> Path:
    return (
        Path(os.environ.get("EC2_JAX_CACHE") or platformdirs.user_cache_dir("ec2_jax"))
        .expanduser()
        .absolute()
    )


def cached(kind: str, build: Callable[..., None], *inputs: Any, given: Any = None) -> Path:
    """The path of an entry, which `build(path, *inputs)` writes if no run has yet."""
    path = entry_path(kind, *inputs, given=given)
    if not path.exists():
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with files.atomically(path) as partial:
                    build(partial, *inputs)
    return path


def entry_path(kind: str, *inputs: Any, given: Any = None) -> Path:
    """Named for the content of the inputs, of whatever else is `given`, and of the kind's maker."""
    code, libraries = MAKERS[kind]
    sources = files.digest_files(path for pattern in code for path in _PACKAGE.glob(pattern))
    key = files.digest_value([_content([inputs, given]), sources, list(map(_version, libraries))])
    return cache_root() / kind / key


def _content(value: Any) -> Any:
    if hasattr(value, "digest"):
        return value.digest()
    if isinstance(value, np.ndarray):
        return files.digest_arrays([value])
    if dataclasses.is_dataclass(value):
        return _content(vars(value))
    if isinstance(value, Mapping):
        return {name: _content(each) for name, each in value.items()}
    return list(map(_content, value)) if isinstance(value, list | tuple) else value


def keep_compiled_programs() -> None:
    """Turns on JAX's cache of compiled programs, unless the user has given it a folder."""
    import jax  # Not at the top: the simulation workers use this module, and must not pay for JAX.
    from jax.experimental.compilation_cache import compilation_cache

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        compilation_cache.set_cache_dir(str(cache_root() / "programs"))
        compilation_cache.reset_cache()  # JAX looks for a folder only once.
