"""Files hold all points of a day together, and scores need all days of a point."""

import os
from collections.abc import Callable, Hashable
from typing import BinaryIO

import numpy as np

from hpcml.chunks import spans

VALUES_A_READ = 2**23


class Columns:
    """Copies each array once to `scratch`, sorted by `pieces` of points, so that no piece reads all of it again."""

    def __init__(self, scratch: BinaryIO, pieces: list[slice]) -> None:
        self.scratch, self.pieces = scratch, pieces
        self._places: dict[Hashable, tuple[int, tuple[int, ...]]] = {}

    def get(self, key: Hashable, days: int, read: Callable[[slice], np.ndarray], points: slice) -> np.ndarray:
        """`read` gives a run of the `days`, as days x ... x points in single precision."""
        if key not in self._places:
            self._places[key] = self._copy(days, read)
        start, shape = self._places[key]
        values = np.empty((*shape, points.stop - points.start), np.float32)
        self.scratch.seek(start + 4 * int(np.prod(shape)) * points.start)
        self.scratch.readinto(values)  # type: ignore[attr-defined]
        return values

    def _copy(self, days: int, read: Callable[[slice], np.ndarray]) -> tuple[int, tuple[int, ...]]:
        start, day = self.scratch.seek(0, os.SEEK_END), read(slice(0, 1))[0]
        bytes_a_point = 4 * day[..., 0].size
        for span in spans(days, VALUES_A_READ // day.size):
            values = read(span)
            for points in self.pieces:
                before = days * points.start + span.start * (points.stop - points.start)
                self.scratch.seek(start + bytes_a_point * before)
                self.scratch.write(np.ascontiguousarray(values[..., points], np.float32).data)
        return start, (days, *day.shape[:-1])
