import os
import sys

# Before MuJoCo or TFDS is imported. Commands run in subprocesses get MUJOCO_GL unset again.
os.environ.setdefault("MUJOCO_GL", "egl")
os.environ["NO_GCE_CHECK"] = "true"
os.environ["EC2_JAX_BACKBONE_PRECISION"] = "float32"  # So that features are the same on every CPU.
os.environ["JAX_NUM_CPU_DEVICES"] = (
    "1"  # Or the first command to run in this process would choose for the rest.
)

import hypothesis
import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from tests.support import run_command

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One process runs all the tests that need the demo, so that it is made once.
    for item in items:
        if "demo" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("demo"))
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["EC2_JAX_CACHE"] = str(folder)
    # All the test processes share compiled programs, so that each is made once.
    programs = folder.parents["PYTEST_XDIST_WORKER" in os.environ] / "programs"
    for name, value in (
        ("compilation_cache_dir", str(programs)),
        ("persistent_cache_min_compile_time_secs", 0.1),
    ):
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)
    compilation_cache.reset_cache()
    return folder


def optimise(wanted):
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not wanted)  # Subprocesses inherit it.
    jax.config.update("jax_disable_most_optimizations", not wanted)
    jax.clear_caches()  # A program in memory would be reused under either setting.


@pytest.fixture(scope="session", autouse=True)
def quick_compiles():
    """The tests' programs are tiny, and take far longer to optimise than to run."""
    optimise(False)


def as_for_a_user():
    """For tests whose outcome vectorised code could change."""
    optimise(True)
    yield
    optimise(False)


optimised = pytest.fixture(as_for_a_user, name="optimised")
optimised_module = pytest.fixture(as_for_a_user, name="optimised_module", scope="module")


@pytest.fixture(autouse=True)
def ordinary_priority():
    """As root, the AV1 encoder leaves its caller at real-time priority. Later subprocesses would starve."""
    yield
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The smoke demo, run offline in a relative work directory with a space in its name."""
    folder = tmp_path_factory.mktemp("demo")
    run_command("demo", "--config", "demo:smoke", "--workdir", "my run", cwd=folder)
    return folder / "my run"
