"""Noticing a lost rank or link, also while the ranks wait for something that may rightly take hours."""

import atexit
import threading
from collections.abc import Callable

_SECONDS_BETWEEN_BEATS = 2


def start_pulse(total: Callable[[int], int], abort: Callable[[str], None]) -> None:
    """Have a thread sum a number over the ranks again and again, until Python exits on one of them.

    `total` must raise a RuntimeError at its time limit, and use a communicator that nothing else does.
    """
    is_exiting = threading.Event()

    def beat() -> None:
        try:
            while not total(int(is_exiting.wait(_SECONDS_BETWEEN_BEATS))):
                pass
        except RuntimeError as error:
            abort(f"a rank or a link is lost: {error}")

    thread = threading.Thread(target=beat, name="pulse", daemon=True)
    thread.start()
    atexit.register(thread.join)
    atexit.register(is_exiting.set)  # runs first
