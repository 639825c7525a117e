#!/usr/bin/env bash
# Runs a command on a Cloud TPU slice, through gcloud's queued resources.
#
#   launch/tpu.sh [OPTIONS] create NAME              asks for the slice, and waits for it
#   launch/tpu.sh [OPTIONS] install NAME             copies this checkout to every worker, and installs it
#   launch/tpu.sh [OPTIONS] run NAME COMMAND ...     starts a command of `ec2-jax --help` on every worker
#   launch/tpu.sh [OPTIONS] logs NAME                follows the workers' logs
#   launch/tpu.sh [OPTIONS] keep NAME COMMAND ...    create, install and run, again after each preemption
#   launch/tpu.sh [OPTIONS] delete NAME              deletes the slice and its disks
#
#   --zone ZONE, --project PROJECT    default: gcloud's own
#   --type TYPE, --runtime VERSION    default: v5litepod-16 and v2-alpha-tpuv5-lite
#   --spot                            a cheaper slice, which can be preempted
#   --replace NAME                    lets `keep` delete NAME's dead request, to make it anew
#   --dry-run                         prints the commands, and runs none
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

type=v5litepod-16 runtime=v2-alpha-tpuv5-lite spot='' replace='' place=(--quiet)
poll=${EC2_JAX_POLL_SECONDS:-30}
while [[ ${1:-} == -* ]]; do
  [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
  case $1 in
    --zone | --project) place+=("$1=${2:?$1 needs a value}") && shift ;;
    --type) type=${2:?$1 needs a value} && shift ;;
    --runtime) runtime=${2:?$1 needs a value} && shift ;;
    --replace) replace=${2:?$1 needs a value} && shift ;;
    --spot) spot=1 ;;
    --dry-run) dry_run=1 ;;
    -h | --help) usage && exit ;;
    *) fail "There is no option $1. See $0 --help." ;;
  esac
  shift
done
[[ $# -ge 2 ]] || fail "Give an action and the slice's name. See $0 --help."
action=$1 name=$2
shift 2
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || fail "The name $name must be lower-case letters, digits and hyphens."
[[ $dry_run ]] || command -v gcloud >/dev/null || fail "gcloud is missing. Install the Google Cloud CLI."

request() {
  perform gcloud compute tpus queued-resources "$@" "${place[@]}"
}

on_worker() {
  perform gcloud compute tpus tpu-vm ssh "$name" "${place[@]}" "--worker=$1" "--command=$2"
}

state() {
  request describe "$name" '--format=value(state.state)'
}

ask_for_slice() {
  request create "$name" "--node-id=$name" "--accelerator-type=$type" "--runtime-version=$runtime" ${spot:+--spot}
}

# Returns once the request is ACTIVE or dead, and says which.
settled_state() {
  local now=
  until [[ $now =~ ^(ACTIVE|SUSPENDED|FAILED)$ ]]; do
    [[ ! $now ]] || { echo "$name is $now" >&2 && sleep "$poll"; }
    now=$(state) || return
  done
  echo "$now"
}

create() {
  ask_for_slice
  if [[ $dry_run ]]; then state; else [[ $(settled_state) == ACTIVE ]] || fail "$name did not start."; fi
}

install() {
  local archive=$root/runs/tpu-$name.tgz
  perform mkdir -p "$root/runs"
  # What git tracks or would track: no .venv, and no runs.
  # shellcheck disable=SC2016  # The inner shell expands them.
  perform bash -o pipefail -c 'cd "$1" && git ls-files -zco --exclude-standard | tar -czf "$2" --null -T -' pack "$root" "$archive" &&
    perform gcloud compute tpus tpu-vm scp "$archive" "$name:ec2_jax.tgz" "${place[@]}" --worker=all || return
  on_worker all 'mkdir -p ec2_jax && tar -xzf ec2_jax.tgz -C ec2_jax && EC2_JAX_ACCELERATOR=tpu ec2_jax/launch/local.sh install'
}

# TYPE COMMAND. On a pod, each worker would start the whole of a one-host command.
check_fit() {
  spans_hosts "$2" || ((${1##*-} <= 8)) ||
    fail "$2 runs on one host, and a $1 has several. Use a slice with one, such as --type v5litepod-8."
}

slice_type() {
  [[ ! $dry_run ]] || { echo "$type" && return; }
  gcloud compute tpus tpu-vm describe "$name" "${place[@]}" '--format=value(acceleratorType)'
}

run() {
  spans_hosts "$1" || { type=$(slice_type) && check_fit "$type" "$1"; } || return
  ! spans_hosts "$1" || set -- "$@" --distributed
  local job
  # The lock makes a second `run` harmless while the first is going.
  # shellcheck disable=SC2016  # The worker expands them.
  job=$(quoted flock --nonblock run.lock bash -c 'rm -f status; launch/local.sh "$@"; echo $? >status' job "$@")
  on_worker all "cd ec2_jax && { rm -f status; EC2_JAX_ACCELERATOR=tpu setsid nohup $job >>log 2>&1 </dev/null & }"
}

status() {
  on_worker 0 'cat ec2_jax/status 2>/dev/null || true'
}

# Ends the script when the command ends by itself, and returns when its slice is taken away.
watch() {
  local code
  while sleep "$poll"; [[ $(state || echo ACTIVE) == ACTIVE ]]; do
    code=$(status) || continue
    [[ $code ]] || continue
    [[ $code != 143 ]] || return 0
    # A worker also fails when another is preempted, and the state takes a while to show that.
    [[ $code == 0 ]] || { sleep "$poll" && sleep "$poll" && [[ $(state) == ACTIVE ]]; } || return 0
    echo "The command ended with status $code. $name still runs, and costs, until: $0 delete $name" >&2
    exit "$code"
  done
}

keep() {
  check_fit "$type" "$1"
  [[ " $* " =~ \ --workdir[=\ ]gs:// ]] || fail "A preempted slice loses its disks. Give --workdir gs://BUCKET/RUN."
  [[ $replace == "$name" ]] ||
    fail "After a preemption, the dead request must be deleted and made anew. Allow that with --replace $name."
  if [[ $dry_run ]]; then
    create && install && run "$@" && status
    echo "# After a preemption, this and then the above:"
    request delete "$name"
    return
  fi
  state >/dev/null 2>&1 || ask_for_slice
  while true; do
    case $(settled_state) in
      ACTIVE)
        if install && run "$@"; then watch; else [[ $(state) != ACTIVE ]] || fail "Cannot start on $name."; fi
        ;;
      SUSPENDED)
        request delete "$name" # Without --force, this cannot delete a slice that runs.
        ask_for_slice
        ;;
      *) fail "The request for $name failed. See: gcloud compute tpus queued-resources describe $name" ;;
    esac
  done
}

case $action in
  run | keep) [[ $# -gt 0 ]] || fail "Give $action a command, such as pretrain." ;;
  *) [[ $# -eq 0 ]] || fail "$action takes only a name, and options come before it. See $0 --help." ;;
esac
case $action in
  create | install | run | keep) "$action" "$@" ;;
  logs) on_worker all 'tail -n 100 -F ec2_jax/log' ;; # JAX's host 0, which reports, may be any of them.
  delete) request delete "$name" --force ;;
  *) fail "There is no action $action. See $0 --help." ;;
esac
