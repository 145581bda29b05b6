"""The user's input files, known by their contents."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcml.errors import InputError
from hpcml.store import fresh
from hpcml.store.checksums import in_threads
from hpcml.store.fingerprints import fingerprint


@dataclass(frozen=True)
class InputFiles:
    """Some files as they were when a command began."""

    paths: Sequence[Path] = ()
    digests: Sequence[str] = ()  # of their contents, sorted and without repeats
    stamps: str = ""  # of their sizes and times, which also show a file that was replaced and then restored

    @classmethod
    def read(cls, paths: Sequence[Path], known: dict[str, Any] | None) -> "InputFiles":
        """Hash the files, unless `known` has a digest for their present size and times. Without `known`, hash none."""
        if known is None:
            return cls(paths)
        stamps = {path: _stamp(path) for path in paths}
        changed = [path for path, stamp in stamps.items() if _remembered(known, path).get("stamp") != stamp]
        for path, digest in zip(changed, in_threads(_digest, changed), strict=True):
            known[str(path)] = {"stamp": stamps[path], "sha256": digest}
        digests = sorted({known[str(path)]["sha256"] for path in paths})
        return cls(paths, digests, fingerprint({"stamps": list(stamps.values())}))

    @property
    def contents(self) -> str:
        """One digest of all, whatever their names and order."""
        return fingerprint({"files": self.digests})

    @property
    def bytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    def is_part_of(self, digests: Sequence[str]) -> bool:
        """Tell whether these files are some, but not all, of the files with those `digests`."""
        return set(self.digests) < set(digests)

    def check_unchanged(self) -> None:
        """Refuse files that have changed. Call it after reading them, and before publishing anything made from them."""
        if fingerprint({"stamps": list(map(_stamp, self.paths))}) != self.stamps:
            latest = max(self.paths, key=lambda path: path.stat().st_ctime if path.exists() else float("inf"))
            raise InputError(f"{latest} changed while the run was using it, so nothing of it is kept. Run it again.")


def _remembered(known: dict[str, Any], path: Path) -> dict[str, Any]:
    entry = known.get(str(path))
    return entry if isinstance(entry, dict) and "sha256" in entry else {}


def _stamp(path: Path) -> list[Any]:
    if path.is_dir():
        return [fingerprint({name: _stamp(member) for name, member in _members(path).items()})]
    status = fresh.status(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns] if status else []


def _digest(path: Path) -> str:
    if path.is_dir():
        return fingerprint({name: _digest(member) for name, member in _members(path).items()})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _members(store: Path) -> dict[str, Path]:
    """List the files of a folder such as a Zarr store by relative name, since the names are part of its contents."""
    return {path.relative_to(store).as_posix(): path for path in store.rglob("*") if path.is_file()}
