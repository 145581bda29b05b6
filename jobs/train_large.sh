#!/usr/bin/env bash
# Take an experiment to its report, with all GPUs of all nodes on one member at a time, through Horovod.
#
#   sbatch jobs/train_large.sh [EXPERIMENT [DIR]] [--set KEY=VALUE]...
#
# There is one rank for each GPU of --nodes and --gres, unless --ntasks-per-node is given. With --array, each job
# takes its own members. Small networks train faster with train_ensemble.sh; benchmark.sh shows which is which.
#
#SBATCH --job-name=hpcml-large
#SBATCH --nodes=2
#SBATCH --gres=gpu:4
#SBATCH --mincpus=8
#SBATCH --time=12:00:00
#SBATCH --signal=USR2@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
PATH=$PATH:$PWD/.venv/bin  # where make installs hpcml; an active environment comes first
# From Slurm 23.11, srun inherits --cpus-per-task through these, and that overrides --whole.
unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK

per_node=${SLURM_NTASKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-1}}
ranks=$((SLURM_JOB_NUM_NODES * per_node))
# Naming the ranks makes hpcml refuse a launch in which they do not find each other.
exec srun --ntasks=$ranks --ntasks-per-node="$per_node" --whole --mpi="${SLURM_MPI_TYPE:-pmix}" --kill-on-bad-exit=1 \
    hpcml batch --set train.ranks=$ranks "$@"
