#!/usr/bin/env bash
# Take an experiment to its report; with no arguments, the demo.
#
#   sbatch jobs/train_ensemble.sh [EXPERIMENT [DIR]] [--set KEY=VALUE]...
#
# Each GPU trains whole members, and takes the next one that is free. So sbatch's own options spread the work:
#
#   sbatch --array=1-8 jobs/train_ensemble.sh ...                       eight jobs of one GPU
#   sbatch --nodes=2 --gres=gpu:4 jobs/train_ensemble.sh ...            one job of eight GPUs
#   sbatch --gres=none --cpus-per-task=32 jobs/train_ensemble.sh ...    no GPU
#
# Two minutes before its time limit, a job saves and requeues itself. The last one scores and writes the report.
#
#SBATCH --job-name=hpcml
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR2@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
PATH=$PATH:$PWD/.venv/bin  # where make installs hpcml; an active environment comes first
# From Slurm 23.11, srun inherits --cpus-per-task through these, and that overrides --whole.
unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK

# One independent task on each node, with all that the job has there.
exec srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole --mpi=none --kill-on-bad-exit=0 --wait=0 \
    hpcml batch "$@"
