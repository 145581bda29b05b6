"""Checking an installation before it costs an allocation. Under mpirun or srun, it checks that launch."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hpcml import scheduler
from hpcml.cluster.profile import Profile
from hpcml.errors import InputError
from hpcml.training import cards
from hpcml.training.replicas import check_horovod, connect, uses_horovod
from hpcml.workers import placement

_V100 = (7, 0)
_SECONDS_FOR_A_LAUNCH = 60
# In one write, since the ranks' outputs mingle.
_SIZE_OF_A_LAUNCH = "import os; from mpi4py import MPI; os.write(1, b'ranks %d;' % MPI.COMM_WORLD.size)"


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    is_problem: bool = False

    def __str__(self) -> str:
        return f"{'PROBLEM' if self.is_problem else 'ok':<8}{self.subject:<9}{self.text}"


def examine(profile: Profile | None) -> list[Finding]:
    """Run the checks on every rank. The leader returns the findings of all, and the others return none."""
    try:
        replicas = connect()
        replicas.refuse_lone_tasks()
    except InputError as problem:
        return [Finding("ranks", str(problem), True)]
    checks: dict[str, Callable[[], str]] = {"torch": _torch, "Horovod": _horovod, "Slurm": partial(_slurm, profile)}
    with replicas.aborting_on_errors():
        findings = [_finding(subject, check) for subject, check in checks.items()]
        findings.append(_finding("ranks", _this_launch) if replicas.size > 1 else _finding("MPI", _mpirun))
        everyone = replicas.gather(findings)
    return list(dict.fromkeys(finding for of_rank in everyone for finding in of_rank)) if replicas.is_leader else []


def _finding(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, check())
    except InputError as problem:
        return Finding(subject, str(problem), True)


def _torch() -> str:
    import torch

    if torch.cuda.is_available():
        names = [torch.cuda.get_device_name(gpu) for gpu in range(cards.count_gpus())]
        for gpu, name in enumerate(names):
            try:
                ones = torch.ones(1, 1, 3, 3, device=f"cuda:{gpu}")
                torch.nn.functional.conv2d(ones, ones).item()
            except RuntimeError as error:
                raise InputError(f"a convolution fails on GPU {gpu}, {name}: {error}") from None
        return f"{torch.__version__} runs on {', '.join(names)}"
    nodes = scheduler.ask("sinfo", "--noheader", "--format=%G %f") if scheduler.is_present() else ""
    # torch.cuda.get_arch_list() is empty on a login node, which has no GPU.
    architectures = (torch._C._cuda_getArchFlags() or "").split() if torch.version.cuda else []
    text = judge_torch(torch.__version__, architectures, "v100" in nodes.lower())
    if cards.has_driver() and os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise InputError(f"{text}. Install a build of torch for this driver's CUDA version, which nvidia-smi shows.")
    return f"{text}, although an NVIDIA driver is installed" if cards.has_driver() else text


def judge_torch(version: str, architectures: list[str], cluster_has_v100: bool) -> str:
    """Say whether this torch build would run on V100s, judged from a machine on which it sees no GPU."""
    from hpcml.training.devices import check_kernels

    try:
        check_kernels(_V100, architectures)
    except InputError:
        remedy = "install torch 2.10, or a cu126 build up to 2.14"
        if cluster_has_v100:
            raise InputError(f"{version} has no kernels for this cluster's V100s. To use them, {remedy}.") from None
        return f"{version} has no V100 kernels (for those, {remedy}) and sees no GPU here"
    return f"{version} has V100 kernels and sees no GPU here"


def _horovod() -> str:
    if not uses_horovod("auto"):
        return "not installed, so ranks use torch.distributed; slurm/install_horovod.sh builds it"
    check_horovod()
    from horovod.torch import mpi_built, nccl_built

    if not mpi_built():
        raise InputError("it was built without MPI. Run slurm/install_horovod.sh.")
    return f"built for this torch, {'with NCCL' if nccl_built() else 'without NCCL, so gradients cross the host'}"


def _mpirun() -> str:
    if not importlib.util.find_spec("mpi4py"):
        return "mpi4py is not installed; only a launch of several ranks needs it"
    if not shutil.which("mpirun") or scheduler.JobStep.current():
        return "not tried; to check it, run: srun --mpi=pmix --ntasks=2 hpcml doctor"
    line = ["mpirun", "-n", "2", sys.executable, "-P", "-c", _SIZE_OF_A_LAUNCH]
    environment = os.environ | {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    try:
        launch = subprocess.run(
            line,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SECONDS_FOR_A_LAUNCH,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"two ranks under mpirun did not meet within {_SECONDS_FOR_A_LAUNCH} s.") from None
    if launch.returncode:
        raise InputError(f"mpirun cannot start two ranks:\n{launch.stderr.strip()}")
    if launch.stdout.count("ranks 2;") != 2:
        raise InputError("ranks under mpirun each think they are alone. Load the MPI that mpi4py was built for.")
    return "two ranks under mpirun see each other"


def _this_launch() -> str:
    import torch

    replicas = connect()
    _, places = placement.in_group(replicas)
    replicas.start_backend("auto")
    count = torch.ones(1)
    replicas.sum_(count)
    if count.item() != replicas.size:
        raise InputError(f"a sum over {replicas.size} ranks reached {count.item():g} of them.")
    return f"{replicas.size} ranks sum through {replicas.backend}: {places}"


def _slurm(profile: Profile | None) -> str:
    if not scheduler.is_present():
        return "not found, so 'hpcml submit' runs on this machine"
    if profile:
        partitions = scheduler.ask("sinfo", "--noheader", "--all", "--format=%R").split()
        for name in ",".join(filter(None, [profile.partition, profile.cpu_partition])).split(","):
            if name and name not in partitions:
                raise InputError(f"the profile's partition '{name}' is not among {', '.join(partitions)}.")
        flavours = subprocess.run(["srun", "--mpi=list"], capture_output=True, text=True)
        # Versions differ in the stream that they print it on.
        if profile.mpi not in (listed := flavours.stdout + flavours.stderr).replace(",", " ").split():
            raise InputError(f"srun does not offer the profile's mpi, '{profile.mpi}'. {' '.join(listed.split())}")
    configuration = scheduler.configuration()
    return f"{configuration['SLURM_VERSION']} answers on cluster '{configuration['ClusterName']}'"
