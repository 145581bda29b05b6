"""Queueing a run's jobs through submitit."""

import functools
import os
import re
import shlex
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import SlurmInfoWatcher

from hpcml import scheduler
from hpcml.cluster import needs
from hpcml.cluster.estimate import estimate
from hpcml.cluster.profile import Profile, minutes
from hpcml.cluster.requests import Request, waves
from hpcml.cluster.submission import Submission
from hpcml.cluster.tasks import SubmittedTask
from hpcml.errors import SlurmError
from hpcml.experiment import Experiment
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.planning import found_by, preview
from hpcml.pipeline.stages import stages_of
from hpcml.store import removing
from hpcml.store.folder import RunFolder
from hpcml.training.replicas import RANK_VARIABLES
from hpcml.workers.progress import Log

NOTHING_MISSING = "Nothing is missing, so there is nothing to submit."
_WARNING_SECONDS = 120
_SECONDS_BETWEEN_QUESTIONS = 5


class _QueueWatcher(SlurmInfoWatcher):
    """Follows jobs through squeue. Submitit asks sacct, and without accounting waits for a killed job for ever."""

    def get_info(self, job_id: str, mode: str = "standard") -> dict[str, str]:
        period = time.monotonic() // (1e-3 if mode == "force" else _SECONDS_BETWEEN_QUESTIONS)
        return {"JobID": job_id, "State": _states(scheduler.array_of(job_id), period).get(job_id, "ENDED")}

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        return self.get_state(job_id, mode) in ("ENDED", *scheduler.ENDED)


@functools.lru_cache(maxsize=64)
def _states(array: str, _period: float) -> dict[str, str]:
    return {job.id: job.state for job in scheduler.queue([array])}


class _Job(submitit.SlurmJob[None]):
    watcher = _QueueWatcher()


class _Executor(submitit.SlurmExecutor):
    @classmethod
    def affinity(cls) -> int:
        return 2  # a dry run needs no Slurm

    def script(self, jobs: int) -> str:
        self.parameters |= {"map_count": jobs} if jobs > 1 else {}
        return self._make_submission_file_text(self._submitit_command_str, "")


def describe(
    experiment: Experiment, folder: RunFolder, profile: Profile, force: bool, measured: Path | None = None
) -> str:
    """The plan, its memory, disk and device hours, and the job scripts. Nothing is written."""
    plan = preview(experiment, folder, force, Log())
    ordered = list(_in_order(_waves(plan, profile)))
    hours = estimate(plan, profile.gpus_per_node > 0, measured)
    disk = needs.disk(plan, [request for request, _ in ordered])
    names = {request.name: f"{request.name.upper()}_ID" for request, _ in ordered}
    logs = _plain_name(_new_submission(folder).path)
    scripts = [_executor(request, after, names, profile, logs).script(request.jobs) for request, after in ordered]
    lines = [f"{request}{'; after ' if after else ''}{', '.join(r.name for r in after)}" for request, after in ordered]
    return "\n\n".join(filter(None, ["\n".join(lines), disk, hours, *scripts])) if ordered else NOTHING_MISSING


def submit(experiment: Experiment, folder: RunFolder, profile: Profile, force: bool) -> list[submitit.Job[None]]:
    """Queue the jobs for all missing work. If Slurm refuses one, the others are cancelled."""
    plan = preview(experiment, folder, force, Log())
    if not (ordered := list(_in_order(_waves(plan, profile)))):
        Log().note(NOTHING_MISSING)
        return []
    submission = _new_submission(folder)
    submission.begin(plan.experiment, *found_by(plan))
    if (logs := _plain_name(submission.path)) != submission.path:
        logs.parent.mkdir(parents=True, exist_ok=True)
        logs.symlink_to(submission.path)

    ids: dict[str, str] = {}
    jobs: list[submitit.Job[None]] = []
    try:
        for request, after in ordered:
            queued = _queue(request, _executor(request, after, ids, profile, logs), submission, force)
            ids[request.name] = scheduler.array_of(queued[0].job_id)
            submission.note_jobs({job: name for name, job in ids.items()}, time.time())
            jobs += [_Job(logs, job.job_id, range(request.ranks)) for job in queued]
            Log().note(f"job {ids[request.name]}, {request}")
    except BaseException:
        if ids:
            scheduler.ask("scancel", *reversed(ids.values()))
        removing.remove_work(folder.path, submission.path)
        raise
    return jobs


def _waves(plan: Plan, profile: Profile) -> list[list[Request]]:
    if scheduler.is_present():
        largest_array = max(1, int(scheduler.configuration()["MaxArraySize"]))
        profile = profile.model_copy(update={"max_jobs": min(profile.max_jobs, largest_array)})
    members = members_of(plan)
    in_waves = waves(plan, members, stages_of(plan, members), profile)
    return [[replace(request, megabytes=needs.megabytes(request, plan)) for request in wave] for wave in in_waves]


def _memory_to_request(request: Request, profile: Profile) -> str | None:
    """Ask for what the job needs, where Slurm shares out memory and would not give that much by itself."""
    if profile.megabytes_per_core or profile.whole_nodes or "mem-per-gpu" in profile.sbatch:
        return None
    if scheduler.is_present():
        given, most = scheduler.memory_of(_partition(request, profile), request.tasks * request.cores, request.gpus)
        return f"{min(request.megabytes, most)}M" if given < request.megabytes else None
    return f"{request.megabytes}M"


def _partition(request: Request, profile: Profile) -> str | None:
    return profile.partition if request.gpus else profile.cpu_partition or profile.partition


def _in_order(in_waves: list[list[Request]]) -> Iterator[tuple[Request, list[Request]]]:
    """Yield each request with the requests that it must wait for."""
    for number, wave in enumerate(in_waves):
        for request in wave:
            yield request, [earlier for before in in_waves[:number] for earlier in before]


def _new_submission(folder: RunFolder) -> Submission:
    return Submission(folder.submissions / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}")


def _plain_name(path: Path) -> Path:
    """Return the path, or the name of a link to it if it has characters that Slurm or submitit would misread."""
    if not re.search(r"[%\\\n\r]", str(path)):
        return path
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hpcml", "submissions", path.name)


def _executor(request: Request, after: list[Request], ids: dict[str, str], profile: Profile, logs: Path) -> _Executor:
    # -P keeps a file such as torch.py in the user's folder from shadowing a library.
    executor = _Executor(logs, python=f"{shlex.quote(sys.executable)} -P")
    limit, on_gpus = minutes(profile.time), request.gpus > 0
    # Without kill-on-invalid-dep, the jobs after a failed one would wait for ever.
    options: dict[str, Any] = {"requeue": True} | ({"kill-on-invalid-dep": "yes"} if after else {})
    executor.update_parameters(
        job_name=f"hpcml-{request.name}",
        partition=_partition(request, profile),
        account=profile.account,
        qos=profile.qos,
        constraint=profile.constraint if on_gpus or not profile.gpus_per_node else None,
        time=limit,
        signal_delay_s=min(_WARNING_SECONDS, limit * 60 // 4),
        nodes=request.nodes,
        ntasks_per_node=request.tasks,
        cpus_per_task=request.cores,
        gres=":".join(filter(None, ["gpu", profile.gpu_type, str(request.gpus)])) if on_gpus else None,
        mem=_memory_to_request(request, profile),
        mem_per_cpu=profile.megabytes_per_core and f"{profile.megabytes_per_core}M",
        dependency=",".join(f"after{'ok' if r.must_succeed else 'any'}:{ids[r.name]}" for r in after) or None,
        array_parallelism=request.jobs,
        wckey=None,  # some sites refuse submitit's
        stderr_to_stdout=True,
        additional_parameters=options | {name: value for name, value in profile.sbatch.items() if value is not False},
        # Not every site hides the GPUs that a job has not asked for.
        setup=[*profile.setup, *([] if on_gpus else ["export CUDA_VISIBLE_DEVICES="])],
        # In Slurm 22.05 and 23.02, srun does not inherit the cores.
        srun_args=[
            f"--cpus-per-task={request.cores}",
            f"--mpi={profile.mpi if request.ranks > 1 else 'none'}",
            "--kill-on-bad-exit=1",
        ],
    )
    return executor


def _queue(request: Request, executor: _Executor, submission: Submission, force: bool) -> list[submitit.Job[None]]:
    arguments = (str(submission.path), list(request.stages), force, request.members, request.is_after_training)
    try:
        with _outside_any_job(), executor.batch():
            return [executor.submit(SubmittedTask(), *arguments) for _ in range(request.jobs)]
    except FailedJobError as error:
        raise SlurmError(
            f"Slurm refused a job, so none is queued. Check the site profile.\n{request}\n{str(error).strip()}"
        ) from None


@contextmanager
def _outside_any_job() -> Iterator[None]:
    """Hide this job's variables, since a job that is submitted from another would inherit its ranks and GPUs."""
    configuration = os.environ.get("SLURM_CONF")
    marks = [name for name in os.environ if name.startswith((*RANK_VARIABLES, "CUDA_VISIBLE_DEVICES"))]
    with submitit.helpers.clean_env(marks):
        os.environ |= {"SLURM_CONF": configuration} if configuration else {}
        yield
