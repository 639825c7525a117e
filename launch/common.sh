# shellcheck shell=bash
# What the launchers share. They source it.

# shellcheck disable=SC2034  # The launchers read it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
dry_run=

fail() {
  echo "error: $*" >&2
  exit 1
}

# The comment at the top of the launcher.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# The arguments as one line, which bash reads back as the same words.
quoted() {
  local line
  line=$(printf '%q ' "$@")
  echo "${line% }"
}

perform() {
  if [[ $dry_run ]]; then quoted "$@"; else "$@"; fi
}

spans_hosts() {
  [[ $1 == ec_game || $1 == pretrain || $1 == evaluate ]]
}
