"""What a run folder remembers of each submission: its settings, its jobs, and what ended them early."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcml import scheduler
from hpcml.experiment import Experiment
from hpcml.store import atomic, fresh, removing
from hpcml.store.folder import RunFolder

_CLOCKS_DIFFER_BY_SECONDS = 60


@dataclass(frozen=True)
class Submission:
    path: Path

    @classmethod
    def all_of(cls, folder: RunFolder) -> list["Submission"]:
        """Return the run's submissions, oldest first."""
        found = (entry for entry in map(cls, fresh.children(folder.submissions)) if fresh.exists(entry.settings))
        return sorted(found, key=lambda submission: submission.started)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path.parents[1])

    @property
    def settings(self) -> Path:
        """The copy of the settings that the jobs read, since the user's file may change while they wait."""
        return self.path / "experiment.toml"

    @property
    def record(self) -> Path:
        return self.path / "jobs.json"

    @property
    def failure(self) -> Path:
        return self.path / "failure.json"

    @property
    def started(self) -> float:
        """The time of submission by the file server's clock, which also dates the members' failures."""
        return self.settings.stat().st_mtime

    @property
    def found(self) -> Path:
        """The data and the stale work at the time of submission."""
        return self.path / "found.json"

    def begin(self, experiment: Experiment, data: str | None, stale: list[str]) -> None:
        self.folder.create(experiment.section_defaults())
        removing.remove_files(self.folder.path, self.failure)
        atomic.write_record(self.found, {"data": data, "stale": stale})
        atomic.write_text(self.settings, experiment.to_toml())

    def note_jobs(self, purposes: dict[str, str], submitted: float) -> None:
        """Record the queued jobs. `purposes` maps the id of each job or array to what it is for."""
        record = {"cluster": scheduler.cluster_name(), "run": str(self.folder.path), "submitted": submitted}
        atomic.write_record(self.record, record | {"jobs": purposes})

    def read_record(self) -> dict[str, Any]:
        """Return the record of the jobs. It is empty in a copy of the run, which must not control the original's."""
        record = atomic.read_json(self.record)
        is_copy = fresh.is_another_folder(record.get("run"), self.folder.path)
        return record if {"cluster", "submitted", "jobs"} <= set(record) and not is_copy else {}


def known_jobs(submissions: list[Submission]) -> list[tuple[Submission, str, scheduler.QueuedJob]]:
    """The jobs that Slurm still knows, each with its submission and its purpose."""
    records = {submission: record for submission in submissions if (record := submission.read_record())}
    if not records or not scheduler.is_present():
        return []
    records = {key: record for key, record in records.items() if record["cluster"] == scheduler.cluster_name()}
    queue = scheduler.queue({job for record in records.values() for job in record["jobs"] if job.isdecimal()})
    return [
        (submission, record["jobs"][job.array], job)
        for submission, record in records.items()
        for job in queue
        # Slurm uses ids again, and another's job must never be cancelled for one of ours.
        if job.array in record["jobs"]
        and (job.restarts or job.submitted <= record["submitted"] + _CLOCKS_DIFFER_BY_SECONDS)
    ]
