"""Shards: independent HDF5 files of samples, listed by a manifest. docs/formats.md describes them."""

import json
import math
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcml.data import digests
from hpcml.data.blocks import blocks
from hpcml.data.days import DAY_UNITS, stamps
from hpcml.data.schema import Schema, has_history
from hpcml.data.tally import Tally
from hpcml.errors import InputError
from hpcml.pieces import cut, spans
from hpcml.store import atomic, fresh
from hpcml.store.versions import FORMAT_VERSION

MANIFEST = "manifest.json"
PART_NAME = re.compile(r"part-\d{5,}\.h5")
BYTES_A_PIECE = 32 * 2**20
MOST_OPEN_PARTS = 256  # a window of the sampler, and well below the usual limit of 1024 files

_ROUNDING = 3e-7  # two steps of single precision


def part_name(number: int) -> str:
    return f"part-{number:05d}.h5"


def write_part(
    path: Path,
    runs: Iterable[np.ndarray],
    shape: tuple[int, ...],
    targets: Mapping[str, np.ndarray],
    days: np.ndarray,
    summary: dict,
) -> None:
    """`runs` together have a sample of `shape` for each of `days`. `targets` has `y`, and whatever goes with it."""
    targets = {name: values.astype("f4") for name, values in targets.items()}
    seeds, of_x = digests.seeds_of(days, targets), np.zeros(1, np.int64)
    # Lustre and NFS may lack locks, and no file has two writers.
    with atomic.writing(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        x, done = file.create_dataset("x", (len(days), *shape), dtype="f4"), 0
        for run in runs:
            x[done : done + len(run)] = single = run.astype("f4", copy=False)
            of_x = of_x + digests.of_predictors(single, seeds[done : done + len(run)])
            done += len(run)
        for name, values in targets.items():
            file[name] = values
        file["time"] = days.astype("i8")
        file["time"].attrs["units"] = DAY_UNITS
        file.attrs["format"] = FORMAT_VERSION
        file.attrs["summary"] = json.dumps(summary)
        file.attrs["digests"] = json.dumps({"x": of_x.tolist()} | digests.of_targets(targets, seeds))


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"the shard {path} is damaged ({error}). Run again, which makes it anew.") from None


@contextmanager
def open_part(path: Path) -> Iterator[h5py.File]:
    fresh.exists(path)
    # Given a name, HDF5 would refuse a file that the user has open with its locks.
    with _refusing_damage(path), path.open("rb") as stream, h5py.File(stream, "r") as file:
        yield file


def read_summary(path: Path) -> dict[str, Any]:
    with open_part(path) as file:
        return json.loads(file.attrs["summary"])


def read_digests(path: Path) -> digests.PartDigests:
    """Those that the part was written with; or, where it has none, those of its values."""
    with open_part(path) as file:
        return json.loads(file.attrs["digests"]) if "digests" in file.attrs else _digests_of(file)


def is_as_written(path: Path) -> bool:
    """For a part that no manifest lists yet."""
    try:
        with open_part(path) as file:
            return not len(file["time"]) or json.loads(file.attrs["digests"]) == _digests_of(file)
    except ValueError:
        return False


def are_alike(one: Path, other: Path) -> bool:
    """Whether two parts hold the same samples, but for the last digit that another processor may round otherwise."""
    with open_part(one) as first, open_part(other) as second:
        if {name: first[name].shape for name in first} != {name: second[name].shape for name in second}:
            return False
        pairs = ((first[name][:], second[name][:]) for name in first)
        return all(np.allclose(a, b, rtol=_ROUNDING, atol=0, equal_nan=True) for a, b in pairs)


def _digests_of(file: h5py.File) -> digests.PartDigests:
    targets = {name: file[name][:] for name in file if name not in ("x", "time")}
    seeds = digests.seeds_of(file["time"][:], targets)
    return {"x": digests.of_predictors(file["x"][:], seeds).tolist()} | digests.of_targets(targets, seeds)


def _locate(path: Path, name: str) -> tuple[int, tuple[int, ...], np.dtype]:
    with open_part(path) as file:
        if (offset := file[name].id.get_offset()) is None:
            raise OSError(f"its {name} is compressed or empty")
        return offset, file[name].shape[1:], file[name].dtype


class _Rows:
    """Reads a dataset where it lies in its file. HDF5 would take longer over a batch than a small network does."""

    def __init__(self, locate: Callable[[Path, str], tuple], folder: Path, file: str, name: str) -> None:
        self.path = folder / file
        self.offset, self.shape, self.dtype = locate(self.path, name)
        with _refusing_damage(self.path):
            self._file = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    def read(self, first: int, out: np.ndarray) -> None:
        place, wanted = self.offset + first * out.strides[0], out.data.cast("B")
        while wanted:
            if not (done := os.preadv(self._file, [wanted], place)):
                with _refusing_damage(self.path):
                    raise OSError("it ends early")
            place, wanted = place + done, wanted[done:]


class Shards(Schema):
    """The samples of one resolution, numbered through all parts in the order of time."""

    def __init__(self, folder: Path) -> None:
        super().__init__(atomic.read_json(folder / MANIFEST), folder)
        sizes = [part["samples"] for part in self.manifest["parts"]]
        self._starts = np.cumsum([0, *sizes])
        self._splits = np.repeat([part["split"] for part in self.manifest["parts"]], sizes)
        self._open: Callable[[str, str], _Rows] = partial(_Rows, cache(_locate), folder)
        self._latest_tally: tuple[bytes, Tally] | None = None

    def keep_open(self) -> None:
        """For reading at every step: on a shared file system, each opening asks a server."""
        self._open = lru_cache(MOST_OPEN_PARTS)(self._open)

    @cached_property
    def days(self) -> np.ndarray:
        return self._read_all("time")

    @cached_property
    def months(self) -> np.ndarray:
        """Of each row, as YYYYMM."""
        return stamps(self.days, self.calendar) // 100

    @cached_property
    def y(self) -> np.ndarray:
        """The whole target, for a task that has one value a day."""
        return self._read_all("y")

    def rows(self, split: str) -> np.ndarray:
        """Those whose history has no gap, and lies in the same split."""
        rows = np.flatnonzero(self._splits == split)
        return rows[has_history(self.days[rows], self.days_before)] if self.days_before else rows

    def blocks(self, split: str) -> np.ndarray:
        """The block of each of `rows(split)`."""
        return blocks(self.days[self.rows(split)], self.calendar)

    def read(self, rows: np.ndarray, variables: list[str]) -> np.ndarray:
        """Standardised samples x variables x height x width, for rows in any order."""
        x = self.samples(rows)
        x = x if variables == self.channels else x.take([self.channels.index(name) for name in variables], axis=1)
        # As `standardise` does, but in place.
        mean, std = (values.astype(np.float32)[:, None, None] for values in self.scaling(variables))
        return np.divide(np.subtract(x, mean, out=x), std, out=x)

    def samples(self, rows: np.ndarray) -> np.ndarray:
        """With all channels, and any earlier days above each day's own rows."""
        days = [self.raw(rows - earlier) for earlier in range(self.days_before, -1, -1)]
        return np.concatenate(days, axis=2) if self.days_before else days[0]

    def raw(self, rows: np.ndarray) -> np.ndarray:
        return self._gather("x", rows, lambda x: x.reshape(*x.shape[:2], -1, x.shape[-1]))

    def targets(self, rows: np.ndarray, points: np.ndarray | None = None, name: str = "y") -> np.ndarray:
        """One value for each row; or rows x variables x points, by default the points that models predict."""
        if not self.has_points:
            return self.y[rows]
        wanted = self.points if points is None else points
        return self._gather(name, rows, lambda y: y.reshape(*y.shape[:2], -1).take(wanted, axis=2))

    def pieces(self, rows: np.ndarray) -> list[np.ndarray]:
        """`rows` in runs that are cheap to hold."""
        return cut(rows, BYTES_A_PIECE // self.sample_bytes)

    def tally(self, rows: np.ndarray) -> Tally:
        """The latest is kept, since a member's check and its model ask for the same."""
        if not self._latest_tally or self._latest_tally[0] != rows.tobytes():
            self._latest_tally = rows.tobytes(), Tally(map(self.targets, self.pieces(rows)))
        return self._latest_tally[1]

    def _gather(self, name: str, rows: np.ndarray, select: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`select` shapes or cuts the samples, a few at a time."""
        if not len(rows):
            return np.empty(0)
        parts = np.searchsorted(self._starts, rows, side="right") - 1
        files, local = self.manifest["parts"], rows - self._starts[parts]
        like = self._open(files[parts[0]]["file"], name)
        result = np.empty(0)
        for span in spans(len(rows), BYTES_A_PIECE // (like.dtype.itemsize * math.prod(like.shape))):
            values = np.empty((span.stop - span.start, *like.shape), like.dtype)
            breaks = np.flatnonzero((np.diff(local[span]) != 1) | (np.diff(parts[span]) != 0)) + 1
            own_parts, firsts = parts[span].tolist(), local[span].tolist()
            for start, stop in pairwise([0, *breaks.tolist(), len(values)]):
                self._open(files[own_parts[start]]["file"], name).read(firsts[start], values[start:stop])
            values = select(values)
            if len(values) == len(rows):
                return np.ascontiguousarray(values, np.float32)
            if not len(result):
                result = np.empty((len(rows), *values.shape[1:]), np.float32)
            result[span] = values
        return result

    def _read_all(self, name: str) -> np.ndarray:
        pieces = []
        for part in self.manifest["parts"]:
            with open_part(self.folder / part["file"]) as file:
                pieces.append(file[name][:])
        return np.concatenate(pieces)
