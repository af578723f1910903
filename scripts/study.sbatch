#!/bin/bash
# Spreads `compare` or `tune` over a job array. With Stitchwork's environment active:
#
#   sbatch [--array=1-8 --gpus-per-node=1] scripts/study.sbatch compare --config configs/bracol.yaml --seeds 5
#
# Every job runs the same command, and takes whichever trials are free. The last one to finish writes the results.
#SBATCH --job-name=stitchwork-study
#SBATCH --array=1-4
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --cpus-per-task="$SLURM_CPUS_PER_TASK" stitchwork "$@"
status=$?

# As in fit.sbatch, only the time limit's warning asks for a requeue. The last job's own id would name the whole array.
if ((status == 128 + $(kill -l USR1))); then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}"
fi
exit "$status"
