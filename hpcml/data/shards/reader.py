"""Reading samples from the shards."""

import math
from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from hpcml.chunks import cut, spans
from hpcml.data.days import stamps
from hpcml.data.shards.blocks import blocks
from hpcml.data.shards.hdf5 import RowReader, locate_dataset, open_part
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.schema import Schema, has_history
from hpcml.data.shards.tally import Tally
from hpcml.store import atomic

MANIFEST = "manifest.json"
BYTES_A_PIECE = 32 * 2**20
MOST_OPEN_PARTS = 256  # a window of the sampler, and well below the usual limit of 1024 files


class Shards(Schema):
    """The samples of one resolution, numbered through all parts in the order of time."""

    def __init__(self, folder: Path) -> None:
        super().__init__(Manifest.parse(atomic.read_json(folder / MANIFEST)), folder)
        sizes = [part.samples for part in self.manifest.parts]
        self._starts = np.cumsum([0, *sizes])
        self._splits = np.repeat([part.split for part in self.manifest.parts], sizes)
        self._open: Callable[[str, str], RowReader] = partial(RowReader, cache(locate_dataset), folder)
        self._latest_tally: tuple[bytes, Tally] | None = None

    def keep_open(self, copy: Path | None = None) -> None:
        """Keep the files, or a copy, open for every step. On a shared file system, each opening asks a server."""
        self._open = lru_cache(MOST_OPEN_PARTS)(partial(RowReader, cache(locate_dataset), copy or self.folder))

    @cached_property
    def days(self) -> np.ndarray:
        return self._read_all("time")

    @cached_property
    def months(self) -> np.ndarray:
        """The month of each row, as YYYYMM."""
        return stamps(self.days, self.calendar) // 100

    @cached_property
    def y(self) -> np.ndarray:
        """The whole target, for a task that has one value a day."""
        return self._read_all("y")

    def rows(self, split: str) -> np.ndarray:
        """Return the rows of a split whose preceding days are all there, and in the same split."""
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
        """Read all channels unscaled. Any earlier days are stacked before each day along the rows of the grid."""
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
        """Cut `rows` into chunks that fit easily in memory."""
        return cut(rows, BYTES_A_PIECE // self.sample_bytes)

    def tally(self, rows: np.ndarray) -> Tally:
        """Sum the target over the rows. The latest result is cached, since a member asks for it twice."""
        if not self._latest_tally or self._latest_tally[0] != rows.tobytes():
            self._latest_tally = rows.tobytes(), Tally(map(self.targets, self.pieces(rows)))
        return self._latest_tally[1]

    def _gather(self, name: str, rows: np.ndarray, select: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Read the rows of a dataset, a few at a time, passing each chunk through `select` to reshape or cut it."""
        if not len(rows):
            return np.empty(0)
        parts = np.searchsorted(self._starts, rows, side="right") - 1
        files, local = self.manifest.parts, rows - self._starts[parts]
        like = self._open(files[parts[0]].file, name)
        result = np.empty(0)
        for span in spans(len(rows), BYTES_A_PIECE // (like.dtype.itemsize * math.prod(like.shape))):
            values = np.empty((span.stop - span.start, *like.shape), like.dtype)
            breaks = np.flatnonzero((np.diff(local[span]) != 1) | (np.diff(parts[span]) != 0)) + 1
            numbers, firsts = parts[span].tolist(), local[span].tolist()
            for start, stop in pairwise([0, *breaks.tolist(), len(values)]):
                self._open(files[numbers[start]].file, name).read(firsts[start], values[start:stop])
            values = select(values)
            if len(values) == len(rows):
                return np.ascontiguousarray(values, np.float32)
            if not len(result):
                result = np.empty((len(rows), *values.shape[1:]), np.float32)
            result[span] = values
        return result

    def _read_all(self, name: str) -> np.ndarray:
        pieces = []
        for part in self.manifest.parts:
            with open_part(self.folder / part.file) as file:
                pieces.append(file[name][:])
        return np.concatenate(pieces)
