"""Measuring a training from outside its loop, so that an ordinary run pays nothing for it."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from hpcml.training import devices
from hpcml.training.graphs import WARM_UP_STEPS
from hpcml.training.loop import State, Trainer
from hpcml.training.objective import Objective
from hpcml.training.replicas import Replicas, Wait
from hpcml.training.samples import Batch

T = TypeVar("T")

_ENDLESS = 10**12  # steps
_PIECES = 10  # of a measurement, between which the ranks agree to go on


class Stopwatch:
    """Times named spans. On a GPU it records CUDA events, so that it times the card and never waits for it."""

    def __init__(self, is_on_gpu: bool) -> None:
        self.is_on_gpu = is_on_gpu
        self._spans: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = self._mark()
        yield
        self._spans[name].append((start, self._mark()))

    def timing_each(self, name: str, items: Iterator[T]) -> Iterator[T]:
        """Yield the items of an endless iterator, and time the wait for each."""
        while True:
            with self.timing(name):
                item = next(items)
            yield item

    def take(self) -> dict[str, float]:
        """Seconds under each name since the last call. The device must have finished."""
        spans, self._spans = self._spans, defaultdict(list)
        if self.is_on_gpu:
            return {name: sum(start.elapsed_time(end) for start, end in marks) / 1000 for name, marks in spans.items()}
        return {name: sum(end - start for start, end in marks) for name, marks in spans.items()}

    def _mark(self) -> Any:
        if self.is_on_gpu:
            return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))
        return time.perf_counter()


class TimedReplicas(Replicas):
    """Wraps a group of ranks and times its waits as communication, including those for a slower rank."""

    def __init__(self, replicas: Replicas, stopwatch: Stopwatch) -> None:
        self._replicas, self._stopwatch = replicas, stopwatch
        self.backend, self.rank, self.size = replicas.backend, replicas.rank, replicas.size
        self.is_one_host = replicas.is_one_host

    def gather(self, value: T) -> list[T]:
        return self._replicas.gather(value)

    def start_sum(self, tensor: Tensor, name: str) -> Wait:
        return partial(self._timed, self._timed(self._replicas.start_sum, tensor, name))

    def start_gather(self, table: Tensor, name: str) -> Wait:
        return partial(self._timed, self._timed(self._replicas.start_gather, table, name))

    def sum_small_(self, tensor: Tensor) -> None:
        self._timed(self._replicas.sum_small_, tensor)

    def _timed(self, action: Callable[..., T], *arguments: Any) -> T:
        if self._stopwatch.is_on_gpu and torch.cuda.is_current_stream_capturing():
            return action(*arguments)  # a graph's events cannot be timed
        with self._stopwatch.timing("communication"):
            return action(*arguments)


def time_steps(
    trainer: Trainer,
    batches_from: Callable[[int], Iterator[Batch]],
    stopwatch: Stopwatch,
    seconds: float,
    meet: Callable[[], None],
) -> dict[str, float]:
    """Return the seconds of a mean step: its "total", and each of the stopwatch's names. The trainer is used up.

    Each phase runs for its share of `seconds`, and counts as much as in a whole training. Members that train side by
    side `meet` before and after they are timed.
    """
    phases, mean = trainer.phases, Counter[str]()
    for phase in phases:
        share = phase.steps / sum(each.steps for each in phases)
        trainer.phases, trainer.state = [replace(phase, steps=_ENDLESS, check_every=_ENDLESS)], State()
        steps = trainer.run(lambda first: stopwatch.timing_each("data", batches_from(first)))
        _advance(trainer, steps, WARM_UP_STEPS + 1)
        meet()
        stopwatch.take()
        count, total = _run_for(share * seconds, trainer, steps)
        meet()
        mean.update({name: share * spent / count for name, spent in (stopwatch.take() | {"total": total}).items()})
    return dict(mean)


def count_flops(objective: Objective, x: Tensor, y: Tensor) -> float:
    """Count a mean step's operations per sample, forward and backward, in convolutions and matrix products."""
    flops = 0.0
    for phase in objective.phases():
        with FlopCounterMode(display=False) as counter:
            for loss, part in phase.updates:
                loss(x, y).sum().backward(inputs=[weights for weights in part.parameters() if weights.requires_grad])
        flops += phase.share * counter.get_total_flops() / len(x)
    return flops


def _run_for(seconds: float, trainer: Trainer, steps: Iterator[State]) -> tuple[int, float]:
    """Train for about `seconds`, and return the number of steps and the time that they took."""
    count, piece, started = 0, 1, time.perf_counter()
    while piece:
        _advance(trainer, steps, piece)
        count, elapsed = count + piece, time.perf_counter() - started
        wanted = 0 if elapsed >= seconds else max(1, int(count / elapsed * seconds / _PIECES))
        piece = trainer.replicas.on_leader(lambda: wanted)  # noqa: B023  it is called at once
    return count, elapsed


def _advance(trainer: Trainer, steps: Iterator[State], count: int) -> None:
    for _ in islice(steps, count):
        pass
    devices.wait_for(trainer.device)
