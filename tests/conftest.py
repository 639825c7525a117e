import os

# Before MuJoCo or TFDS is imported. Commands run in subprocesses get MUJOCO_GL unset again.
os.environ.setdefault("MUJOCO_GL", "egl")
os.environ["NO_GCE_CHECK"] = "true"
os.environ["JAX_NUM_CPU_DEVICES"] = (
    "1"  # Or the first command to run in this process would choose for the rest.
)

import hypothesis
import pytest

from ec2_jax.cache import keep_compiled_programs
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


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    # One for all the test processes, so that each recording and program is made once.
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    os.environ["EC2_JAX_CACHE"] = str(folder)
    keep_compiled_programs()
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The smoke demo, run offline in a relative work directory with a space in its name."""
    folder = tmp_path_factory.mktemp("demo")
    run_command("demo", "--config", "demo:smoke", "--workdir", "my run", cwd=folder)
    return folder / "my run"
