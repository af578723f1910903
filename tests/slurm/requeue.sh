#!/usr/bin/env bash
# Starts a private SLURM on loopback, submits scripts/fit.sbatch on two ranks, lets it be warned of its time limit
# and requeue itself, and compares the finished run with an undisturbed one.
set -euo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
chmod 755 "$scratch"
cd "$scratch"
export SLURM_CONF=$scratch/slurm.conf WANDB_MODE=offline WANDB_ERROR_REPORTING=false XDG_CACHE_HOME=$scratch/cache
export OMP_NUM_THREADS=1

daemons=()
clean_up() {
  scancel --name=stitchwork 2>/dev/null || true
  kill "${daemons[@]}" 2>/dev/null || true
  wait
  rm -rf "$scratch"
}
trap clean_up EXIT

await() { # seconds, then a command that must come true within them
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "Timed out waiting for: $*"; tail -n 40 ./*.log; exit 1; }
    sleep 0.5
  done
}
job_shows() { scontrol show job "$job" | grep -E "$1"; }

host=$(hostname -s)
mkdir state spool
cat >slurm.conf <<CONF
ClusterName=loopback
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$scratch/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
ReturnToService=2
SlurmdParameters=config_overrides
NodeName=$host NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=$host Default=YES State=UP
CONF
mungekey --create --keyfile=munge.key
munged --foreground --force --key-file=munge.key --socket="$scratch/munge.socket" --pid-file=munge.pid \
  --seed-file=munge.seed >munge.log 2>&1 &
daemons+=($!)
await 20 test -S munge.socket
slurmctld -D >slurmctld.log 2>&1 &
daemons+=($!)
slurmd -D >slurmd.log 2>&1 &
daemons+=($!)
await 60 bash -c 'sinfo -h -o %t | grep idle'

stitchwork demo_data
fit=(--config "$repository/configs/demo.yaml" --data.size=32 --model.init_args.backbone=test_resnet
  --model.init_args.pretrained=false --trainer.accelerator=cpu --trainer.max_epochs=40)
job=$(sbatch --parsable --ntasks-per-node=2 --cpus-per-task=1 --output=job.log "$repository/scripts/fit.sbatch" "${fit[@]}")
await 300 grep "epoch 1:" job.log

# Bring the limit within the script's five minutes of warning, so that SLURM itself sends the signal.
scontrol update JobId="$job" TimeLimit=5
await 120 job_shows "Restarts=1"
scontrol update JobId="$job" TimeLimit=240
await 600 job_shows "JobState=(COMPLETED|FAILED)"
cat job.log
job_shows "JobState=COMPLETED"
grep "Stopped by SIGUSR1" job.log
grep "Continuing" job.log

stitchwork fit "${fit[@]}" --trainer.devices=2 --trainer.default_root_dir=undisturbed >undisturbed.log
test "$(find runs/demo -mindepth 1 -maxdepth 1 -type d | wc -l)" = 1
python - <<'PYTHON'
import torch

requeued, undisturbed = (torch.load(f"{root}/latest/last.ckpt")["state_dict"] for root in ("runs/demo", "undisturbed"))
torch.testing.assert_close(requeued, undisturbed, rtol=0, atol=0)
print("The requeued run ended with the same weights as an undisturbed one.")
PYTHON
