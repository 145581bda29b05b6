#!/usr/bin/env bash
# Build Horovod against the torch and the MPI of the active environment, and install it there.
#
#   slurm/install_horovod.sh [WHEEL_CACHE]
#
# Needs torch, an MPI with its headers (mpicxx on PATH), CMake and a C++20 compiler.
# PYTHON chooses the interpreter. Horovod's own variables pass through: on GPU nodes, set
# HOROVOD_GPU_OPERATIONS=NCCL and HOROVOD_NCCL_HOME. Run it again after changing torch or MPI.
set -euo pipefail

python=${PYTHON:-python}
version=0.28.1

for tool in mpicxx cmake "${CXX:-g++}"; do
    command -v "$tool" >/dev/null || { echo "Building Horovod needs $tool on PATH." >&2; exit 2; }
done

# A wheel fits only the torch, Python, MPI and options that it was built with.
build=$({
    "$python" -c 'import sys, torch; print(sys.version, torch.__version__)'
    mpicxx -show
    mpirun --version
    env | grep '^HOROVOD_' | sort || true
} | cksum | cut -d' ' -f1)
wheels=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/hpcml}/horovod-$version-$build

"$python" -m pip install --quiet setuptools wheel packaging cloudpickle psutil pyyaml cffi mpi4py

if ! compgen -G "$wheels/horovod-*.whl" >/dev/null; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    # Horovod asks for C++14 and strips -std from CXXFLAGS, while torch's headers need C++20.
    # The compiler obeys the last -std it is given, so a wrapper appends one.
    printf '#!/bin/sh\nexec %q "$@" -std=c++20 -g0\n' "${CXX:-g++}" >"$scratch/c++20"
    chmod +x "$scratch/c++20"
    # Gloo is left out because its bundled copy does not configure under CMake 4.
    CXX=$scratch/c++20 MAKEFLAGS=${MAKEFLAGS:--j$(nproc)} \
        HOROVOD_WITH_PYTORCH=1 HOROVOD_WITH_MPI=1 HOROVOD_WITHOUT_GLOO=1 \
        HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1 \
        "$python" -m pip wheel --no-deps --no-build-isolation --no-cache-dir \
        --wheel-dir "$wheels" "horovod==$version"
fi

"$python" -m pip install --quiet --no-deps --force-reinstall "$wheels"/horovod-*.whl
"$python" -c 'import horovod.torch as hvd; assert hvd.mpi_built(); print("Horovod is installed.")'
