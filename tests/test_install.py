"""How local.sh gets its Python, among fake interpreters, a fake uv and a fake apt."""

import shutil
import subprocess

import pytest

from tests.support import ROOT

# An interpreter of VERSION. Its environments are copies of it and of the fake uv.
PYTHON = """
case "$1 $2" in
  "-c import ensurepip" | "-m pip") ;;
  "-m venv") mkdir -p "$3/bin" && cp "$0" "$3/bin/python" && cp "$FAKES/uv" "$3/bin" ;;
  "-P -c") echo "VERSION ran ${*:4}" ;;
  *) [[ $3 == VERSION ]] && echo "$0" ;;
esac
"""
UV = """
case "$1 $2" in
  "python install") [[ $ONLINE ]] && cp "$FAKES/3.14" "$FAKES/downloaded" ;;
  "python find") [[ -e $FAKES/downloaded ]] && echo "$FAKES/downloaded" ;;
  *) echo "$*" >>"$FAKES/installs" ;;
esac
"""


class Machine:
    def __init__(self, folder):
        self.folder, self.checkout = folder, folder / "my checkout"
        shutil.copytree(ROOT / "launch", self.checkout / "launch")
        for name in (".python-version", "setup.cfg", "pyproject.toml"):
            shutil.copy(ROOT / name, self.checkout)
        (folder / "bin").mkdir()
        for name in ("bash", "cat", "cksum", "cp", "dirname", "env", "mkdir", "mktemp", "rm"):
            (folder / "bin" / name).symlink_to(shutil.which(name))
        self.write("uv", UV)
        self.python("3.14", "3.14")
        self.python("bin/python3", "3.15")

    def write(self, name, body):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/usr/bin/env bash\n{body}\n")
        path.chmod(0o755)

    def python(self, name, version):
        self.write(name, PYTHON.replace("VERSION", version))

    def run(self, **extra):
        variables = {"PATH": str(self.folder / "bin"), "FAKES": str(self.folder), **extra}
        command = ["my checkout/launch/local.sh", "demo"]
        return subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_another_pythons_environment_is_rebuilt_and_then_reused(machine):
    machine.python("bin/python3.14", "3.14")
    machine.python("my checkout/.venv/bin/python", "3.13")
    machine.write("my checkout/.venv/bin/uv", UV)
    machine.write("my checkout/.venv/leftover", "")
    assert [machine.run().stdout for _ in range(2)] == ["3.14 ran demo\n"] * 2
    assert not (machine.checkout / ".venv/leftover").exists()
    assert len((machine.folder / "installs").read_text().splitlines()) == 1


def test_warp_is_installed_with_cuda_alone(machine):
    for accelerator in ("", "tpu", "cuda13"):
        machine.run(PYTHON=str(machine.folder / "3.14"), EC2_JAX_ACCELERATOR=accelerator)
    installs = (machine.folder / "installs").read_text().splitlines()
    assert [".[full,dev,warp]" in each for each in installs] == [False, False, True]


def test_a_missing_python_is_downloaded_or_else_asked_for(machine):
    machine.python("my checkout/.venv/bin/python", "3.13")
    offline = machine.run()
    assert (
        offline.returncode == 1 and "needs Python 3.14" in offline.stderr and "set PYTHON" in offline.stderr
    )
    assert (machine.checkout / ".venv/bin/python").exists()
    assert machine.run(ONLINE="1").stdout == "3.14 ran demo\n"


def test_a_named_python_must_be_the_right_one(machine):
    wrong = machine.run(PYTHON="python3", ONLINE="1")
    assert wrong.returncode == 1 and "PYTHON is python3, which is not Python 3.14" in wrong.stderr
    assert machine.run(PYTHON=str(machine.folder / "3.14")).stdout == "3.14 ran demo\n"


def test_gl_libraries_that_failed_to_install_are_tried_again(machine):
    machine.python("bin/python3.14", "3.14")
    machine.write("bin/sudo", 'exec "$@"')
    machine.write("bin/dpkg-query", "false")
    machine.write("bin/apt-get", "false")
    for done in (machine.run(), machine.run()):
        assert done.stdout == "3.14 ran demo\n" and "apt-get install libegl1" in done.stderr
