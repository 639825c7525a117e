#!/usr/bin/env bash
# Installs the project into .venv if need be, then runs a command on this machine.
#
#   launch/local.sh demo                      any command of `ec2-jax --help`, with its arguments
#   launch/local.sh test [PYTEST ARGUMENTS]   linters, type checker and tests
#   launch/local.sh install                   only installs
#
# PYTHON names the interpreter that makes .venv (3.11 to 3.13; default python3).
# EC2_JAX_ACCELERATOR names one of JAX's extras to install as well: tpu, cuda12 or cuda13.
set -euo pipefail

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
venv=$root/.venv
python=${PYTHON:-python3}
accelerator=${EC2_JAX_ACCELERATOR:-}

apt_install() {
  local sudo=()
  [[ $EUID -eq 0 ]] || sudo=(sudo)
  echo "Installing $*" >&2
  {
    "${sudo[@]}" apt-get update -qq &&
      "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  } >&2
}

install_gl() {
  # Elsewhere than on Debian's family, the first frame says what is missing.
  command -v dpkg-query >/dev/null || return 0
  local package missing=()
  for package in libegl1 libgl1 libgl1-mesa-dri libegl-mesa0; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] || missing+=("$package")
  done
  [[ ${#missing[@]} -eq 0 ]] || apt_install "${missing[@]}" ||
    echo "warning: unless a GPU driver supplies EGL, run as root: apt-get install ${missing[*]}" >&2
}

install_project() {
  local wanted
  wanted=$(echo "$root$accelerator" | cat - "$root"/{setup.cfg,pyproject.toml,launch/pins.txt} | cksum)
  [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]] || return 0

  install_gl
  "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' ||
    fail "ec2_jax needs Python 3.11 to 3.13. Set PYTHON to such an interpreter."
  "$python" -c 'import ensurepip' 2>/dev/null || apt_install python3-venv ||
    fail "Python's venv module is missing. As root, run: apt-get install python3-venv"
  echo "Installing ec2_jax into $venv" >&2
  [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet uv >&2
  # uv, because it installs in seconds what takes pip minutes.
  (cd "$root" && "$venv/bin/python" -m uv pip install --quiet --compile-bytecode \
    --python "$venv/bin/python" --constraints launch/pins.txt --editable '.[dev]' \
    ${accelerator:+"jax[$accelerator]"}) >&2
  echo "$wanted" >"$venv/installed"
}

install_project
case ${1:-} in
  install) ;;
  test)
    shift
    cd "$root"
    export PATH=$venv/bin:$PATH
    python -m ruff check .
    python -m ruff format --check .
    python -m mypy
    lint-imports --no-cache
    shellcheck launch/*.sh .ci/run
    exec python -m pytest --numprocesses 2 --dist loadgroup "$@"
    ;;
  *) exec "$venv/bin/python" -P -c 'from ec2_jax.cli import main; main()' "${@:---help}" ;;
esac
