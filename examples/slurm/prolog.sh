#!/bin/sh
# A Slurm Prolog that runs gpugate's quick checks on the job's GPUs. See docs/slurm.md.
# Only a bad GPU stops the job. If a check is inconclusive, hangs or is not installed, the job runs.
export PATH=/usr/local/bin:/usr/bin:/bin # Slurm gives a Prolog no PATH
checks="nvml nccl-loopback"
limit=60 # seconds, for each command

[ -n "$SLURM_JOB_GPUS" ] || exit 0
# A process that is stuck in the driver would keep a pipe open forever, so output goes to a file.
output=$(mktemp) || exit 0
trap 'rm -f "$output"' EXIT
run() { timeout --kill-after=2 "$limit" "$@" > "$output" 2>&1; }

if run nvidia-smi --query-gpu=uuid --format=csv,noheader --id="$SLURM_JOB_GPUS"; then
  NVIDIA_VISIBLE_DEVICES=$(paste -s -d , "$output")
  export NVIDIA_VISIBLE_DEVICES
else
  checks=nvml # The job's GPUs are unknown, as when one is lost. nvml only reads, so it can check them all.
fi

for check in $checks; do
  run gpugate preflight "$check"
  if [ $? = 86 ]; then # the check has found a bad GPU
    fault=$(sed -n 's/^  fault  *//p' "$output" | head -n 1 | cut -c 1-200)
    reason="gpugate: $check failed for a job on GPUs $SLURM_JOB_GPUS: $fault"
    scontrol update NodeName="$SLURMD_NODENAME" State=DRAIN Reason="$reason"
    exit 1
  fi
done
exit 0
