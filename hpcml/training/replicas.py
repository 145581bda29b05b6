"""The ranks that do one work item together: a single process, an MPI launch, or a torchrun launch.

Nothing outside this file knows which. Torch is loaded only once tensors are to be summed.
"""

import atexit
import functools
import os
import socket
import sys
import time
import traceback
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from hpcml import faults, stopping
from hpcml.errors import InputError, Stopped
from hpcml.training.addresses import reachable_address
from hpcml.training.horovod_build import REBUILD, check_horovod, uses_horovod
from hpcml.training.pulse import start_pulse

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Wait = Callable[[], object]  # returns once an exchange is complete

# Ranks wait in a collective while the leader hashes or scores, which can take long. The pulse notices a lost one.
_TORCH_TIMEOUT = timedelta(days=1)
_SECONDS_FOR_A_SUM = 600  # after which a rank or a link counts as lost
_SECONDS_TO_FAIL_TOGETHER = 10
_BYTES_WORTH_A_CYCLE, _MEMORY_AGAINST_A_LINK = 2**17, 64

# A launcher's marks, which would make a new process take itself for a rank of the launch that started its parent.
RANK_VARIABLES = ("OMPI_COMM_WORLD_", "PMI_", "PMIX_", "TORCHELASTIC_", "HOROVOD_SIZE")


class Replicas:
    """A single process. Subclasses give the same methods to a group of ranks, all of which must call them."""

    backend = "single"
    rank = 0
    size = 1
    is_one_host = False  # whether it is a group whose ranks all run on one machine

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value]

    def start_backend(self, wanted: str) -> None:
        """Make `sum_` work, through "horovod", "torch" or, for "auto", the first of them that is there."""

    def start_sum(self, tensor: "Tensor", name: str) -> Wait:
        """Begin to replace a contiguous tensor by its sum over the ranks. Exchanges under way have distinct names."""
        return lambda: None

    def start_gather(self, table: "Tensor", name: str) -> Wait:
        """Begin to fill in `table[rank]` of every other rank."""
        return lambda: None

    def sum_(self, tensor: "Tensor") -> None:
        self.start_sum(tensor, "sum")()

    def sum_small_(self, tensor: "Tensor") -> None:
        """Do as `sum_` does, by the route with the lowest latency."""
        self.sum_(tensor)

    def have_all_failed(self) -> bool:
        """After an error, tell whether every rank has met one, so that the group is still in step."""
        return True

    def refuse_lone_tasks(self) -> None:
        """Refuse an srun whose tasks were started without MPI, and so cannot work as one group."""
        if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > self.size:
            raise InputError(
                f"each of this step's {tasks} tasks is alone, since srun started them without MPI. "
                "To train on them as ranks, use jobs/train_large.sh or srun --mpi=pmix."
            )

    def abort(self, cause: str) -> None:
        """End the whole group, whose other ranks would otherwise wait for this one for ever."""
        if self.size > 1:
            print(f"hpcml, rank {self.rank}: {cause}", file=sys.stderr, flush=True)
            self._end_all_ranks()

    @contextmanager
    def aborting_on_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise  # `everywhere` has raised it on every rank
        except Exception:
            self.abort(traceback.format_exc())
            raise

    def _end_all_ranks(self) -> None:
        os._exit(1)  # torchrun then ends the others

    def everywhere(self, action: Callable[[], T]) -> list[T]:
        """Run `action` on every rank and return all results. A refusal or a signal on one rank is raised on all."""
        outcome: T | InputError | Stopped
        try:
            with stopping.interruptible(), faults.explained():
                outcome = action()
        except (InputError, Stopped) as ending:
            outcome = ending
        return self.raise_any(outcome)

    def raise_any(self, outcome: T | InputError | Stopped) -> list[T]:
        """Gather every rank's outcome. If any is a refusal or a stop, raise it on all ranks."""
        results = []
        for gathered in self.gather(outcome):
            if isinstance(gathered, InputError):
                gathered.is_echo = not self.is_leader
            if isinstance(gathered, InputError | Stopped):
                raise gathered
            results.append(gathered)
        return results

    def on_leader(self, action: Callable[[], T]) -> T:
        """Do `action` once, and give every rank its result."""
        results: list[Any] = self.everywhere(action if self.is_leader else lambda: None)
        return results[0]


class _Group(Replicas):
    """Several ranks, which can sum through torch.distributed."""

    def start_sum(self, tensor: "Tensor", name: str) -> Wait:
        from torch import distributed

        return distributed.all_reduce(tensor, group=self._torch_groups["sums"], async_op=True).wait

    def start_gather(self, table: "Tensor", name: str) -> Wait:
        from torch import distributed

        return distributed.all_gather(list(table), table[self.rank], self._torch_groups["sums"], async_op=True).wait

    def sum_small_(self, tensor: "Tensor") -> None:
        from torch import distributed

        # On the CPU it must not queue behind gradients. NCCL can deadlock if two of its groups work at once.
        distributed.all_reduce(tensor, group=self._torch_groups["sums" if tensor.is_cuda else "small sums"])

    def _start_torch(self, **rendezvous: Any) -> None:
        import torch

        if not torch.distributed.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            torch.distributed.init_process_group(backend, timeout=_TORCH_TIMEOUT, **rendezvous)
            # Torch's own modules keep references to its default group, so that one is given no work.
            of_sums = timedelta(seconds=_SECONDS_FOR_A_SUM)
            timeouts = {"work": _TORCH_TIMEOUT, "sums": of_sums, "small sums": of_sums}
            self._torch_groups = {name: torch.distributed.new_group(timeout=limit) for name, limit in timeouts.items()}
            # Drop the groups before Python exits. A group's thread that frees a tensor during the exit aborts it.
            atexit.register(self._torch_groups.clear)
            atexit.register(torch.distributed.destroy_process_group)  # runs first


class TorchGroup(_Group):
    """Ranks that torchrun started."""

    backend = "torch.distributed"

    def __init__(self) -> None:
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.is_one_host = self.size == int(os.environ["LOCAL_WORLD_SIZE"])
        if not self.is_one_host:
            reachable_address()
        self._start_torch()
        from torch import distributed

        # In a monitored barrier, all ranks but the first wait for as long as their group's limit.
        limit = timedelta(seconds=2 * _SECONDS_TO_FAIL_TOGETHER)
        self._torch_groups["failures"] = distributed.new_group(backend="gloo", timeout=limit)
        self._torch_groups["pulse"] = distributed.new_group(
            backend="gloo", timeout=timedelta(seconds=_SECONDS_FOR_A_SUM)
        )
        start_pulse(self._pulse, self.abort)

    def gather(self, value: T) -> list[T]:
        from torch import distributed

        values = [value] * self.size
        distributed.all_gather_object(values, value, self._torch_groups["work"])
        return values

    def start_backend(self, wanted: str) -> None:
        if wanted == "horovod":
            raise InputError("train.backend is 'horovod', which needs mpirun, horovodrun or srun, not torchrun.")

    def have_all_failed(self) -> bool:
        from torch import distributed

        try:
            distributed.monitored_barrier(self._torch_groups["failures"], timedelta(seconds=_SECONDS_TO_FAIL_TOGETHER))
        except RuntimeError:
            return False
        return True

    def _pulse(self, number: int) -> int:
        import torch

        torch.distributed.all_reduce(total := torch.tensor(number), group=self._torch_groups["pulse"])
        return int(total)


class MpiGroup(_Group):
    """Ranks that mpirun, horovodrun or srun started. Gradients go through a backend, and all else through mpi4py."""

    backend = "mpi4py"

    def __init__(self, launched: int) -> None:
        # Without this, Horovod's polling thread takes a third of each core.
        os.environ.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            raise InputError(
                f"ranks of an MPI launch need mpi4py and an MPI library ({error}). Install the one, and load the other."
            ) from None
        self._world, self._in_place = MPI.COMM_WORLD, MPI.IN_PLACE
        self.rank, self.size = self._world.rank, self._world.size
        if self.size < launched:
            raise InputError(
                f"{launched} ranks were launched, but this one sees {self.size}. "
                "Use the launcher of the MPI that mpi4py was built for."
            )
        self._failures, self._pulses, self._messages = (self._world.Dup() for _ in range(3))
        self.is_one_host = len(set(self.gather(socket.gethostname()))) == 1
        if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            start_pulse(self._pulse, self.abort)

    def gather(self, value: T) -> list[T]:
        return self._world.allgather(value)

    def start_backend(self, wanted: str) -> None:
        backend = "horovod" if uses_horovod(wanted) else "torch.distributed"
        if backend == self.backend:
            return
        if backend == "horovod":
            self.everywhere(check_horovod)
            from horovod.torch import init, size

            init(comm=self._world)
            if set(self.gather(size())) != {self.size}:
                raise InputError(f"Horovod sees {size()} of the {self.size} ranks. {REBUILD}")
        else:
            self._start_torch(store=self._torch_store(), rank=self.rank, world_size=self.size)
        self.backend = backend

    def start_sum(self, tensor: "Tensor", name: str) -> Wait:
        if self._goes_directly(tensor):
            return self._begun(self._messages.Iallreduce(self._in_place, tensor.numpy()))
        if self.backend != "horovod":
            return super().start_sum(tensor, name)
        from horovod.torch import Sum, allreduce_async_

        handle = allreduce_async_(tensor, op=Sum, name=_lasting_name(name, tensor))
        return lambda: self._result(handle)

    def start_gather(self, table: "Tensor", name: str) -> Wait:
        if self._goes_directly(table):
            return self._begun(self._messages.Iallgather(self._in_place, table.numpy()))
        if self.backend != "horovod":
            return super().start_gather(table, name)
        from horovod.torch import allgather_async

        handle = allgather_async(table[self.rank], _lasting_name(name, table))
        return lambda: table.copy_(self._result(handle).view_as(table))

    def sum_small_(self, tensor: "Tensor") -> None:
        """Sum through MPI, which takes microseconds. Horovod would wait a millisecond for its next cycle."""
        if tensor.is_cuda and self.backend != "horovod":
            return super().sum_small_(tensor)
        on_host = tensor.cpu()
        # A blocking call would leave the polling to Horovod's thread, and sleep until that one gets the core.
        request = self._world.Iallreduce(self._in_place, on_host.numpy())
        self._wait(request.Test)
        if on_host is not tensor:
            tensor.copy_(on_host)

    def have_all_failed(self) -> bool:
        everyone, deadline = self._failures.Ibarrier(), time.monotonic() + _SECONDS_TO_FAIL_TOGETHER
        while not everyone.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def _goes_directly(self, tensor: "Tensor") -> bool:
        """Horovod would hand it to MPI too, after a wait for its next cycle that is longer than the message takes."""
        least = _BYTES_WORTH_A_CYCLE * (_MEMORY_AGAINST_A_LINK if self.is_one_host else 1)
        return self.backend == "horovod" and tensor.is_cpu and tensor.nbytes < least

    def _begun(self, request: Any) -> Wait:
        request.Test()  # sends the first part; Horovod's polling drives the rest
        return lambda: self._wait(request.Test)

    def _result(self, handle: int) -> "Tensor":
        from horovod.torch import poll, synchronize

        self._wait(lambda: poll(handle), os.sched_yield)  # the work is done by Horovod's thread
        return synchronize(handle)

    def _wait(self, is_done: Callable[[], bool], pause: Callable[[], None] = lambda: None) -> None:
        """MPI has no time limit, and would wait on a dead link until the job's time is up."""
        deadline = time.monotonic() + _SECONDS_FOR_A_SUM
        while not is_done():
            if time.monotonic() > deadline:
                self.abort(f"a sum over the ranks timed out after {_SECONDS_FOR_A_SUM} s. A rank or a link is lost.")
            pause()

    def _pulse(self, number: int) -> int:
        total = array("q", [number])
        self._wait(self._pulses.Iallreduce(self._in_place, total).Test, lambda: time.sleep(0.01))
        return total[0]

    def _end_all_ranks(self) -> None:
        self._world.Abort(1)

    def _torch_store(self) -> Any:
        from torch.distributed import TCPStore

        host = "127.0.0.1" if self.is_one_host else self.gather(reachable_address())[0]
        server = TCPStore(host, 0, self.size, True, wait_for_workers=False) if self.is_leader else None
        port = self.gather(server.port if server else 0)[0]
        return server or TCPStore(host, port, self.size)


def _lasting_name(name: str, tensor: "Tensor") -> str:
    """A name that recurs with the same kind of tensor lets Horovod skip its negotiation."""
    return f"{name} {tensor.dtype}{list(tensor.shape)}{tensor.device.type}"


@functools.cache
def connect() -> Replicas:
    """The group that this process was launched in."""
    environment = os.environ
    if int(environment.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in environment:
        return TorchGroup()
    # The tasks of an srun without PMI cannot start MPI. They share the work through claims instead.
    by_srun = environment.get("SLURM_STEP_NUM_TASKS") if "PMIX_RANK" in environment else None
    sizes = (environment.get(name) for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "HOROVOD_SIZE"))
    launched = int(next(filter(None, sizes), by_srun or 1))
    return MpiGroup(launched) if launched > 1 else Replicas()
