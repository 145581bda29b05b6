"""Training the members in processes on this machine: a pool of workers, or one group of `train.ranks`."""

import os
import pickle
import queue
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hpcml import stopping
from hpcml.errors import DiskFullError, InputError, Stopped
from hpcml.pipeline.launch.child import REFUSAL, Orders, Training, Work
from hpcml.pipeline.members.member import Member
from hpcml.pipeline.plan import Plan
from hpcml.store.claims import Holder
from hpcml.training import cards
from hpcml.training.horovod_build import uses_horovod
from hpcml.training.replicas import RANK_VARIABLES
from hpcml.workers import placement
from hpcml.workers.placement import Resources
from hpcml.workers.progress import Progress
from hpcml.workers.worker import LeaveTo, Seat, claim_if_unsettled, wait_for_free

_RANK_TAG = re.compile("<stdout>: ?")  # from horovodrun; Open MPI 5 adds the space


def train(plan: Plan, members: Sequence[Member], progress: Progress, leave_to: LeaveTo) -> None:
    """Train until every member is done, has failed, or is held by a worker that `leave_to` accepts."""
    while free := wait_for_free(members, progress, leave_to):
        before = {member: member.claim.holder() for member in free}
        ranks = plan.experiment.train.ranks if any(member.model.row.is_network for member in free) else 1
        seats = _seats(plan, members, free, progress) if ranks == 1 else []
        work = Training(plan, [member.name for member in members])
        statuses = launch(work, seats, ranks, plan.experiment.train.backend, progress)
        for member, earlier in before.items():
            holder = member.claim.holder()
            if holder and holder != earlier and holder.is_beside_this_process() and claim_if_unsettled(member):
                cause = f"its process died (exit status {max(statuses, key=abs)}), perhaps for lack of memory."
                try:
                    member.fail(cause, Seat(progress))
                finally:
                    member.claim.release()
        if any(statuses) and not any(member.is_settled() for member in free):
            raise InputError("the training processes could not start; the cause is printed above.")


def launch(work: Work, seats: list[Resources], ranks: int, backend: str, progress: Progress) -> list[int]:
    """Start a worker for each seat or, without seats, a group. Returns their exit statuses."""
    with tempfile.TemporaryDirectory() as scratch:
        orders_file = Path(scratch, "orders.pickle")
        orders_file.write_bytes(pickle.dumps(Orders(work, Holder.this_process(), seats)))
        return _run(_commands(orders_file, len(seats), ranks, backend), orders_file, progress)


def _seats(plan: Plan, members: Sequence[Member], free: list[Member], progress: Progress) -> list[Resources]:
    networks = sum(member.model.row.is_network for member in free)
    wanted = {"all": len(free), "networks": networks, "shallow": len(free) - networks}
    kinds = {(member.model.name, member.part): member for member in members if member.model.row.is_network}.values()
    largest = max((cards.training_megabytes(member.model, member.shards()) for member in kinds), default=0)
    everyone = placement.pool([member.model for member in members], plan.experiment.train.workers, largest)
    seats = [seat for kind, most in wanted.items() for seat in [s for s in everyone if s.takes == kind][:most]]
    gpus = sum(seat.gpu is not None for seat in seats)
    progress.note(
        f"members to train: {len(free)}; workers: {len(seats)}; threads each: {seats[0].threads}; GPUs: {gpus}"
    )
    return seats


def _commands(orders_file: Path, seats: int, ranks: int, backend: str) -> list[list[str]]:
    # -P keeps a file such as torch.py in the user's folder from shadowing a library.
    python = [sys.executable, "-P"]
    worker = ["-m", "hpcml.pipeline.launch.child", str(orders_file)]
    if seats:
        return [[*python, *worker, str(number)] for number in range(seats)]
    if uses_horovod(backend):
        return [[*python, "-m", "horovod.runner.launch", "-np", str(ranks), *python, *worker]]
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    return [[*python, *launcher, f"--nproc-per-node={ranks}", *worker]]


def _run(commands: list[list[str]], orders_file: Path, progress: Progress) -> list[int]:
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def pass_on(process: subprocess.Popen[str]) -> None:
        for line in process.stdout or ():
            lines.put(_RANK_TAG.split(line)[-1])
        lines.put(None)

    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with stopping.holding_warnings():
        processes = [subprocess.Popen(c, env=_environment(), text=True, errors="replace", **pipes) for c in commands]  # type: ignore[call-overload]
    readers = [threading.Thread(target=pass_on, args=[process], daemon=True) for process in processes]
    for reader in readers:
        reader.start()
    try:
        with stopping.interruptible():
            for _ in processes:
                for line in iter(lines.get, None):
                    progress.receive(line)
                if (refusal := orders_file.with_name(REFUSAL)).exists():
                    raise InputError(refusal.read_text(encoding="utf-8"))
            return [process.wait() for process in processes]
    finally:
        orders_file.unlink()
        _let_save(processes, readers)
        while not lines.empty():
            with suppress(Stopped, DiskFullError):
                progress.receive(lines.get() or "")


def _let_save(processes: list[subprocess.Popen[str]], readers: list[threading.Thread]) -> None:
    """Give the workers time to save, then kill them. Wait for their output, since a launcher may die before them."""
    deadline = time.monotonic() + stopping.seconds_to_save()
    try:
        for reader in readers:
            reader.join(deadline - time.monotonic())
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _environment() -> dict[str, str]:
    environment = {key: value for key, value in os.environ.items() if not key.startswith(RANK_VARIABLES)}
    # Workers must run this very copy of hpcml, also where it was found through `sys.path` alone.
    paths = [str(Path(__file__).parents[3]), environment.get("PYTHONPATH")]
    return environment | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        # Idle BLAS threads would spin on the other workers' cores. Torch's threads are set separately.
        placement.MOST_THREADS: str(placement.most_threads()),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        # Otherwise mpirun would ask Slurm for a step, and wait for the cores that this one holds.
        "OMPI_MCA_plm": "^slurm",
        "OMPI_MCA_ras": "^slurm",
    }
