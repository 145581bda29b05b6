"""The worker that every launcher runs: claim a unit, do it, release it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from hpcml.pipeline.placement import Resources
from hpcml.pipeline.progress import Progress
from hpcml.store.claims import Claim
from hpcml.training.replicas import Replicas

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Seat:
    """What a worker has to work with."""

    progress: Progress
    replicas: Replicas = field(default_factory=Replicas)
    resources: Resources = field(default_factory=Resources)


class Unit(Protocol):
    name: str
    claim: Claim

    def is_settled(self) -> bool:
        """Done, or failed with the cause on record."""

    def do(self, seat: Seat) -> None:
        """Called on every rank of the seat."""


U = TypeVar("U", bound=Unit)


def work(units: Sequence[Unit], seat: Seat) -> None:
    """Do each of the units that is neither settled nor held by another worker."""
    for unit in units:
        if seat.replicas.on_leader(partial(claim_if_unsettled, unit)):
            try:
                unit.do(seat)
            finally:
                if seat.replicas.is_leader:
                    unit.claim.release()


def complete(units: Sequence[Unit], seat: Seat) -> None:
    """Return once all units are settled, here or by other workers."""
    while seat.replicas.on_leader(lambda: bool(wait_for_free(units, seat.progress))):
        work(units, seat)


def wait_for_free(units: Sequence[U], progress: Progress) -> list[U]:
    """The unsettled units that nobody holds, as soon as there are any; none once all are settled."""
    announced = None
    while units := [unit for unit in units if not unit.is_settled()]:
        holders = [unit.claim.holder() for unit in units]
        if free := [unit for unit, holder in zip(units, holders, strict=True) if not holder or holder.is_gone()]:
            return free
        if holders[0] and holders[0] != announced:
            announced = holders[0]
            progress.note(
                f"waiting for {units[0].name}, which process {announced.pid} on {announced.host} holds. "
                f"If that is gone, delete {units[0].claim.folder}"
            )
        time.sleep(POLL_SECONDS)
    return []


def claim_if_unsettled(unit: Unit) -> bool:
    if unit.is_settled() or not unit.claim.take():
        return False
    if unit.is_settled():  # another worker finished it between the look and the claim
        unit.claim.release()
        return False
    return True
