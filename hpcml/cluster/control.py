"""Waiting for a run's jobs, and ending them."""

import math
import os
import signal
import time
from contextlib import suppress

from hpcml import scheduler
from hpcml.cluster.submission import Submission, known_jobs
from hpcml.errors import InputError, SlurmError
from hpcml.store.folder import RunFolder

_LONGEST_PAUSE_SECONDS = 30


def wait(folder: RunFolder, timeout: float | None) -> None:
    """Return once none of the run's jobs is in the queue."""
    started = time.monotonic()
    limit = math.inf if timeout is None else timeout
    while True:
        with suppress(SlurmError):  # jobs outlast a controller that is restarting
            if not _active_arrays(folder):
                return
        waited = time.monotonic() - started
        if waited >= limit:
            raise TimeoutError(f"the jobs of {folder.path} have not ended after {timeout} s.")
        time.sleep(min(1 + waited / 100, _LONGEST_PAUSE_SECONDS, limit - waited))


def cancel(folder: RunFolder) -> list[str]:
    """Stop every job and process that works on the run, and return their names. Networks save a checkpoint first."""
    arrays = _active_arrays(folder)
    if arrays:
        # Those that wait go first, or the end of the others would start them.
        scheduler.ask("scancel", "--state=PENDING", *arrays)
        scheduler.ask("scancel", "--quiet", *arrays)
    stopped = [f"job {array}" for array in arrays]
    out_of_reach = []
    for worker in folder.workers():
        if worker.step and scheduler.array_of(worker.step.job) in arrays:
            continue
        try:
            if worker.is_here():
                with suppress(ProcessLookupError):
                    os.kill(worker.pid, signal.SIGTERM)
            elif worker.step and worker.step.number is not None and worker.step.cluster == scheduler.cluster_name():
                # The step alone, since the job may be a session with other work in it.
                scheduler.ask("scancel", "--signal=TERM", worker.step.id)
            else:
                out_of_reach.append(str(worker))
            stopped.append(str(worker))
        except (PermissionError, SlurmError):
            out_of_reach.append(str(worker))
    if out_of_reach:
        raise InputError(f"cannot stop {', '.join(out_of_reach)} from here. All else is stopped.")
    return list(dict.fromkeys(stopped))


def _active_arrays(folder: RunFolder) -> list[str]:
    return list(dict.fromkeys(job.array for *_, job in known_jobs(Submission.all_of(folder)) if job.is_active))
