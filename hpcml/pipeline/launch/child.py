"""The main program of a process that `pool` starts: one worker of a pool, or one rank of a group."""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from hpcml import faults, stopping
from hpcml.errors import DiskFullError, InputError, Stopped
from hpcml.pipeline.launch import group
from hpcml.pipeline.members.member import Member, members_of
from hpcml.pipeline.members.trial import trials_of
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic
from hpcml.store.claims import Holder
from hpcml.training import cards, gpu_sharing
from hpcml.training.replicas import Replicas, connect
from hpcml.workers import placement
from hpcml.workers.placement import Resources
from hpcml.workers.progress import Progress, Relay
from hpcml.workers.worker import Seat, anyone, work

REFUSAL = "refusal.txt"  # beside the orders' file: a worker's message, which the parent raises

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class Work(Protocol):
    def as_worker(self, seat: Seat) -> None: ...

    def as_rank(self, replicas: Replicas) -> None: ...


@dataclass(frozen=True)
class Orders:
    """What the parent passes to its workers in a file. It removes that file to stop them, whatever the launcher."""

    work: Work
    parent: Holder
    seats: list[Resources]


@dataclass(frozen=True)
class Training:
    plan: Plan
    names: list[str]

    def as_worker(self, seat: Seat) -> None:
        kinds = {"all": (True, False), "networks": (True,), "shallow": (False,)}[seat.resources.takes]
        members = [member for member in self._members() if member.model.row.is_network in kinds]
        if seat.resources.gpu is None:
            work(members, seat)
        else:
            work_on_gpu(members, seat)

    def as_rank(self, replicas: Replicas) -> None:
        progress = Relay() if replicas.is_leader else Progress()
        group.train(self.plan, self._members(), replicas, progress, Relay(), anyone)

    def _members(self) -> list[Member]:
        names = set(self.names)
        return [member for member in [*trials_of(self.plan), *members_of(self.plan)] if member.name in names]


def main(orders_file: str, seat_number: str | None = None) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports an interruption
    try:
        orders: Orders = pickle.loads(Path(orders_file).read_bytes())
    except FileNotFoundError:
        return 0
    try:
        with stopping.listening(signal.SIGINT), faults.explained():
            threading.Thread(target=_follow, args=[orders.parent, Path(orders_file)], daemon=True).start()
            _work(orders, seat_number)
    except Stopped:
        Relay().halt(None)
    except DiskFullError as error:
        Relay().halt(str(error))
    except InputError as refusal:
        atomic.write_text(Path(orders_file).with_name(REFUSAL), str(refusal))
        return refusal.exit_status
    return 0


def _work(orders: Orders, seat_number: str | None) -> None:
    if seat_number is None:
        replicas = connect()
        with replicas.aborting_on_errors():
            orders.work.as_rank(replicas)
    else:
        resources = orders.seats[int(seat_number)]
        if resources.gpu is not None:
            cards.count_gpus()  # checks the GPUs with torch, which the parent has not loaded
        # Searching torch's million objects for cycles would add half a second to the start, and as much to the exit.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        orders.work.as_worker(Seat(Relay(), resources=resources))
        gc.freeze()


def work_on_gpu(members: list[Member], seat: Seat) -> None:
    """Train several members at once on one GPU. One thread takes any member, and the others only small ones."""
    kinds = {(member.model.name, member.part): member for member in members}
    is_small = {kind: placement.can_share_a_card(member.model, member.shards()) for kind, member in kinds.items()}
    small = [member for member in members if is_small[member.model.name, member.part]]
    gpu_sharing.side_by_side([partial(work, items, seat) for items in [members, *[small] * (placement.LANES - 1)]])


def _follow(parent: Holder, orders_file: Path) -> None:
    """Stop when the orders' file is removed, and exit when the parent dies, so as to free the claims and the GPU."""
    is_told = False
    while not parent.is_gone():
        if not is_told and not orders_file.exists():
            is_told = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
