"""The geometry of one downscaling step: where the cells of a fine grid lie on a coarse one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

Positions = tuple[np.ndarray, np.ndarray]  # the fractional coarse row of each fine row, and the same for columns


def regular_positions(shape: tuple[int, ...], ratio: float, fine: tuple[int, ...] | None = None) -> Positions:
    """Return the positions of a grid `ratio` times finer with the same centre; by default, the largest that fits."""
    sizes = fine or [math.floor(size * ratio + 1e-6) for size in shape]
    rows, columns = ((np.arange(n) - (n - 1) / 2) / ratio + (m - 1) / 2 for n, m in zip(sizes, shape, strict=True))
    return rows, columns


def line_through(x: np.ndarray, y: np.ndarray, axis: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that interpolates linearly between the points, and extrapolates beyond both ends."""
    from scipy.interpolate import make_interp_spline  # which commands that only train need not load

    return make_interp_spline(x, y, 1, axis=axis, check_finite=False)


def linear_weights(positions: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return linear interpolation weights as positions x `known`, which rises. Beyond an end, its value holds."""
    at = np.interp(positions, known, np.arange(len(known)))
    return (1 - np.abs(at[:, None] - np.arange(len(known)))).clip(0).astype(np.float32)


def block_means(fields: np.ndarray, factor: int) -> np.ndarray:
    """Average blocks of `factor` x `factor` in the last two axes. A block is NaN if over half of it is missing."""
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
            np.floor(at + 0.5).astype(int).clip(0, size - 1)
            for at, size in zip(self.positions, self.shape, strict=True)
        )
        return rows, columns

    def then(self, other: "LadderStep") -> "LadderStep":
        """Return the single step that does this step and then `other`."""
        rows, columns = (
            line_through(np.arange(len(earlier)), earlier)(later)
            for earlier, later in zip(self.positions, other.positions, strict=True)
        )
        return LadderStep(self.shape, (rows, columns), self.ratio * other.ratio, self.conserves and other.conserves)

    def spread(self, coarse: np.ndarray) -> np.ndarray:
        """Each fine cell takes the value of the coarse cell that holds it."""
        return coarse.take(self.parents[0], axis=-2).take(self.parents[1], axis=-1)

    def bilinear(self, coarse: np.ndarray) -> np.ndarray:
        """Interpolate ... x rows x columns to the fine grid from the known cells. Under a missing cell it gives NaN."""
        rows, columns = (linear_weights(at, np.arange(n)) for at, n in zip(self.positions, self.shape, strict=True))
        total, share = (rows @ layer @ columns.T for layer in (np.nan_to_num(coarse), np.float32(1) - np.isnan(coarse)))
        return np.where(self.spread(np.isnan(coarse)), np.nan, total / share.clip(1e-6))

    def finish(self, fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
        """Clip rain at zero, mask it under missing coarse cells and, if the step `conserves`, match their means."""
        fine = fine.clip(0)
        if self.conserves:
            fine = fine + np.float32(1e-20)  # so that a block of zeros is filled evenly
            return fine * self.spread(coarse / block_means(fine, self.factor))
        return np.where(self.spread(np.isnan(coarse)), np.nan, fine)
