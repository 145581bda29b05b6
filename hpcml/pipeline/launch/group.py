"""Doing work items on the ranks of one launch."""

from collections.abc import Sequence

from hpcml.pipeline.members.member import Member
from hpcml.pipeline.plan import Plan
from hpcml.training.replicas import Replicas
from hpcml.workers import placement
from hpcml.workers.progress import Progress
from hpcml.workers.worker import LeaveTo, Seat, WorkItem, complete, work


def train(
    plan: Plan,
    members: Sequence[Member],
    replicas: Replicas,
    progress: Progress,
    solo_progress: Progress,
    leave_to: LeaveTo,
) -> None:
    """Train each network on all ranks together. Each shallow member is fitted by a single rank."""
    networks = [member for member in members if member.model.row.is_network]
    if replicas.on_leader(lambda: not all(member.is_settled() for member in networks)):
        resources, places = placement.in_group(replicas)
        replicas.start_backend(plan.experiment.train.backend)
        progress.note(f"training each network on {replicas.size} ranks through {replicas.backend}: {places}")
        complete(networks, Seat(progress, replicas, resources), leave_to)
    shallow = [member for member in members if not member.model.row.is_network]
    share(shallow, replicas, progress, solo_progress, leave_to)


def share(
    items: Sequence[WorkItem], replicas: Replicas, progress: Progress, solo_progress: Progress, leave_to: LeaveTo
) -> None:
    """Share out the work items, so that each is done by a single rank."""
    if len(items) > 1:
        replicas.everywhere(lambda: work(items, Seat(solo_progress)))
    replicas.on_leader(lambda: complete(items, Seat(progress), leave_to))
