"""Training the members in processes on this machine: a pool of workers, or one group of `train.ranks`."""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from hpcml.errors import InputError
from hpcml.pipeline import placement
from hpcml.pipeline.job import Job
from hpcml.pipeline.member import Member
from hpcml.pipeline.progress import Progress
from hpcml.pipeline.worker import Seat, wait_for_free
from hpcml.store.claims import Holder
from hpcml.training.replicas import uses_horovod

# A launcher's marks, which would make a worker take itself for a rank of the launch that started its parent.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_", "PMI_", "PMIX_", "TORCHELASTIC_")


def train(job: Job, members: Sequence[Member], progress: Progress) -> None:
    """Return once every member is done or failed."""
    while free := wait_for_free(members, progress):
        before = {member: member.claim.holder() for member in free}
        with tempfile.TemporaryDirectory() as scratch:
            statuses = _run(_commands(job, free, Path(scratch), progress), progress)
        for member, earlier in before.items():
            holder = member.claim.holder()
            if holder and holder != earlier and holder.is_gone() and not member.is_settled():
                cause = f"its process died (exit status {max(statuses, key=abs)}), perhaps for lack of memory."
                member.fail(cause, Seat(progress))
        if any(statuses) and not any(member.is_settled() for member in free):
            raise InputError("the training processes could not start; the cause is printed above.")


def _commands(job: Job, free: list[Member], scratch: Path, progress: Progress) -> list[list[str]]:
    train = job.experiment.train
    networks = sum(member.model.row.is_network for member in free)
    orders = scratch / "job.pickle"
    worker = ["-m", "hpcml.pipeline.child", str(orders)]
    # -P keeps a file such as torch.py in the user's folder from shadowing a library.
    python = [sys.executable, "-P"]
    if train.ranks > 1 and networks:
        orders.write_bytes(pickle.dumps((job, Holder.this_process(), [])))
        if uses_horovod(train.backend):
            return [[*python, "-m", "horovod.runner.launch", "-np", str(train.ranks), *python, *worker]]
        launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        return [[*python, *launcher, f"--nproc-per-node={train.ranks}", *worker]]

    wanted = {"all": len(free), "networks": networks, "shallow": len(free) - networks}
    everyone = placement.pool(job.experiment)
    seats = [seat for kind, most in wanted.items() for seat in [s for s in everyone if s.takes == kind][:most]]
    orders.write_bytes(pickle.dumps((job, Holder.this_process(), seats)))
    gpus = sum(seat.gpu is not None for seat in seats)
    progress.note(
        f"members to train: {len(free)}; workers: {len(seats)}; threads each: {seats[0].threads}; GPUs: {gpus}"
    )
    return [[*python, *worker, str(number)] for number in range(len(seats))]


def _run(commands: list[list[str]], progress: Progress) -> list[int]:
    environment = {key: value for key, value in os.environ.items() if not key.startswith(_RANK_VARIABLES)}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [_package_parent(), environment.get("PYTHONPATH")]))
    # Idle pools of BLAS threads would spin on the other workers' cores. Torch's threads are set apart.
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def pass_on(process: subprocess.Popen[str]) -> None:
        for line in process.stdout or ():
            lines.put(line.split("<stdout>:")[-1])  # horovodrun tags each line with its rank
        lines.put(None)

    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    processes = [subprocess.Popen(c, env=environment, text=True, errors="replace", **pipes) for c in commands]  # type: ignore[call-overload]
    try:
        for process in processes:
            threading.Thread(target=pass_on, args=[process], daemon=True).start()
        for _ in processes:
            for line in iter(lines.get, None):
                progress.receive(line)
        return [process.wait() for process in processes]
    finally:
        for process in processes:
            process.terminate()
            process.wait()


def _package_parent() -> str:
    """Workers must run this very copy of hpcml, also where it was found through `sys.path` alone."""
    return str(Path(__file__).parents[2])
