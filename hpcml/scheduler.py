"""What Slurm says about jobs. All of it comes from the controller, so it needs no accounting."""

import functools
import math
import os
import re
import shutil
import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass

from hpcml.errors import SlurmError

# Any other state, those of later versions too, counts as one in which the job's processes may live.
ENDED = (
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
)  # fmt: skip
_FIELDS = ("JobArrayID", "State", "RestartCnt", "SubmitTime", "PreemptTime", "TimeLeft", "Reason")
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # salloc's shell, for one
_SECONDS_BETWEEN_QUESTIONS = 30


@dataclass(frozen=True)
class QueuedJob:
    id: str  # such as "12", or "12_3" in an array
    state: str
    restarts: int
    submitted: int  # seconds since 1970; a requeue sets it anew
    is_preempted: bool
    time_left: str
    reason: str

    @property
    def is_active(self) -> bool:
        return self.state not in ENDED

    @property
    def has_failed(self) -> bool:
        return self.state in ENDED and self.state not in ("COMPLETED", "CANCELLED")

    @property
    def array(self) -> str:
        return array_of(self.id)


@dataclass(frozen=True)
class JobStep:
    """Where a process runs in Slurm."""

    cluster: str
    job: str
    restarts: int
    number: int | None  # None outside srun
    user: int

    @classmethod
    def current(cls) -> "JobStep | None":
        environment = os.environ
        if not (job := environment.get("SLURM_JOB_ID")):
            return None
        if "SLURM_ARRAY_TASK_ID" in environment:
            job = f"{environment['SLURM_ARRAY_JOB_ID']}_{environment['SLURM_ARRAY_TASK_ID']}"
        number = int(environment.get("SLURM_STEP_ID", _FIRST_SPECIAL_STEP))
        return cls(
            environment.get("SLURM_CLUSTER_NAME", ""),
            job,
            int(environment.get("SLURM_RESTART_COUNT", 0)),
            number if 0 <= number < _FIRST_SPECIAL_STEP else None,
            os.getuid(),
        )

    @property
    def id(self) -> str:
        return self.job if self.number is None else f"{self.job}.{self.number}"

    def queued(self) -> QueuedJob | None:
        return next((job for job in queue([self.job]) if job.id == self.job), None)

    def is_over(self) -> bool:
        """Tell whether Slurm shows that the step has ended. Workers ask often, so the answer is cached for seconds."""
        return _is_over(self, int(time.monotonic() / _SECONDS_BETWEEN_QUESTIONS))


@functools.lru_cache(maxsize=4096)
def _is_over(step: JobStep, _period: int) -> bool:
    try:
        is_hidden = "jobs" in configuration()["PrivateData"] and step.user != os.getuid()
        if step.cluster != cluster_name() or is_hidden:
            return False
        jobs, steps = _running(step.user, _period)
        if (step.job, step.restarts) in jobs and (step.number is None or step.id in steps):
            return False
        # That list may be older than the step, so only a question of its own can show that the step has ended.
        job = step.queued()
        if not job or not job.is_active:
            return True
        if job.state == "COMPLETING":  # requeued or not, its processes may still be saving
            return False
        if job.restarts != step.restarts:
            return True
        return step.number is not None and step.id not in _steps(f"--jobs={step.job}")
    except SlurmError:
        return False


@functools.lru_cache(maxsize=8)
def _running(user: int, _period: int) -> tuple[set[tuple[str, int]], set[str]]:
    """A user's jobs with their restarts, and their steps. Two questions serve all claims."""
    return {(job.id, job.restarts) for job in _jobs(f"--user={user}") if job.is_active}, _steps(f"--user={user}")


def _steps(which: str) -> set[str]:
    # Without --all, only root sees the steps on a hidden partition.
    return set(ask("squeue", "--noheader", "--all", "--steps", which, "--format=%i").split())


def array_of(job: str) -> str:
    """The id that sbatch gave, which all tasks of an array share."""
    return job.partition("_")[0]


def is_present() -> bool:
    """Tell whether Slurm is here. A silent controller raises an error, lest the work run on the login node."""
    if not shutil.which("sbatch"):
        return False
    try:
        configuration()
    except SlurmError as error:
        if "configuration source" in str(error):  # the commands are installed, and belong to no cluster
            return False
        raise
    return True


def cluster_name() -> str:
    return configuration()["ClusterName"]


def configuration() -> dict[str, str]:
    return _configuration(os.environ.get("SLURM_CONF"))


@functools.cache
def _configuration(_file: str | None) -> dict[str, str]:
    lines = (line.partition("=") for line in ask("scontrol", "show", "config").splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def memory_of(partition: str | None, cores: int, gpus: int) -> tuple[float, int]:
    """Return the megabytes on a node that a job gets without asking, and the most that it can ask for."""
    described = (
        dict(re.findall(r"(\w+)=(\S*)", line)) for line in ask("scontrol", "-ao", "show", "partition").splitlines()
    )
    first = (partition or "").partition(",")[0]
    own = next((p for p in described if (p["PartitionName"] == first if first else p["Default"] == "YES")), None)
    if not own or "MEMORY" not in configuration().get("SelectTypeParameters", ""):
        return math.inf, 0  # a job may then use all that the node has
    nodes = ask("sinfo", "--noheader", "--exact", f"--partition={own['PartitionName']}", "--format=%m")
    most = max(map(int, re.findall(r"\d+", nodes)), default=0)
    limits = (settings.get("MaxMemPerNode", "") for settings in (own, configuration()))
    most = min(most, next((int(limit) for limit in limits if limit.isdecimal()), most))
    for settings in (own, configuration()):
        a_gpu = re.search(r"DefMemPerGPU=(\d+)", settings.get("JobDefaults", ""))
        of_cores, of_node = settings.get("DefMemPerCPU"), settings.get("DefMemPerNode")
        for count, default in ((gpus, a_gpu and a_gpu[1]), (cores, of_cores), (1, of_node)):
            if count and default and default.isdecimal():
                return count * int(default), most
    return 0, most  # without a default, Slurm gives the job a whole node's memory, and so lets no other job run there


def queue(ids: Collection[str]) -> list[QueuedJob]:
    """An array's id stands for all its tasks. Slurm forgets a job some minutes after its end."""
    return _jobs(f"--jobs={','.join(ids)}") if ids else []


def _jobs(which: str) -> list[QueuedJob]:
    fields = ",".join(f"{field}:|" for field in _FIELDS)
    try:
        table = ask("squeue", "--noheader", "--all", "--array", "--states=all", which, f"--Format={fields}")
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return []
        raise
    rows = (line.split("|")[: len(_FIELDS)] for line in table.splitlines())
    return [
        QueuedJob(name, state, int(restarts), int(submitted), preempted.isdigit(), left, reason)
        for name, state, restarts, submitted, preempted, left, reason in rows
    ]


def ask(*command: str) -> str:
    """The output of one of Slurm's commands."""
    # Users' own defaults, such as SQUEUE_PARTITION, would hide jobs.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_", "SINFO_"))}
    environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        result = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError as error:
        raise SlurmError(f"cannot run {command[0]}: {error.strerror}.") from None
    if result.returncode:
        raise SlurmError(f"{command[0]} failed: {(result.stderr or result.stdout).strip()}")
    return result.stdout
