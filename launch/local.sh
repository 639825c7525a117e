#!/usr/bin/env bash
# Installs the project into .venv if need be, then runs a command on this machine.
#
#   launch/local.sh demo                       any command of `ec2-jax --help`, with its arguments
#   launch/local.sh test [PYTEST ARGUMENTS]    linters, type checker and all the tests
#   launch/local.sh quick [PYTEST ARGUMENTS]   the same without the slow tests, to run between commits
#   launch/local.sh install                    only installs
#
# It finds the Python of .python-version, or has uv download it. PYTHON names one to use instead.
# EC2_JAX_ACCELERATOR names one of JAX's extras to install as well: tpu, cuda12 or cuda13.
# With CUDA comes the warp engine.
set -euo pipefail

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=launch/install.sh
source "$root/launch/install.sh"

install_gl
install_project
case ${1:-} in
  install) ;;
  test | quick)
    [[ $1 == test ]] || set -- "$1" -m 'not slow' "${@:2}"
    cd "$root"
    export PATH=$venv/bin:$PATH
    python -m ruff check .
    python -m ruff format --check .
    lint-imports --no-cache
    shellcheck launch/*.sh .ci/run
    # Beside the tests: with no cache, it keeps one core busy for minutes.
    types=$(mktemp)
    python -m mypy >"$types" 2>&1 &
    checker=$!
    trap 'kill "$checker" 2>/dev/null || true; rm -f "$types"' EXIT
    status=0
    python -m pytest --numprocesses 2 --dist loadgroup "${@:2}" || status=$?
    wait "$checker" || status=$?
    cat "$types"
    exit "$status"
    ;;
  *) exec "$venv/bin/python" -P -c 'from ec2_jax.cli import main; main()' "${@:---help}" ;;
esac
