"""Checking an installation before it costs an allocation. Under mpirun or srun, it checks that launch."""

import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hpcml import scheduler
from hpcml.cluster.profile import Profile
from hpcml.errors import InputError
from hpcml.training import cards
from hpcml.training.horovod_build import check_horovod, uses_horovod
from hpcml.training.replicas import connect
from hpcml.workers import placement

_V100 = (7, 0)
_SECONDS_FOR_A_LAUNCH = 120
_MEGABYTES_A_SUM = 32  # enough that bandwidth, and not latency, sets the time
_TIMED_SUMS = 5
# In one write, since the ranks' outputs mingle.
_SIZE_OF_A_LAUNCH = "import os; from mpi4py import MPI; os.write(1, b'ranks %d;' % MPI.COMM_WORLD.size)"
_SUM_OF_A_LAUNCH = "from hpcml.cluster.doctor import _print_sum; _print_sum()"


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
    with replicas.aborting_on_errors():
        findings = [_finding("torch", _torch), _finding("Horovod", partial(_horovod, profile))]
        # A sum could crash the launch before these findings, which say why, are printed.
        is_sound = not any(replicas.gather(any(finding.is_problem for finding in findings)))
        findings.append(_finding("Slurm", partial(_slurm, profile)))
        if replicas.size == 1:
            findings += _trial_launches(is_sound)
        elif is_sound:
            findings.append(_finding("ranks", _timed_sum))
        if not is_sound:
            findings.append(Finding("ranks", "no sum was tried, because of the problems above"))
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
    # torch.cuda.get_arch_list() is empty on a login node, which has no GPU.
    architectures = (torch._C._cuda_getArchFlags() or "").split() if torch.version.cuda else []
    text = judge_torch(torch.__version__, architectures, "v100" in _describe_nodes("%G %f"))
    if cards.has_driver() and os.environ.get("CUDA_VISIBLE_DEVICES"):
        raise InputError(f"{text}. Install a build of torch for this driver's CUDA version, which nvidia-smi shows.")
    return f"{text}, although an NVIDIA driver is installed" if cards.has_driver() else text


def _describe_nodes(fields: str) -> str:
    return scheduler.ask("sinfo", "--noheader", f"--format={fields}").lower() if scheduler.is_present() else ""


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


def _horovod(profile: Profile | None) -> str:
    if not uses_horovod("auto"):
        return "not installed, so ranks use torch.distributed; slurm/install_horovod.sh builds it"
    check_horovod()
    from horovod.torch import cuda_built, mpi_built, nccl_built

    if not mpi_built():
        raise InputError("it was built without MPI. Run slurm/install_horovod.sh.")
    if cuda_built():
        route = "and NCCL" if nccl_built() else "but without NCCL, so MPI carries the gradients"
        return f"built for this torch, with CUDA {route}"
    # A login node has no GPU of its own.
    if profile.gpus_per_node if profile else "gpu" in _describe_nodes("%G"):
        raise InputError(
            "it was built without CUDA, so it cannot sum on the GPUs. "
            "Load CUDA's module and run slurm/install_horovod.sh, with a build of torch for CUDA."
        )
    return "built for this torch, for CPUs only"


def _trial_launches(with_sum: bool) -> list[Finding]:
    if not importlib.util.find_spec("mpi4py"):
        return [Finding("MPI", "mpi4py is not installed; only a launch of several ranks needs it")]
    if not shutil.which("mpirun") or scheduler.JobStep.current():
        return [Finding("MPI", "not tried; to check it, run: srun --mpi=pmix --ntasks=2 hpcml doctor")]
    meeting = _finding("MPI", _meet)
    return [meeting, _finding("ranks", _sum_on_this_node)] if with_sum and not meeting.is_problem else [meeting]


def _meet() -> str:
    if _mpirun(2, _SIZE_OF_A_LAUNCH, "meet").count("ranks 2;") != 2:
        raise InputError("ranks under mpirun each think they are alone. Load the MPI that mpi4py was built for.")
    return "two ranks under mpirun see each other"


def _sum_on_this_node() -> str:
    gpus = cards.count_gpus()
    # NCCL refuses two ranks on one card, so a lone card is hidden.
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if gpus == 1 else {}
    output = _mpirun(max(2, gpus), _SUM_OF_A_LAUNCH, "sum a tensor", **hidden)
    # NCCL_DEBUG logs to the same stream.
    text = output.partition("<sum>")[2].partition("</sum>")[0]
    return f"{text} (a sum on GPUs needs two of them)" if hidden else text


def _mpirun(ranks: int, code: str, aim: str, **variables: str) -> str:
    line = ["mpirun", "-n", str(ranks), sys.executable, "-P", "-c", code]
    environment = os.environ | {"OMPI_MCA_rmaps_base_oversubscribe": "1"} | variables
    pipe = subprocess.PIPE
    with subprocess.Popen(line, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True) as run:
        try:
            output, errors = run.communicate(timeout=_SECONDS_FOR_A_LAUNCH)
        except subprocess.TimeoutExpired:
            run.terminate()  # a killed mpirun could leave its ranks on the GPUs
            raise InputError(f"{ranks} ranks under mpirun did not {aim} within {_SECONDS_FOR_A_LAUNCH} s.") from None
    if run.returncode:
        raise InputError(f"{ranks} ranks under mpirun cannot {aim}:\n{errors.strip()}")
    return output


def _print_sum() -> None:
    replicas = connect()
    with replicas.aborting_on_errors():
        finding = _finding("ranks", _timed_sum)
    if replicas.is_leader and finding.is_problem:
        sys.exit(finding.text)
    if replicas.is_leader:
        print(f"<sum>{finding.text}</sum>", flush=True)


def _timed_sum() -> str:
    """Sum as training does: on this rank's device and stream, through the same backend."""
    import torch

    from hpcml.training.devices import open_device, wait_for

    replicas = connect()
    resources, places = placement.in_group(replicas)
    device = open_device(resources.gpu, resources.threads)
    replicas.start_backend("auto")
    tensor, seconds = torch.empty(_MEGABYTES_A_SUM * 10**6 // 4, device=device), []
    is_right = True
    for _ in range(1 + _TIMED_SUMS):  # the first opens the connections
        tensor.fill_(replicas.rank + 1)
        wait_for(device)
        replicas.gather(None)  # so that no rank's time includes waiting for another to start
        start = time.perf_counter()
        replicas.sum_(tensor)
        wait_for(device)
        seconds.append(time.perf_counter() - start)
        is_right &= bool((tensor == replicas.size * (replicas.size + 1) // 2).all())
    if not all(replicas.gather(is_right)):
        raise InputError(f"a sum over {replicas.size} ranks through {replicas.backend} is wrong: {places}")
    slowest = max(replicas.gather(statistics.median(seconds[1:])))
    speed = f"{_MEGABYTES_A_SUM} MB in {slowest * 1000:.1f} ms, {_MEGABYTES_A_SUM / slowest:,.0f} MB/s"
    return f"{replicas.size} ranks sum through {replicas.backend} ({speed}): {places}"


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
