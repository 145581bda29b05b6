"""The HDF5 files of the shards, each written once and by one process. docs/formats.md describes them."""

import json
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcml.data.days import DAY_UNITS
from hpcml.data.shards import digests
from hpcml.errors import InputError
from hpcml.store import atomic, fresh
from hpcml.store.versions import FORMAT_VERSION

PART_NAME = re.compile(r"part-\d{5,}\.h5")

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
    """Write one shard. `runs` yields the predictors in chunks, a sample of `shape` for each of the `days`."""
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
    """Read the digests stored in a part or, if it has none, compute them from its values."""
    with open_part(path) as file:
        return json.loads(file.attrs["digests"]) if "digests" in file.attrs else _digests_of(file)


def is_as_written(path: Path) -> bool:
    """Tell whether a part that no manifest lists yet still matches the digests stored in it."""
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


def locate_dataset(path: Path, name: str) -> tuple[int, tuple[int, ...], np.dtype]:
    with open_part(path) as file:
        if (offset := file[name].id.get_offset()) is None:
            raise OSError(f"its {name} is compressed or empty")
        return offset, file[name].shape[1:], file[name].dtype


class RowReader:
    """Reads a dataset's bytes directly. Through HDF5, reading a batch would take longer than a small network's step."""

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
