"""Applying a function to many items in forked processes, since the NetCDF library serves one thread at a time."""

import math
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from hpcml import stopping
from hpcml.chunks import spans
from hpcml.data.files import formats
from hpcml.errors import InputError
from hpcml.memory import keep_freed_memory

T = TypeVar("T")

_MOST_ITEMS_A_TURN = 32  # neighbours in time share files and chunks
_inherited: list[Callable[[Any], Any]] = []  # filled only inside a fork, with its action, which cannot be pickled


def results(action: Callable[[Any], T], items: Sequence[Any], processes: int) -> Generator[T, None, None]:
    """Yield the action's result for each item, in order. Only the items and the results are pickled."""
    if min(processes, len(items)) < 2 or sys.platform != "linux":
        with formats.keeping_open():
            yield from map(action, items)
        return
    rounds = max(2, math.ceil(len(items) / (processes * _MOST_ITEMS_A_TURN)))
    length = math.ceil(len(items) / (processes * rounds))
    turns = [items[span] for span in spans(len(items), length)]
    context = multiprocessing.get_context("fork")
    theirs, lifeline = context.Pipe(duplex=False)
    with theirs, lifeline, tempfile.TemporaryDirectory(prefix="hpcml-") as scratch:
        pool = ProcessPoolExecutor(min(processes, len(turns)), context, _start, (action, theirs, lifeline, scratch))
        try:
            for turn in [pool.submit(_take_turn, turn) for turn in turns]:
                yield from turn.result()
        except BrokenProcessPool:
            raise InputError(
                "a process died while reading the files, perhaps for lack of memory or on a damaged file. "
                "Try again with train.workers = 1; finished parts are kept."
            ) from None
        finally:
            lifeline.close()
            pool.shutdown()


def _start(action: Callable[[Any], Any], reading_end: Connection, lifeline: Connection, scratch: str) -> None:
    """Set up a fork, which exits when its parent closes the lifeline or dies. The parent removes its scratch files."""
    lifeline.close()
    _inherited.append(action)
    tempfile.tempdir = scratch
    keep_freed_memory()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for number in (signal.SIGINT, *stopping.WARNINGS):  # the parent answers these
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=[reading_end], daemon=True).start()


def _end_with(line: Connection) -> None:
    line.poll(None)
    os._exit(1)


def _take_turn(items: Sequence[Any]) -> list[Any]:
    return list(results(_inherited[-1], items, 1))
