"""A run from start to end. Each stage does only what is missing."""

from collections.abc import Collection

from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.pipeline import group, pool
from hpcml.pipeline.evaluate import Evaluate, Report
from hpcml.pipeline.job import Job
from hpcml.pipeline.member import Member, members_of
from hpcml.pipeline.plan import plan
from hpcml.pipeline.preprocess import Preprocess
from hpcml.pipeline.progress import Log, showing
from hpcml.pipeline.worker import Seat, complete
from hpcml.store import atomic
from hpcml.store.folder import RunFolder
from hpcml.training.replicas import connect


def execute(experiment: Experiment, folder: RunFolder, stages: Collection[str], force: bool) -> dict[str, str]:
    """Do the stages, and the quick ones that they rest on; only "train" trains. Returns the members' failures."""
    replicas = connect()
    scores = "evaluate" in stages or "report" in stages
    with replicas.aborting_on_errors(), showing(replicas.is_leader) as progress:
        job, sources = replicas.on_leader(lambda: plan(experiment, folder, force, replicas.size))
        members = members_of(job)
        if scores and "train" not in stages:
            replicas.on_leader(lambda: _check_trained(members))
        complete([Preprocess(job, sources)], Seat(progress, replicas))
        replicas.on_leader(lambda: _adopt_settings(job, members, retry="train" in stages))

        if "train" in stages and replicas.size > 1:
            group.train(job, members, replicas, progress, progress if replicas.is_leader else Log())
        elif "train" in stages:
            pool.train(job, members, progress)

        if scores:
            replicas.on_leader(lambda: complete([Evaluate(job, members)], Seat(progress)))
        if "report" in stages:
            replicas.on_leader(lambda: complete([Report(folder)], Seat(progress)))
        return replicas.on_leader(lambda: {m.name: cause for m in members if (cause := m.failure())})


def _check_trained(members: list[Member]) -> None:
    if missing := [member.name for member in members if not member.is_settled()]:
        raise InputError(
            f"{len(missing)} of {len(members)} members are not trained yet, such as {missing[0]}. "
            "Use 'hpcml train' or 'hpcml run' first."
        )


def _adopt_settings(job: Job, members: list[Member], retry: bool) -> None:
    """From here on the run folder stands for this job's settings."""
    atomic.write_text(job.folder.settings, job.experiment.to_toml())
    for member in members if retry else ():
        member.files.failure.unlink(missing_ok=True)
    Evaluate(job, members).discard_if_outdated()
