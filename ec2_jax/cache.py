"""The cache of recordings, features, simplified meshes and compiled programs."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from ec2_jax import files

_PACKAGE = Path(files.__file__).parent


def cache_root() -> Path:
    return (
        Path(os.environ.get("EC2_JAX_CACHE") or platformdirs.user_cache_dir("ec2_jax"))
        .expanduser()
        .absolute()
    )


def cached(kind: str, key: Any, sources: Iterable[str], build: Callable[[Path], None]) -> Path:
    """The path of an entry, which `build` writes if no run has yet.

    The key includes the code that makes the entry (`sources`, as patterns within the package),
    so an upgrade or an edit never meets a stale one.
    """
    code = files.digest_files(path for pattern in sources for path in _PACKAGE.glob(pattern))
    path = cache_root() / kind / files.digest_value([key, code])
    if not path.exists():
        with filelock.FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with files.atomically(path) as partial:
                    build(partial)
    return path


def keep_compiled_programs() -> None:
    """Turns on JAX's cache of compiled programs, unless the user has given it a folder."""
    import jax  # Not at the top: the simulation workers use this module, and must not pay for JAX.
    from jax.experimental.compilation_cache import compilation_cache

    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        compilation_cache.set_cache_dir(str(cache_root() / "programs"))
        compilation_cache.reset_cache()  # JAX looks for a folder only once.
