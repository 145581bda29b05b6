"""Putting a job that was stopped back into the queue."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from hpcml import scheduler, stopping
from hpcml.errors import DiskFullError, SlurmError, Stopped
from hpcml.store import atomic
from hpcml.store.folder import RunFolder
from hpcml.training.replicas import connect
from hpcml.workers.progress import Log

_MOST_FRUITLESS_RESTARTS = 3
_GO_ON = "start it again to go on from what is saved"
_SAVED_WORK = (".h5", ".pt", ".safetensors", ".nc")


@contextmanager
def surviving(folder: RunFolder, only_at: Collection[int] | None = None) -> Iterator[None]:
    """Requeue this Slurm job if the work inside is stopped, by any signal or by one of `only_at`."""
    with stopping.listening():
        try:
            yield
        except Stopped:
            replicas, step = connect(), scheduler.JobStep.current()
            if replicas.is_leader:
                is_wanted = only_at is None or stopping.received() in only_at
                Log().note(f"stopped by a signal; {_requeue(step, folder) if step and is_wanted else _GO_ON}")
            stopping.answer()
            replicas.gather(None)  # srun ends all ranks at the first that exits
            raise


def _requeue(step: scheduler.JobStep, folder: RunFolder) -> str:
    _wait_for_other_tasks(step, folder)
    try:
        job = step.queued()
        if job and job.restarts != step.restarts:
            return f"job {step.job} is requeued"
        # scontrol would also revive a job that its owner has cancelled.
        if not job or not (job.state == "RUNNING" or job.is_preempted or job.reason == "TimeLimit"):
            return _GO_ON
        if _is_fruitless(step, folder):
            return f"not requeued, since {_MOST_FRUITLESS_RESTARTS} restarts saved nothing. Give it more time"
        scheduler.ask("scontrol", "requeue", step.job)
    except SlurmError as error:
        if "pending execution" not in str(error):  # else another task of the job was quicker
            return f"{_GO_ON} ({error})"
    return f"job {step.job} is requeued"


def _wait_for_other_tasks(step: scheduler.JobStep, folder: RunFolder) -> None:
    """A requeue ends the whole job, whose tasks on other nodes may still be saving."""
    deadline = time.monotonic() + stopping.seconds_to_save()
    while time.monotonic() < deadline and any(
        worker.step == step and not (worker.is_here() and worker.pid == os.getpid()) for worker in folder.workers()
    ):
        time.sleep(0.2)


def _is_fruitless(step: scheduler.JobStep, folder: RunFolder) -> bool:
    """Tell whether the last few restarts saved nothing. A job with too short a limit would be requeued for ever."""
    latest = 0
    for path in folder.path.rglob("*"):
        with suppress(FileNotFoundError):
            latest = max(latest, path.stat().st_mtime_ns if path.suffix in _SAVED_WORK else 0)
    record = folder.submissions / "restarts" / f"{step.job}.json"
    at_each_stop = atomic.read_json(record) | {str(step.restarts): latest}
    with suppress(DiskFullError):
        atomic.write_json(record, at_each_stop)
    return at_each_stop.get(str(step.restarts - _MOST_FRUITLESS_RESTARTS)) == latest
