"""A process that `pool` started: one worker of a pool, or one rank of a group."""

import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

from hpcml.errors import InputError
from hpcml.pipeline import group
from hpcml.pipeline.member import members_of
from hpcml.pipeline.progress import Progress, Relay
from hpcml.pipeline.worker import Seat, work
from hpcml.store.claims import Holder
from hpcml.training.replicas import connect


def main(orders: str, seat_number: str | None = None) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the parent reports an interruption
    job, parent, seats = pickle.loads(Path(orders).read_bytes())
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    members = members_of(job)
    try:
        if seat_number is None:
            replicas = connect()
            with replicas.aborting_on_errors():
                group.train(job, members, replicas, Relay() if replicas.is_leader else Progress(), Relay())
        else:
            resources = seats[int(seat_number)]
            kinds = {"all": (True, False), "networks": (True,), "shallow": (False,)}[resources.takes]
            work([m for m in members if m.model.row.is_network in kinds], Seat(Relay(), resources=resources))
    except InputError as refusal:
        print(refusal, file=sys.stderr)
        return 2
    return 0


def _end_with(parent: Holder) -> None:
    """An orphan would go on holding its claims and its GPU."""
    while not parent.is_gone():
        time.sleep(0.5)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
