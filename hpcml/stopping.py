"""Stopping at a signal without losing work.

A signal sets a flag. Code that has nothing to save runs in `interruptible` blocks, which the signal ends at
once. All other code runs on until it enters such a block.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from hpcml.errors import Stopped

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)  # what sbatch --signal sends ahead of a time limit
SIGNALS = (signal.SIGTERM, *WARNINGS)


class _State:
    received: int | None = None
    is_answered = False


class _Thread(threading.local):
    """The state of one thread. Signal handlers run in the main thread, and so interrupt no other."""

    is_interruptible = False


_state, _thread = _State(), _Thread()


def received() -> int | None:
    """The first signal that asked this process to stop."""
    return _state.received


def seconds_to_save() -> int:
    """How long to wait for others. Slurm's KillWait ends a job 30 s after SIGTERM, and it has yet to requeue."""
    return 20 if _state.received == signal.SIGTERM and "SLURM_JOB_ID" in os.environ else 45


def answer() -> None:
    """Mark the signal as dealt with, so that it is not passed on to the calling program's handler."""
    _state.is_answered = True


@contextmanager
def listening(*more_signals: int) -> Iterator[None]:
    """Catch stop signals inside the block. An earlier handler, such as submitit's, gets them once work is saved."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) is _handle:
        yield
        return
    earlier = {number: signal.signal(number, _handle) for number in (*SIGNALS, *more_signals)}
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, WARNINGS)
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
        first, is_answered = _state.received, _state.is_answered
        _state.received, _state.is_answered = None, False
        if first and not is_answered and callable(earlier[first]):
            signal.raise_signal(first)
    if first:
        raise Stopped


@contextmanager
def interruptible() -> Iterator[None]:
    outer, _thread.is_interruptible = _thread.is_interruptible, True
    try:
        if _state.received:
            raise Stopped
        yield
    except Exception as error:
        if _state.received:  # libraries turn an interruption into errors of their own
            raise Stopped from error
        raise
    finally:
        _thread.is_interruptible = outer


@contextmanager
def holding_warnings() -> Iterator[None]:
    """Block time-limit warnings, which would kill launchers and new processes that are not yet `listening`."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, WARNINGS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def _handle(number: int, frame: FrameType | None) -> None:
    if not _state.received:  # a later signal must not interrupt the tidying up
        _state.received = number
        if _thread.is_interruptible:
            raise Stopped
