"""One step of a ladder: where the cells of a fine grid lie on a coarse one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Positions = tuple[np.ndarray, np.ndarray]  # the fractional coarse row of each fine row, and the same for columns


def regular_positions(shape: tuple[int, ...], ratio: float, fine: tuple[int, ...] | None = None) -> Positions:
    """Of a grid `ratio` times finer with the same centre; by default, as large as fits."""
    sizes = fine or [math.floor(size * ratio + 1e-6) for size in shape]
    rows, columns = ((np.arange(n) - (n - 1) / 2) / ratio + (m - 1) / 2 for n, m in zip(sizes, shape, strict=True))
    return rows, columns


def line_through(x: np.ndarray, y: np.ndarray, axis: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    """Straight from point to point, and on beyond both ends."""
    from scipy.interpolate import make_interp_spline  # which commands that only train need not load

    return make_interp_spline(x, y, 1, axis=axis, check_finite=False)


def linear_weights(positions: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Positions x the rising places with a `known` value. Beyond an end, the value there holds."""
    at = np.interp(positions, known, np.arange(len(known)))
    return (1 - np.abs(at[:, None] - np.arange(len(known)))).clip(0).astype(np.float32)


def block_means(fields: np.ndarray, factor: int) -> np.ndarray:
    """Over the last two axes. A block is missing where fewer than half of its cells are known."""
    *leading, rows, columns = fields.shape
    blocks = fields.reshape(*leading, rows // factor, factor, columns // factor, factor)
    known = (~np.isnan(blocks)).sum(axis=(-3, -1))
    means = np.nansum(blocks, axis=(-3, -1), dtype=float) / known.clip(1)
    return np.where(2 * known >= factor**2, means, np.nan).astype(fields.dtype)


@dataclass(frozen=True, eq=False)
class LadderStep:
    shape: tuple[int, ...]  # of the coarse grid
    positions: Positions
    ratio: float
    conserves: bool  # each coarse cell is the mean of the fine ones in it

    @classmethod
    def regular(cls, shape: tuple[int, ...], ratio: float, conserves: bool) -> "LadderStep":
        return cls(shape, regular_positions(shape, ratio), ratio, conserves)

    @property
    def fine_shape(self) -> tuple[int, int]:
        return len(self.positions[0]), len(self.positions[1])

    @property
    def factor(self) -> int:
        """The ratio, rounded up."""
        return math.ceil(self.ratio - 1e-6)

    @cached_property
    def parents(self) -> Positions:
        """The coarse row that holds each fine row, and the same for columns."""
        rows, columns = (
            np.floor(own + 0.5).astype(int).clip(0, size - 1)
            for own, size in zip(self.positions, self.shape, strict=True)
        )
        return rows, columns

    def then(self, other: "LadderStep") -> "LadderStep":
        """This step and the next as one."""
        rows, columns = (
            line_through(np.arange(len(own)), own)(later)
            for own, later in zip(self.positions, other.positions, strict=True)
        )
        return LadderStep(self.shape, (rows, columns), self.ratio * other.ratio, self.conserves and other.conserves)

    def spread(self, coarse: np.ndarray) -> np.ndarray:
        """Each fine cell takes the value of the coarse cell that holds it."""
        return coarse.take(self.parents[0], axis=-2).take(self.parents[1], axis=-1)

    def bilinear(self, coarse: np.ndarray) -> np.ndarray:
        """Over the known cells."""
        rows, columns = (linear_weights(own, np.arange(n)) for own, n in zip(self.positions, self.shape, strict=True))
        total, share = (rows @ own @ columns.T for own in (np.nan_to_num(coarse), np.float32(1) - np.isnan(coarse)))
        return np.where(self.spread(np.isnan(coarse)), np.nan, total / share.clip(1e-6))

    def finish(self, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        """Finite values as rain: not negative, missing under missing cells and, if it `conserves`, with their means."""
        fine = fine.clip(0)
        if self.conserves:
            fine = fine + np.float32(1e-20)  # so that a block of zeros is filled evenly
            return fine * self.spread(coarse / block_means(fine, self.factor))
        return np.where(self.spread(np.isnan(coarse)), np.nan, fine)
