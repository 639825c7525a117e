#!/usr/bin/env bash
# Installs the project, then submits it to Slurm. The checkout and --workdir must be on a shared file system.
#
#   launch/slurm.sh [--dry-run] train [SBATCH OPTIONS] -- COMMAND ...   one run over all the job's tasks
#   launch/slurm.sh [--dry-run] sweep SHARDS [SBATCH OPTIONS] -- ...    `sweep` as a job array
#
# COMMAND is ec_game, pretrain or evaluate. Ask for one task for each GPU, and set EC2_JAX_ACCELERATOR:
#
#   EC2_JAX_ACCELERATOR=cuda13 launch/slurm.sh train --nodes=2 --ntasks-per-node=4 --gres=gpu:4 -- pretrain
#
# A task gets 4 cores for its simulators, unless you give --cpus-per-task or --cpus-per-gpu.
# Two minutes before its time limit a job saves, and goes back into the queue.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ ${1:-} != --dry-run ]] || { dry_run=1 && shift; }
mode=${1:-}
options=(--job-name=ec2_jax --requeue --open-mode=append --signal=TERM@120)
case $mode in
  train) shards=0 && shift ;;
  sweep)
    shards=${2:-}
    [[ $shards =~ ^[1-9][0-9]*$ ]] || fail "Give the number of shards: $0 sweep SHARDS -- ..."
    options+=("--array=0-$((shards - 1))" --ntasks=1)
    shift 2
    ;;
  -h | --help) usage && exit ;;
  *) fail "Give train or sweep. See $0 --help." ;;
esac
while [[ ${1:-} != -- ]]; do
  [[ $# -gt 0 ]] || fail "Put -- between sbatch's options and the command's. See $0 --help."
  options+=("$1")
  shift
done
shift
[[ " ${options[*]}" =~ \ (-c|--cpus-per-) ]] || options+=(--cpus-per-task=4)
if [[ $mode == train ]]; then
  spans_hosts "${1:-}" || fail "train runs ec_game, pretrain or evaluate."
  set -- "$@" --distributed
else
  set -- sweep "$@"
fi
[[ $dry_run ]] || command -v sbatch >/dev/null || fail "sbatch is missing. Run this on the cluster's login node."

# Here, or the job's tasks would all install at once.
perform "$root/launch/local.sh" install
perform sbatch "${options[@]}" "$root/launch/slurm_job.sh" "$shards" "$root/launch/local.sh" "$@"
