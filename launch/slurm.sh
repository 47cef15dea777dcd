#!/usr/bin/env bash
# From an activated environment that every node sees:
#   sbatch launch/slurm.sh experiment=cas cluster=multi_node run=/shared/runs/cas
# Slurm queues a pre-empted job again with the same arguments, and so the same run folder.
# Ten minutes before the time limit, the run is told to save and stop.
#SBATCH --job-name=cas
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --signal=B:TERM@600
#SBATCH --open-mode=append
set -euo pipefail
[[ " $*" == *" run="* ]] || { echo "give run=DIR, so that a retry finds its folder" >&2; exit 2; }

export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$HOME/.ray/auth_token
head=$(hostname) # this script runs on the first node
srun --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" launch/node.sh --head &
for _ in {1..60}; do
    ray health-check --address="$head:6379" 2>/dev/null && break
    sleep 2
done
if ((SLURM_NNODES > 1)); then
    srun --nodes=$((SLURM_NNODES - 1)) --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" \
        launch/node.sh --address="$head:6379" &
fi
exec python -m cas_dist train cluster.address="$head:6379" cluster.wait_s=300 "$@"
