"""The sum that `hpcml doctor` times, and the script that builds Horovod."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT, command

from hpcml import InputError
from hpcml.cluster import doctor
from hpcml.training import cards

MPIRUN = ["mpirun", "-n", "3"]


@pytest.fixture
def cpu_horovod():
    if subprocess.run([sys.executable, "-c", "import horovod.torch as h; exit(h.cuda_built())"]).returncode:
        pytest.skip("needs a Horovod without CUDA")


@pytest.mark.needs("horovod")
@pytest.mark.parametrize(("launcher", "ranks"), [([], 2), (MPIRUN, 3)])
def test_doctor_times_a_sum_of_several_ranks_on_a_node(launcher, ranks):
    findings = command("doctor", launcher=launcher, status=None).stdout
    pattern = rf"^ok +ranks +{ranks} ranks sum through horovod \(32 MB in (\S+) ms, (\S+) MB/s\): (.*)$"
    ((milliseconds, speed, places),) = re.findall(pattern, findings, re.M)
    assert float(speed.replace(",", "")) == pytest.approx(32_000 / float(milliseconds), rel=0.05, abs=1)
    assert places.count(" CPU") == ranks


@pytest.mark.gpu
@pytest.mark.needs("mpi")
def test_doctor_sums_on_every_gpu():
    gpus, findings = cards.count_gpus(), command("doctor", status=None).stdout
    assert re.search(rf"^ok +ranks .*MB/s.*{f'GPU {gpus - 1}' if gpus > 1 else 'needs two of them'}", findings, re.M)


@pytest.mark.needs("horovod")
@pytest.mark.usefixtures("cpu_horovod")
@pytest.mark.parametrize("launcher", [[], MPIRUN])
def test_a_horovod_without_cuda_is_a_problem_where_there_are_gpus(launcher):
    findings = command("doctor", "--profile", ROOT / "slurm/v100.toml", launcher=launcher, status=1).stdout
    assert re.search(r"PROBLEM Horovod .*without CUDA.*install_horovod.sh", findings)
    assert "no sum was tried" in findings


@pytest.mark.needs("horovod")
@pytest.mark.usefixtures("cpu_horovod")
def test_a_horovod_without_cuda_suits_a_cluster_of_cpus():
    assert "for CPUs only" in doctor._horovod(doctor.Profile.load(ROOT / "slurm/cpu.toml"))


@pytest.mark.needs("horovod")
def test_a_wrong_sum_on_one_rank_is_reported():
    fault = (
        "from hpcml.training.replicas import connect; group = connect(); real = group.sum_;"
        "group.sum_ = lambda tensor: (real(tensor), tensor[-1:].add_(group.rank));"
    )
    with pytest.raises(InputError, match="a sum over 2 ranks through horovod is wrong"):
        doctor._mpirun(2, fault + doctor._SUM_OF_A_LAUNCH, "sum a tensor")


@pytest.mark.needs("mpi")
def test_a_hung_launch_is_ended(monkeypatch):
    monkeypatch.setattr(doctor, "_SECONDS_FOR_A_LAUNCH", 1)
    with pytest.raises(InputError, match="did not meet within 1 s"):
        doctor._mpirun(2, "import time; time.sleep(600)", "meet")


class Site:
    """Stand-ins for a site's tools. Its pip builds nothing, and prints what a build would be given."""

    def __init__(self, folder):
        self.folder = folder
        for tool in ("mpicxx", "mpirun", "cmake", "g++"):
            self.tool(f"bin/{tool}", "echo 1")
        self.tool("cuda/bin/nvcc", "echo 'Cuda compilation tools, release 12.8, V12.8.93'")
        self.tool("nccl/include/nccl.h", "#define NCCL_MINOR 27")
        self.tool(
            "bin/python",
            """case "$*" in
                *torch.version.cuda*) echo 12.8 ;;
                *"pip wheel"*) echo "build: CUDA_HOME=$CUDA_HOME CUDAHOSTCXX=$CUDAHOSTCXX"
                    mkdir -p "$8" && touch "$8/horovod-0.whl" ;;
            esac""",
        )

    def tool(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def install(self, status=0, **variables):
        environment = {
            "PATH": f"{self.folder}/bin:{os.defpath}",
            "HOROVOD_CUDA_HOME": f"{self.folder}/cuda",
            "HOROVOD_NCCL_HOME": f"{self.folder}/nccl",
        }
        line = [ROOT / "slurm/install_horovod.sh", self.folder / "wheels"]
        result = subprocess.run(line, env=environment | variables, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_nvcc_gets_the_real_compiler_and_torch_the_same_toolkit(site, tmp_path):
    assert f"CUDA_HOME={tmp_path}/cuda CUDAHOSTCXX={tmp_path}/bin/g++" in site.install()


def test_a_torch_for_cuda_needs_nvcc(site, tmp_path):
    (tmp_path / "cuda/bin/nvcc").unlink()
    assert re.search(r"no \S+/nvcc.*ALLOW_CPU_ONLY=1", site.install(status=2))
    assert "build:" in site.install(ALLOW_CPU_ONLY="1")


def test_a_toolkit_of_another_major_version_is_refused(site):
    site.tool("cuda/bin/nvcc", "echo 'Cuda compilation tools, release 13.0, V13.0.88'")
    assert "has CUDA 13.0. Load a CUDA 12." in site.install(status=2)


@pytest.mark.parametrize("tool", ["bin/g++", "bin/mpicxx", "bin/mpirun", "cuda/bin/nvcc", "nccl/include/nccl.h"])
def test_a_wheel_is_reused_until_a_tool_changes_in_place(site, tool):
    assert "build:" in site.install()
    assert "build:" not in site.install()
    site.tool(tool, "echo 'release 12.9, V12.9.86'")
    assert "build:" in site.install()
