"""The callables that submitit runs. They import little, since a warning kills a job until they are loaded."""

import os
from contextlib import nullcontext
from pathlib import Path

from submitit.helpers import Checkpointable

from hpcml.cluster import batch
from hpcml.cluster.requeue import surviving
from hpcml.cluster.submission import Submission
from hpcml.errors import InputError, MemberError, unknown
from hpcml.experiment import Experiment
from hpcml.store.folder import RunFolder
from hpcml.training.replicas import connect


class SubmittedTask(Checkpointable):
    """One job of `hpcml submit`. Its arguments are plain values, so that an upgrade leaves queued jobs readable."""

    def __call__(
        self, path: str, stages: list[str], force: bool, members: list[str] | None, is_after_training: bool
    ) -> None:
        submission = Submission(Path(path))
        with surviving(submission.folder):
            _raise_any(batch.work(submission, stages, force, members, is_after_training))


class MemberTask(Checkpointable):
    """Trains one member, for your own submitit code: `executor.map_array(task, task.members)`.

    It holds a copy of the settings, and makes the shards if they are missing. At a time limit or preemption it saves
    between two steps and is requeued. With several tasks under MPI, they train the member together.
    """

    def __init__(self, experiment: Experiment | str | Path, out: str | Path | None = None) -> None:
        self.experiment = experiment if isinstance(experiment, Experiment) else Experiment.load(experiment)
        self.folder = RunFolder.at(out, self.experiment.name)

    @property
    def members(self) -> list[str]:
        """Names such as "lenet/3" or, on a ladder, "gan/0/12to3"."""
        from hpcml.pipeline.members.member import member_name

        models, numbers = self.experiment.trained_models, range(self.experiment.train.members)
        return [member_name(model.name, k, part) for model in models for k in numbers for part in self.experiment.parts]

    def __call__(self, member: str) -> Path:
        """Returns the member's folder, and raises `MemberError` if it fails."""
        # Submitit's other executors requeue by their own handler, which gets the signal after the saving.
        with surviving(self.folder) if os.environ.get("SUBMITIT_EXECUTOR") == "slurm" else nullcontext():
            from hpcml.pipeline.execution import Share, execute

            if member not in self.members:
                raise InputError(unknown("member", str(member), self.members))
            _raise_any(execute(self.experiment, self.folder, ["train"], False, Share([member])))
        model, number, *part = member.split("/")
        return self.folder.member(model, int(number), *part).path


def _raise_any(failures: dict[str, str]) -> None:
    connect().gather(None)  # srun ends all ranks at the first that exits with an error
    if failures:
        raise MemberError("\n".join(f"{name} failed: {cause}" for name, cause in failures.items()))
