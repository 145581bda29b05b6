#!/usr/bin/env bash
# Build Horovod against the torch and the MPI of the active environment, and install it there.
#
#   slurm/install_horovod.sh [WHEEL_CACHE]
#
# Needs torch, an MPI with its headers (mpicxx on PATH), CMake and a C++20 compiler. A torch for CUDA also needs nvcc,
# unless ALLOW_CPU_ONLY=1. PYTHON and CXX choose the interpreter and the compiler. Horovod's own variables pass through:
# for GPUs, set HOROVOD_GPU_OPERATIONS=NCCL and HOROVOD_NCCL_HOME. Run it again after changing torch, MPI or CUDA.
set -euo pipefail

python=${PYTHON:-python}
version=0.28.1

refuse() {
    echo "$*" >&2
    exit 2
}

for tool in mpicxx mpirun cmake "${CXX:-g++}"; do
    command -v "$tool" >/dev/null || refuse "Building Horovod needs $tool on PATH."
done
compiler=$(command -v "${CXX:-g++}")

torch_cuda=$("$python" -c 'import torch; print(torch.version.cuda or "")')
cuda=
if [[ $torch_cuda ]]; then
    # After Horovod's own variable, this is the order in which torch looks.
    nvcc=$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)
    home=${HOROVOD_CUDA_HOME:-${CUDA_HOME:-${CUDA_PATH:-${nvcc%/bin/nvcc}}}}
    if [[ -x $home/bin/nvcc ]]; then
        cuda=$home
        release=$("$cuda/bin/nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
        [[ ${release%%.*} == "${torch_cuda%%.*}" ]] ||
            refuse "This torch is for CUDA $torch_cuda, but $cuda has CUDA $release. Load a CUDA ${torch_cuda%%.*}."
        # Horovod's CMake reads the first, but builds for the CPU unless torch finds a toolkit too.
        export HOROVOD_CUDA_HOME=$cuda CUDA_HOME=$cuda
        # Horovod would give nvcc the wrapper below, whose -std clashes with the one that nvcc parses.
        export CUDAHOSTCXX=${CUDAHOSTCXX:-$compiler}
        # Horovod asks nvcc for C++11, in which it cannot parse GCC 14's headers. Here too the last -std counts.
        export NVCC_APPEND_FLAGS="${NVCC_APPEND_FLAGS:-} -std=c++17"
    elif [[ ${ALLOW_CPU_ONLY:-} != 1 ]]; then
        refuse "This torch is for CUDA $torch_cuda, but there is no $home/bin/nvcc, so Horovod could not sum on GPUs." \
            "Load CUDA's module or set HOROVOD_CUDA_HOME. To train on CPUs only, set ALLOW_CPU_ONLY=1."
    fi
fi
# Even for the CPU, Horovod's CMake tries the nvcc that this names.
[[ $cuda ]] || unset HOROVOD_CUDA_HOME

# A wheel fits only what it was built with. Versions count as well as paths, since sites upgrade in place.
build=$({
    "$python" -c 'import sys, torch; print(sys.version, torch.__version__)'
    cat "$0"
    mpicxx -show
    mpirun --version
    echo "$compiler"
    "$compiler" --version
    if [[ $cuda ]]; then
        "$cuda/bin/nvcc" --version
        "$CUDAHOSTCXX" --version
        IFS=: read -ra prefixes <<<"${HOROVOD_NCCL_HOME:-}:${NCCL_ROOT:-}:${CMAKE_PREFIX_PATH:-}:$cuda:/usr/local:/usr"
        cat "${HOROVOD_NCCL_INCLUDE:-}/nccl.h" "${prefixes[@]/%//include/nccl.h}" 2>/dev/null || true
    fi
    env | grep -E '^(HOROVOD_|NVCC_|CXXFLAGS=|LDFLAGS=)' | sort || true
} | cksum | cut -d' ' -f1)
wheels=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/hpcml}/horovod-$version-$build

"$python" -m pip install --quiet setuptools wheel packaging cloudpickle psutil pyyaml cffi mpi4py

if ! compgen -G "$wheels/horovod-*.whl" >/dev/null; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    # Horovod asks for C++14 and strips -std from CXXFLAGS, while torch's headers need C++20.
    # The compiler obeys the last -std it is given, so a wrapper appends one.
    flags="-std=c++20 -g0"
    # From GCC 13, these headers no longer come with others, as Horovod expects.
    flags+=" -include cstdint -include stdexcept -include string"
    # From GCC 14, the span class of the bundled FlatBuffers does not compile.
    flags+=" -DFLATBUFFERS_USE_STD_SPAN"
    printf '#!/bin/sh\nexec %q "$@" %s\n' "$compiler" "$flags" >"$scratch/c++20"
    chmod +x "$scratch/c++20"
    # Horovod asks the first nvcc on PATH which architectures to build for.
    [[ -z $cuda ]] || ln -s "$cuda/bin/nvcc" "$scratch/nvcc"
    # Gloo is left out because its bundled copy does not configure under CMake 4.
    PATH=$scratch:$PATH CXX=$scratch/c++20 MAKEFLAGS=${MAKEFLAGS:--j$(nproc)} \
        HOROVOD_WITH_PYTORCH=1 HOROVOD_WITH_MPI=1 HOROVOD_WITHOUT_GLOO=1 \
        HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1 \
        "$python" -m pip wheel --no-deps --no-build-isolation --no-cache-dir \
        --wheel-dir "$wheels" "horovod==$version"
fi

"$python" -m pip install --quiet --no-deps --force-reinstall "$wheels"/horovod-*.whl
"$python" - "$cuda" <<'PYTHON'
import sys

import horovod.torch.mpi_ops as hvd  # horovod.torch hides the reason for a failed load

if not hvd.mpi_built() or (sys.argv[1] and not hvd.cuda_built()):
    sys.exit("Horovod was built without MPI or without CUDA.")
gpus = "with CUDA and NCCL" if hvd.nccl_built() else "with CUDA but without NCCL"
print(f"Horovod is installed, {gpus if hvd.cuda_built() else 'for CPUs only'}.")
PYTHON
