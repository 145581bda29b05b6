#!/usr/bin/env bash
# Measure training throughput on synthetic data or an experiment's, and recommend a placement.
#
#   sbatch jobs/benchmark.sh [MODEL...] [--json FILE] [--experiment FILE [--out DIR]]
#
# It compares the placements on one node. With --nodes=2 or more, it then trains one member across all nodes.
#
#SBATCH --job-name=hpcml-bench
#SBATCH --gres=gpu:4
#SBATCH --mincpus=8
#SBATCH --time=01:00:00
set -euo pipefail
PATH=$PATH:$PWD/.venv/bin  # where make installs hpcml; an active environment comes first
# From Slurm 23.11, srun inherits --cpus-per-task through these, and that overrides --whole.
unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK

srun --nodes=1 --ntasks=1 --ntasks-per-node=1 --whole --mpi=none hpcml bench "$@"

if ((SLURM_JOB_NUM_NODES > 1)); then
    per_node=${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
    srun --ntasks=$((SLURM_JOB_NUM_NODES * per_node)) --ntasks-per-node="$per_node" --whole \
        --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 hpcml bench "$@"
fi
