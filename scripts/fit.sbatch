#!/bin/bash
# Trains under SLURM, and requeues itself before its time runs out. With Stitchwork's environment active:
#
#   sbatch [--nodes=2 --ntasks-per-node=4 --gpus-per-node=4] scripts/fit.sbatch --config configs/bracol.yaml
#
# Options before the script's name override those below; all after it go to `fit`. One task drives one device.
#SBATCH --job-name=stitchwork
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Some SLURM versions do not pass --cpus-per-task on to srun.
srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" stitchwork fit "$@" \
  --trainer.num_nodes="$SLURM_JOB_NUM_NODES" --trainer.devices="$SLURM_NTASKS_PER_NODE"
status=$?

# After a signal, `fit` saves and exits with 128 plus its number. Only the time limit's warning asks for a requeue:
# SLURM requeues a pre-empted job itself, and a cancelled or failed one should stay ended.
if ((status == 128 + $(kill -l USR1))); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
