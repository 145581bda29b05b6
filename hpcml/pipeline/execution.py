"""A run from start to end. Each stage does only what is missing."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hpcml import faults, scheduler, stopping
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.pipeline.apply.scenarios import ScenarioWork, scenarios_of
from hpcml.pipeline.evaluate import Evaluate
from hpcml.pipeline.launch import group, pool
from hpcml.pipeline.members.member import Member, members_of
from hpcml.pipeline.members.trial import retry_failed_searches, rounds_of
from hpcml.pipeline.plan import Plan, Queued
from hpcml.pipeline.planning import make_plan
from hpcml.pipeline.stages import Stage, stages_of
from hpcml.store import atomic, fresh
from hpcml.store.claims import Holder
from hpcml.store.folder import RunFolder
from hpcml.training.replicas import Replicas, connect
from hpcml.workers.progress import Log, Progress, showing
from hpcml.workers.worker import LeaveTo, Seat, anyone, claim_if_unsettled, complete, nobody, wait_for_free


@dataclass(frozen=True)
class Share:
    """The part of a Slurm submission that one job does. By default it does everything, and waits for other workers."""

    members: Collection[str] | None = None  # the names of the members that it trains; None for all
    queued: Queued | None = None  # members that fail after the submission are not tried again
    leaves: bool = False  # whether it ends, freeing its allocation, once other jobs hold all remaining work
    is_after_training: bool = False  # if so, members that are still missing count as failed


WHOLE = Share()


def execute(
    experiment: Experiment, folder: RunFolder, stages: Collection[str], force: bool, share: Share = WHOLE
) -> dict[str, str]:
    """Do the `stages` and the quick ones before them; only "train" trains. Return the cause of each failure."""
    replicas = connect()
    trains = "train" in stages
    with (
        stopping.listening(),
        faults.explained(),
        replicas.aborting_on_errors(),
        showing(replicas.is_leader) as progress,
    ):
        if trains and experiment.train.ranks > 1:
            replicas.refuse_lone_tasks()
        submitted = share.queued.submitted if share.queued else math.inf
        is_superseded = replicas.on_leader(lambda: _is_superseded(experiment, folder, submitted))
        force, ranks = force and not is_superseded, replicas.size if trains else 1
        plan, preprocess = replicas.on_leader(
            lambda: make_plan(experiment, folder, force, ranks, progress, share.queued)
        )
        members = members_of(plan)
        assigned = [member for member in members if share.members is None or member.name in share.members]
        order = stages_of(plan, members, preprocess)
        while order and order[-1].name not in stages:
            order.pop()
        if not trains and not share.is_after_training and any(stage.spread == "training" for stage in order):
            replicas.on_leader(lambda: _check_trained(members))
        # If any later stage has work left, verify the checksums of all shards.
        preprocess.reads_all = len(order) == 1 or replicas.on_leader(lambda: not all(map(Stage.is_settled, order[1:])))

        def train(items: Sequence[Member], leave_to: LeaveTo) -> None:
            if replicas.size > 1:
                group.train(plan, items, replicas, progress, _solo_progress(progress, replicas), leave_to)
            else:
                pool.train(plan, items, progress, leave_to)

        for stage in order:
            if stage.spread == "search":
                # No job leaves here, since all are needed again for the next round.
                searched = {member.model.name for member in assigned if trains}
                for trials in replicas.on_leader(lambda: rounds_of(plan, searched)):  # noqa: B023  it is called at once
                    train(trials, nobody)
                continue
            if stage.spread == "apart" and replicas.on_leader(lambda: _is_superseded(experiment, folder, submitted)):
                progress.note("a later submission has other settings, and the scores and report are left to it")
                break
            leave_to = _leave_to(stage, stage is order[-1]) if share.leaves else nobody
            if stage.spread == "together":
                complete(stage.items, Seat(progress, replicas))
                replicas.on_leader(lambda: _adopt_settings(plan, members, assigned if trains else [], submitted))
            elif stage.spread == "apart":
                group.share(stage.items, replicas, progress, _solo_progress(progress, replicas), leave_to)
            elif share.is_after_training and not trains:
                replicas.on_leader(lambda: _give_up(members, progress))
            else:
                if not trains:  # members that have their weights only predict
                    replicas.on_leader(lambda: _check_trained(members))
                train(assigned, leave_to)
            if share.leaves and stage is not order[-1] and not replicas.on_leader(stage.is_settled):
                progress.note("other jobs hold all that is left, and the last of them finishes the run")
                break
        fallible: list[Member | ScenarioWork] = [*assigned, *(scenarios_of(plan) if "report" in stages else ())]
        return replicas.on_leader(lambda: {item.name: cause for item in fallible if (cause := item.failure())})


def _solo_progress(progress: Progress, replicas: Replicas) -> Progress:
    """Return where a rank reports on the work items that it does alone."""
    return progress if replicas.is_leader else Log()


def _leave_to(stage: Stage, is_last: bool) -> LeaveTo:
    """Say whose work this job need not wait for. Only jobs of the same array are sure to go on to the same stages."""
    return anyone if is_last and len(stage.items) > 1 else _is_sibling


def _is_sibling(holder: Holder) -> bool:
    ours, theirs = scheduler.JobStep.current(), holder.step
    return bool(ours and theirs and scheduler.array_of(ours.job) == scheduler.array_of(theirs.job))


def _check_trained(members: list[Member]) -> None:
    if missing := [member for member in members if not (member.has_weights() or member.failure())]:
        damage = f", whose {found}" if (found := missing[0].damage()) else ""
        raise InputError(
            f"{len(missing)} of {len(members)} members are not trained yet, such as {missing[0].name}{damage}. "
            "Use 'hpcml train' or 'hpcml run' first."
        )


def _give_up(members: Sequence[Member], progress: Progress) -> None:
    """Mark unfinished members as failed, so that the report is still written after a training job was killed."""
    while free := wait_for_free(members, progress):
        for member in filter(claim_if_unsettled, free):
            try:
                member.abandon(Seat(progress))
            finally:
                member.claim.release()


def _is_superseded(experiment: Experiment, folder: RunFolder, submitted: float) -> bool:
    """Tell whether a later submission has other settings, which a job that waited in the queue must not undo."""
    is_older = submitted < atomic.read_json(folder.adoption).get("submitted", 0)
    return is_older and fresh.exists(folder.settings) and folder.settings.read_bytes() != experiment.to_toml().encode()


def _adopt_settings(plan: Plan, members: list[Member], to_retry: list[Member], submitted: float) -> None:
    """Store the plan's settings in the run folder, and set aside the results that no longer match them."""
    retry_failed_searches(plan, {member.model.name for member in to_retry}, submitted)
    for member in to_retry:
        member.forget_failure(before=submitted)
    if _is_superseded(plan.experiment, plan.folder, submitted):
        return
    atomic.write_text(plan.folder.settings, plan.experiment.to_toml())
    latest = max(submitted, atomic.read_json(plan.folder.adoption).get("submitted", 0))
    atomic.write_record(plan.folder.adoption, {"submitted": min(latest, plan.folder.settings.stat().st_mtime)})
    Evaluate(plan, members).set_aside_if_untrue()
    for scenario in scenarios_of(plan):
        scenario.adopt(retry_before=submitted)
