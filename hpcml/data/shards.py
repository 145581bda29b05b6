"""Shards: independent HDF5 files of samples, listed by a manifest. docs/formats.md describes them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from hpcml.data.blocks import blocks
from hpcml.data.days import DAY_UNITS
from hpcml.errors import InputError
from hpcml.store import atomic
from hpcml.store.folder import FORMAT_VERSION, check_format

MANIFEST = "manifest.json"


def part_name(number: int) -> str:
    return f"part-{number:05d}.h5"


def write_part(
    path: Path,
    images: Iterable[np.ndarray],
    shape: tuple[int, ...],
    y: np.ndarray,
    days: np.ndarray,
    summary: dict,
) -> None:
    """`images` yields one sample of `shape` for each of `days`."""
    # Lustre and NFS may lack locks, and no file has two writers.
    with atomic.writing(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        x = file.create_dataset("x", (len(days), *shape), dtype="f4")
        for row, image in enumerate(images):
            x[row] = image
        file["y"] = y.astype("f4")
        file["time"] = days.astype("i8")
        file["time"].attrs["units"] = DAY_UNITS
        file.attrs["format"] = FORMAT_VERSION
        file.attrs["summary"] = json.dumps(summary)


@contextmanager
def open_part(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"the shard {path} is damaged ({error}). Delete its folder and run again.") from None


def read_summary(path: Path) -> dict[str, Any]:
    with open_part(path) as file:
        return json.loads(file.attrs["summary"])


class Shards:
    """The samples of one resolution, numbered through all parts in the order of time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = atomic.read_json(folder / MANIFEST)
        check_format(self.manifest, folder)
        self.calendar: str = self.manifest["calendar"]
        self.channels = [channel["name"] for channel in self.manifest["channels"]]
        sizes = [part["samples"] for part in self.manifest["parts"]]
        self._starts = np.cumsum([0, *sizes])
        self._splits = np.repeat([part["split"] for part in self.manifest["parts"]], sizes)

    @cached_property
    def days(self) -> np.ndarray:
        return self._read_all("time")

    @cached_property
    def y(self) -> np.ndarray:
        return self._read_all("y")

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self._splits == split)

    def blocks(self, split: str) -> np.ndarray:
        """The block of each of `rows(split)`."""
        return blocks(self.days[self.rows(split)], self.calendar)

    def scaling(self, variables: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each variable's mean and standard deviation over the training period; 1 for a constant one's."""
        channels = [self.channels.index(name) for name in variables]
        mean, std, low, high = (
            np.array(self.manifest["statistics"][key])[channels] for key in ("mean", "std", "min", "max")
        )
        return mean, np.where(low < high, std, 1)

    def read(self, rows: np.ndarray, variables: list[str]) -> np.ndarray:
        """Standardised samples x variables x height x width, for rows in any order."""
        channels = [self.channels.index(name) for name in variables]
        mean, std = (values.astype(np.float32)[:, None, None] for values in self.scaling(variables))
        result = np.empty((len(rows), len(channels), *self.manifest["shape"][1:]), dtype=np.float32)
        parts = np.searchsorted(self._starts, rows, side="right") - 1
        for part in np.unique(parts):
            # HDF5 reads only rising indices.
            local, order = np.unique(rows[parts == part] - self._starts[part], return_inverse=True)
            is_run = local[-1] - local[0] < len(local)
            with open_part(self.folder / self.manifest["parts"][part]["file"]) as file:
                values = file["x"][slice(local[0], local[-1] + 1) if is_run else local]
            result[parts == part] = ((values[:, channels] - mean) / std)[order]
        return result

    def _read_all(self, name: str) -> np.ndarray:
        pieces = []
        for part in self.manifest["parts"]:
            with open_part(self.folder / part["file"]) as file:
                pieces.append(file[name][:])
        return np.concatenate(pieces)
