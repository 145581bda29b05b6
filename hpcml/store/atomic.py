"""Files that are whole or absent, whenever the writer dies."""

import errno
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from hpcml.errors import DiskFullError, InputError
from hpcml.store import fresh
from hpcml.store.fingerprints import as_stored, fingerprint
from hpcml.store.versions import check_format

T = TypeVar("T")

_FULL_BELOW_BYTES = 2**16
_UNWRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS)
_SEAL = "seal"


@contextmanager
def draft(path: Path) -> Iterator[Path]:
    """An unused name beside `path`, whose file is removed on leaving."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        fresh.exists(path.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
    except (OSError, RuntimeError) as error:
        if _shows_full_disk(error, path.parent):
            raise DiskFullError(
                f"no space is left for {path}. Free some, and start the run again; finished work is kept."
            ) from None
        if isinstance(error, OSError) and error.errno in _UNWRITABLE and _names_one_of(error, temporary):
            raise InputError(
                f"cannot write to {path.parent}: {error.strerror}. Change its permissions, or use another folder."
            ) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def _names_one_of(error: OSError, temporary: Path) -> bool:
    """Whether it is about the draft or its folders, and not about a file that the writer reads."""
    return not error.filename or temporary.is_relative_to(os.fsdecode(error.filename))


def _shows_full_disk(error: Exception, folder: Path) -> bool:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return True
    # HDF5 and NetCDF do not always pass the system's error on.
    return folder.is_dir() and shutil.disk_usage(folder).free < _FULL_BELOW_BYTES


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A name to write to, which becomes `path` once the block ends well and the data is on disk."""
    with draft(path) as temporary:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)


def move(source: Path, path: Path) -> None:
    """Replace `path` in one step, also where a link puts it on another disk."""
    fresh.exists(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if source.stat().st_dev == path.parent.stat().st_dev:
        source.replace(path)
    else:
        with writing(path) as temporary:
            shutil.move(source, temporary)


def write_text(path: Path, text: str) -> None:
    with writing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1) + "\n")


def write_record(path: Path, content: dict[str, Any]) -> None:
    """JSON with a digest of itself, so that a changed digit shows."""
    stored = as_stored(content)
    write_json(path, stored | {_SEAL: fingerprint(stored)})


def read_json(path: Path) -> dict[str, Any]:
    """The file's content; empty where it is missing or damaged, so that what it vouches for is made again."""
    try:
        content = json.loads(path.read_bytes()) if fresh.exists(path) else {}
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return {}
    if not isinstance(content, dict):
        return {}
    check_format(content, path)  # a newer format must not be taken for damage
    return content if _SEAL not in content or content.pop(_SEAL) == fingerprint(content) else {}


class Records:
    """Parses each large record once, though every member looks at it and another job may replace it at any time."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, Callable], tuple[tuple[int, ...], Any]] = {}

    def read(self, path: Path, parse: Callable[[dict[str, Any]], T]) -> T:
        """The result is shared, and must not be changed."""
        if not (status := fresh.status(path)):
            return parse({})
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (path, parse) not in self._known or self._known[path, parse][0] != version:
            self._known[path, parse] = version, parse(read_json(path))
        return self._known[path, parse][1]
