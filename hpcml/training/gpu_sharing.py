"""Training several members at once on one GPU, each in a thread with its own stream, to fill the card.

Only one thread runs at a time, until it waits for the card. So captures and random numbers need no other guard.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_turn = threading.Lock()
_this_thread = threading.local()


def side_by_side(lanes: Sequence[Callable[[], None]]) -> None:
    def take_turns(lane: Callable[[], None]) -> None:
        _this_thread.is_lane = True
        with _turn:
            lane()

    with ThreadPoolExecutor(len(lanes)) as threads:
        list(threads.map(take_turns, lanes))


@contextmanager
def letting_others_run() -> Iterator[None]:
    is_lane = getattr(_this_thread, "is_lane", False)
    if is_lane:
        _turn.release()
    try:
        yield
    finally:
        if is_lane:
            _turn.acquire()
