"""The worker that every launcher runs: claim a work item, do it, release it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

from hpcml import stopping
from hpcml.store.claims import Claim, Holder
from hpcml.training.replicas import Replicas
from hpcml.workers.placement import Resources
from hpcml.workers.progress import Progress

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Seat:
    """What a worker has to work with."""

    progress: Progress
    replicas: Replicas = field(default_factory=Replicas)
    resources: Resources = field(default_factory=Resources)
    samples: dict[tuple, Any] = field(default_factory=dict)  # the latest member's samples, cached on its device


class WorkItem(Protocol):
    name: str
    claim: Claim

    def is_settled(self) -> bool:
        """Tell whether it is done, or has failed with the cause on record."""

    def do(self, seat: Seat) -> None:
        """Do the work. This is called on every rank of the seat."""


Item = TypeVar("Item", bound=WorkItem)
LeaveTo = Callable[[Holder], bool]  # whether a worker need not wait for this holder


def nobody(holder: Holder) -> bool:
    return False


def anyone(holder: Holder) -> bool:
    return True


def work(items: Sequence[WorkItem], seat: Seat) -> None:
    """Do each work item that is neither settled nor held by another worker."""
    for item in items:
        if seat.replicas.on_leader(partial(claim_if_unsettled, item)):
            try:
                item.do(seat)
            finally:
                if seat.replicas.is_leader:
                    item.claim.release()


def complete(items: Sequence[WorkItem], seat: Seat, leave_to: LeaveTo = nobody) -> None:
    """Work until every item is settled, here or by another worker, or is held by a worker that `leave_to` accepts."""
    while seat.replicas.on_leader(lambda: bool(wait_for_free(items, seat.progress, leave_to))):
        work(items, seat)


def wait_for_free(items: Sequence[Item], progress: Progress, leave_to: LeaveTo = nobody) -> list[Item]:
    """Wait for unsettled work items that nobody holds, and return them. Return none if there is nothing to wait for."""
    announced = None
    with stopping.interruptible():
        while True:
            holders = {item: item.claim.living_holder() for item in items if not item.is_settled()}
            if free := [item for item, holder in holders.items() if not holder]:
                return free
            awaited = [(item, holder) for item, holder in holders.items() if holder and not leave_to(holder)]
            if not awaited:
                return []
            item, holder = awaited[0]
            if holder != announced:
                announced = holder
                advice = "" if holder.is_here() else f". If that is gone, delete {item.claim.folder}"
                progress.note(f"waiting for {item.name}, which {holder} holds{advice}")
            items = list(holders)
            time.sleep(POLL_SECONDS)


def claim_if_unsettled(item: WorkItem) -> bool:
    if item.is_settled() or not item.claim.take():
        return False
    if item.is_settled():  # another worker finished it between the look and the claim
        item.claim.release()
        return False
    return True
