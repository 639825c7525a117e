# shellcheck shell=bash
# How local.sh gets the GL libraries, Python and the project. It sources this after common.sh.

venv=${root:?}/.venv
version=$(<"$root/.python-version")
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
  # Outside Debian's family, and on a cluster's nodes, the first frame says what is missing.
  command -v dpkg-query >/dev/null && [[ ! ${SLURM_JOB_ID:-} ]] || return 0
  local package missing=()
  for package in libegl1 libgl1 libgl1-mesa-dri libegl-mesa0; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] || missing+=("$package")
  done
  [[ ${#missing[@]} -eq 0 ]] || apt_install "${missing[@]}" ||
    echo "warning: unless a GPU driver supplies EGL, run as root: apt-get install ${missing[*]}" >&2
}

# Prints the interpreter's own path, and fails if it is not the project's version.
right_python() {
  "$1" -c 'import sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]: sys.exit(1)
print(sys.executable)' "$version" 2>/dev/null
}

# PYTHON FOLDER. uv, because it installs in seconds what takes pip minutes.
make_venv_with_uv() {
  "$1" -c 'import ensurepip' 2>/dev/null ||
    apt_install "$("$1" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')" || return
  "$1" -m venv "$2" >&2 && "$2/bin/python" -m pip install --quiet uv >&2
}

python_from_uv() (
  cd / # In the checkout, pyenv's python3 would be the very version that is missing.
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  uv=$(command -v uv) || { make_venv_with_uv python3 "$scratch" && uv=$scratch/bin/uv; } || exit
  "$uv" python find --system "$version" 2>/dev/null && exit
  "$uv" python install --no-bin "$version" >&2 && "$uv" python find --system "$version"
)

find_python() {
  if [[ ${PYTHON:-} ]]; then
    right_python "$PYTHON" || fail "PYTHON is $PYTHON, which is not Python $version. Unset it, or name one that is."
  else
    (cd "$root" && { right_python "python$version" || right_python python3; }) || python_from_uv ||
      fail "ec2_jax needs Python $version, and could neither find nor download it. Install it from" \
        "python.org, or with \`conda create -n py python=$version\`, and set PYTHON to its path."
  fi
}

install_project() {
  local python wanted extras=full,dev
  [[ $accelerator != cuda* ]] || extras+=,warp
  if ! right_python "$venv/bin/python" >/dev/null || [[ ! -x $venv/bin/uv ]]; then
    python=$(find_python) # First, so that a failure leaves the old environment whole.
    [[ $python != "$venv"/* ]] || python=$("$python" -c 'import sys; print(sys._base_executable)')
    echo "Making $venv with $python" >&2
    rm -rf "$venv"
    make_venv_with_uv "$python" "$venv" || fail "Cannot make $venv. Check the message above, then run again."
  fi
  wanted=$(echo "$root$accelerator" | cat - "$root"/{setup.cfg,pyproject.toml,launch/pins.txt} | cksum)
  [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]] || return 0

  echo "Installing ec2_jax into $venv" >&2
  (cd "$root" && "$venv/bin/uv" pip install --quiet --compile-bytecode \
    --python "$venv/bin/python" --constraints launch/pins.txt --editable ".[$extras]" \
    ${accelerator:+"jax[$accelerator]"}) >&2
  echo "$wanted" >"$venv/installed"
}
