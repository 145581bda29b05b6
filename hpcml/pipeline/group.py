"""Training the members on the ranks of one launch."""

from collections.abc import Sequence

from hpcml.pipeline import placement
from hpcml.pipeline.job import Job
from hpcml.pipeline.member import Member
from hpcml.pipeline.progress import Progress
from hpcml.pipeline.worker import Seat, complete, work
from hpcml.training.replicas import Replicas


def train(job: Job, members: Sequence[Member], replicas: Replicas, progress: Progress, own_progress: Progress) -> None:
    """All ranks train each network together. Shallow members cannot be split, so each rank takes its own."""
    networks = [member for member in members if member.model.row.is_network]
    if replicas.on_leader(lambda: not all(member.is_settled() for member in networks)):
        resources = placement.in_group(replicas)
        replicas.start_backend(job.experiment.train.backend)
        progress.note(f"training each network on {replicas.size} ranks through {replicas.backend}")
        complete(networks, Seat(progress, replicas, resources))
    shallow = [member for member in members if not member.model.row.is_network]
    replicas.everywhere(lambda: work(shallow, Seat(own_progress)))
    replicas.on_leader(lambda: complete(shallow, Seat(progress)))
