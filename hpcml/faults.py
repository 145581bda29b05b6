"""Faults of the machine, such as a file that may not be read, as messages in place of tracebacks."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from hpcml.errors import InputError

_WAYS_TO_LACK_MEMORY = (
    "can't allocate memory",  # torch
    "out of memory",  # CUDA
    "bad_alloc",
    "can't start new thread",
    "failed to map segment",  # a library that finds no room to load
)


class OutOfMemoryError(InputError):
    exit_status = 1


def lack_of_memory(error: BaseException) -> str | None:
    """The message for this error, if that is its cause."""
    is_told = isinstance(error, RuntimeError | ImportError | OSError) and any(
        text in str(error) for text in _WAYS_TO_LACK_MEMORY
    )
    if not (is_told or isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM):
        return None
    detail = f" ({str(error).splitlines()[0]})" if str(error) else ""
    return (
        f"there is too little memory{detail}. Give it more, or lower train.workers or the batch; finished work is kept."
    )


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ImportError, OSError) as error:
        if message := lack_of_memory(error):
            raise OutOfMemoryError(message) from None
        if isinstance(error, OSError) and error.filename and error.strerror:
            advice = " Change its permissions, or use another." * isinstance(error, PermissionError)
            raise InputError(f"cannot use {error.filename}: {error.strerror}.{advice}") from None
        raise
