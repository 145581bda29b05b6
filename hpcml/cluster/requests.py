"""Which jobs to ask Slurm for. Jobs claim work as they go, so their sizes decide speed and never results."""

import math
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from hpcml.cluster.profile import Profile
from hpcml.errors import InputError
from hpcml.pipeline.members.member import Member, effort
from hpcml.pipeline.members.trial import trials_of
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.stages import Stage

_SECONDS_WORTH_A_JOB = 600
_MOST_CPU_CORES = 8  # small jobs start sooner, and leave a GPU node's cores to its GPUs
_SCORING_CORES = 4  # for their memory
_INPUT_BYTES_A_RANK = 256 * 2**20
_LOADING_MPI = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI"


@dataclass(frozen=True)
class Request:
    """A job, or an array of equal ones."""

    name: str
    stages: tuple[str, ...]
    members: tuple[str, ...] | None = None
    jobs: int = 1
    nodes: int = 1
    tasks: int = 1  # on each node
    cores: int = 1  # for each task
    gpus: int = 0  # on each node
    megabytes: int = 0  # that each node needs
    must_succeed: bool = False  # or else the later ones are cancelled
    is_after_training: bool = False

    @property
    def ranks(self) -> int:
        return self.nodes * self.tasks

    def __str__(self) -> str:
        counts = {"nodes": self.nodes, "ranks": self.ranks, "cores": self.ranks * self.cores}
        each = ", ".join(f"{name} {count}" for name, count in (counts | {"GPUs": self.nodes * self.gpus}).items())
        memory = f", {self.megabytes / 1024:g} GB a node" if self.megabytes else ""
        return f"{self.name}: {self.jobs} {'job' if self.jobs == 1 else 'jobs, each'} with {each}{memory}"


def waves(plan: Plan, members: Sequence[Member], stages: list[Stage], profile: Profile) -> list[list[Request]]:
    """Group the jobs into waves. Those of one wave run side by side, once the wave before has ended."""
    result: list[list[Request]] = []
    scoring = Request("", (), cores=_cpu_cores(profile, _SCORING_CORES), is_after_training=True)
    for stage in stages:
        if stage.spread == "training":
            result += _training(plan, stage, members, profile)
        elif stage.spread == "search" or (not result and stage.is_settled()):  # the training jobs do the search
            continue
        elif stage.spread == "together":
            result.append([_preprocessing(plan, stage, profile)])
        elif len(stage.items) > 1:
            jobs = min(len(stage.items), profile.max_jobs)
            result.append([replace(scoring, name=stage.name, stages=(stage.name,), jobs=jobs)])
        elif result and (last := result[-1][0]).is_after_training and last.jobs == 1:
            result[-1] = [replace(last, stages=(*last.stages, stage.name))]
        else:
            result.append([replace(scoring, name=stage.name, stages=(stage.name,))])
    return result


def _preprocessing(plan: Plan, stage: Stage, profile: Profile) -> Request:
    size = sum(inputs.bytes for inputs in plan.inputs.values())
    cores = _cpu_cores(profile, max(_SCORING_CORES, math.ceil(size / _INPUT_BYTES_A_RANK)))
    ranks = min(cores, 1 + size // _INPUT_BYTES_A_RANK)
    ranks = ranks if ranks > 1 and _has_mpi(profile) else 1
    return Request(stage.name, (stage.name,), tasks=ranks, cores=cores // ranks, must_succeed=True)


def _training(plan: Plan, stage: Stage, members: Sequence[Member], profile: Profile) -> list[list[Request]]:
    requests = []
    for name, is_network in (("networks", True), ("shallow", False)):
        of_kind = [member for member in members if member.model.row.is_network == is_network]
        if missing := [member for member in of_kind if not member.is_done()]:
            # The shape follows from all members and not from the missing ones, since it sets their threads.
            request = Request(name, (stage.name,), tuple(member.name for member in of_kind))
            request, seats = _shaped(request, plan.experiment.train.ranks, is_network, profile)
            missing += [t for t in trials_of(plan) if t.model.row.is_network == is_network and not t.is_settled()]
            requests.append(replace(request, jobs=_job_count(missing, request, seats, profile)))
    if len(requests) == 2 and profile.max_jobs > 1:
        networks, shallow = requests
        shallow = replace(shallow, jobs=min(shallow.jobs, max(1, profile.max_jobs // 4)))
        return [[replace(networks, jobs=min(networks.jobs, profile.max_jobs - shallow.jobs)), shallow]]
    return [[request] for request in requests]


def _shaped(request: Request, ranks: int, is_network: bool, profile: Profile) -> tuple[Request, int]:
    """Return the request with one job's resources filled in, and how many members such a job trains at once."""
    gpus = profile.gpus_per_node if is_network else 0
    if is_network and ranks > 1:
        # A profile's setup may load an MPI that this shell lacks.
        if profile.mpi == "none" or not (_has_mpi(profile) or (profile.setup and find_spec("mpi4py"))):
            raise InputError(
                f"train.ranks = {ranks} needs mpi4py with an MPI library, and a profile whose 'mpi' is not \"none\"."
            )
        tasks = max(count for count in range(1, (gpus or profile.cores_per_node) + 1) if ranks % count == 0)
        cores = max(1, profile.cores_per_node // (gpus or tasks))
        return replace(request, nodes=ranks // tasks, tasks=tasks, cores=cores, gpus=tasks if gpus else 0), 1
    if gpus:
        taken = gpus if profile.whole_nodes else 1
        return replace(request, gpus=taken, cores=max(1, profile.cores_per_node * taken // gpus)), taken
    cores = _cpu_cores(profile, len(request.members or ()))
    return replace(request, cores=cores), cores


def _job_count(missing: list[Member], request: Request, seats: int, profile: Profile) -> int:
    if profile.members_per_job:
        wanted = len(missing) / profile.members_per_job
    else:
        seconds = sum(_guess_seconds(member, request.gpus > 0) for member in missing)
        wanted = min(len(missing), seconds / _SECONDS_WORTH_A_JOB) / seats
    return min(math.ceil(wanted), profile.max_jobs)


def _guess_seconds(member: Member, is_on_gpu: bool) -> float:
    """Guess a member's training time to an order of magnitude, to decide how many members share a job."""
    model = member.model.for_samples(member.plan.expected_samples)
    return 10 + 0.005 * model.steps() + effort(model) * (1e-4 if is_on_gpu else 2e-3)


def _cpu_cores(profile: Profile, useful: int) -> int:
    return profile.cores_per_node if profile.whole_nodes else min(profile.cores_per_node, _MOST_CPU_CORES, useful)


def _has_mpi(profile: Profile) -> bool:
    """mpi4py's wheels install without an MPI library, and fail only when they look for one."""
    if profile.mpi == "none":
        return False
    return not subprocess.run([sys.executable, "-P", "-c", _LOADING_MPI], capture_output=True).returncode
