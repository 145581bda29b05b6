"""Checksums, which show that a file is no longer what was written. CRC-32 is enough for damage."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import deflate

from hpcml.errors import InputError
from hpcml.store import fresh

T = TypeVar("T")

_READERS = 4  # hashing leaves the interpreter free


class Checksums:
    """Remembers each file's checksum for one command, and reads a file again only if its size or times change."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, int, int, int], int] = {}

    def of(self, path: Path) -> int | None:
        """Return the file's CRC-32, or None if there is no file."""
        if not (status := fresh.status(path)):
            return None
        version = (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if version not in self._known:
            try:
                with path.open("rb") as file:
                    blocks = iter(lambda: file.read(2**20), b"")
                    self._known[version] = functools.reduce(lambda crc, block: deflate.crc32(block, crc), blocks, 0)
            except (FileNotFoundError, IsADirectoryError):
                return None
        return self._known[version]

    def listing(self, folder: Path, names: Iterable[str]) -> dict[str, int]:
        """The checksums of those files that exist, by their names."""
        names = list(names)
        found = in_threads(self.of, [folder / name for name in names])
        return {name: checksum for name, checksum in zip(names, found, strict=True) if checksum is not None}

    def damaged(self, folder: Path, listing: Mapping[str, int]) -> list[str]:
        """The listed files that are missing or changed."""
        found = self.listing(folder, listing)
        return [name for name, checksum in listing.items() if found.get(name) != checksum]


def damage_of(path: Path) -> InputError:
    return InputError(f"{path} is missing or damaged. Delete it and run the experiment again, which makes it anew.")


def in_threads(action: Callable[[Path], T], paths: Sequence[Path]) -> list[T]:
    if len(paths) <= _READERS:
        return list(map(action, paths))
    pool = ThreadPoolExecutor(_READERS)
    try:
        return list(pool.map(action, paths))
    finally:
        pool.shutdown(cancel_futures=True)
