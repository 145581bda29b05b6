"""What runs inside a job, whether sbatch or `hpcml submit` queued it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcml import scheduler
from hpcml.cluster.submission import Submission
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.store import atomic, fresh
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import RunFolder


def work(
    submission: Submission,
    stages: Collection[str],
    force: bool,
    members: Collection[str] | None = None,
    is_after_training: bool = False,
) -> dict[str, str]:
    """Do this job's part of a submission, and return the members' failures."""
    from hpcml.pipeline.execution import Share, execute
    from hpcml.pipeline.plan import Queued

    found = atomic.read_json(submission.found)
    fresh.exists(submission.settings)
    queued = Queued(submission.started, found.get("data"), found.get("stale", ()))
    share = Share(members, queued, leaves=True, is_after_training=is_after_training)
    try:
        experiment = Experiment.load(submission.settings)
        # Whoever submitted the job has named its code.
        return execute(experiment.with_code(experiment.code_sources), submission.folder, stages, force, share)
    except InputError as refusal:
        with suppress(InputError):
            atomic.write_json(submission.failure, {"cause": str(refusal)})
        raise


def join(
    file: Path | None, overrides: Mapping[str, Any], code: Sequence[str], folder: RunFolder, force: bool
) -> Submission:
    """Return this sbatch job's submission, which the first task of an array makes. Without a file, run the demo."""
    from hpcml.pipeline.demo import demo_experiment
    from hpcml.pipeline.planning import found_by, preview
    from hpcml.workers.progress import Log

    step = scheduler.JobStep.current()
    if not step or not (job := step.queued()):
        raise InputError("'hpcml batch' belongs in a Slurm job, as in jobs/train_ensemble.sh. Use 'hpcml run' here.")
    path = file or demo_experiment("events", folder)
    # One script may hold several commands.
    command = fingerprint({"path": str(path), "overrides": repr(overrides)})[:6]
    submission = Submission(folder.submissions / f"job-{job.array}-{command}")
    record = submission.read_record()
    if record and (job.restarts or record["submitted"] == job.submitted):  # else an old job had this id
        return submission

    experiment = Experiment.load(path, overrides).with_code(code)
    # Nothing of ours runs when sbatch is called, so there is no copy of the file as it was then.
    if file and path.stat().st_mtime > job.submitted + 1:
        raise InputError(
            f"{path} was edited while job {job.array} waited, so it may not say what was submitted. Submit it "
            "again, or use 'hpcml submit', which copies the settings at once."
        )
    planned = preview(experiment, folder, force, Log())
    data, stale = found_by(planned)
    # Nor is it known what the input files held then.
    is_changed = any(source.stat().st_ctime > job.submitted + 1 for paths in planned.paths.values() for source in paths)
    submission.begin(planned.experiment, None if is_changed else data, stale)
    submission.note_jobs({job.array: "sbatch"}, job.submitted)
    return submission
