#!/usr/bin/env bash
# The job that launch/slurm.sh submits: SHARDS PROGRAM ARGUMENTS... Slurm runs a copy, so it sources nothing.
set -uo pipefail

shards=$1
shift
[[ $shards -eq 0 ]] || set -- "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards"
# Some releases of Slurm do not pass the count of cores on to srun.
[[ ! ${SLURM_CPUS_PER_TASK:-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
srun "$@"
status=$?
# 143 is a run that saved on SIGTERM. A job that was cancelled or preempted is no longer RUNNING.
if [[ $status -eq 143 && $(squeue --noheader --jobs="$SLURM_JOB_ID" --format='%A %T') == *"$SLURM_JOB_ID RUNNING"* ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
