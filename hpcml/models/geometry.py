"""Where a target's points lie on the predictors' grid."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

_ALIGNED_WITHIN = 1e-2  # of a cell


@dataclass(frozen=True)
class Geometry:
    """`positions` has a fractional row and column of the predictors' grid for each cell or station of the target.

    Its shape is rows x columns x 2, or stations x 2. Models predict the places that `wanted` marks, in C order.
    """

    shape: tuple[int, int]
    positions: np.ndarray
    wanted: np.ndarray

    @classmethod
    def same_grid(cls, rows: int, columns: int) -> "Geometry":
        return cls(
            (rows, columns), np.moveaxis(np.indices((rows, columns), float), 0, -1), np.ones((rows, columns), bool)
        )

    @property
    def is_grid(self) -> bool:
        return self.wanted.ndim == 2

    @cached_property
    def points(self) -> np.ndarray:
        return self.positions[self.wanted]

    @property
    def is_aligned(self) -> bool:
        """Whether the target is a grid whose cells are all cells of the predictors."""
        nearest = self.points.round().clip(0, np.subtract(self.shape, 1))
        return self.is_grid and bool(np.abs(self.points - nearest).max() < _ALIGNED_WITHIN)

    @property
    def ratio(self) -> float:
        """How many times finer the target's grid is than the predictors'; 1 for stations."""
        axes = [axis for axis in range(2) if self.is_grid and self.wanted.shape[axis] > 1]
        steps = [np.median(np.linalg.norm(np.diff(self.positions, axis=axis), axis=-1)) for axis in axes]
        return float(1 / np.mean(steps)) if steps else 1.0

    def refined(self, factor: int) -> "Geometry":
        """Return the same target, placed on a grid with each predictor cell cut into `factor` x `factor`."""
        shape = (factor * self.shape[0], factor * self.shape[1])
        return replace(self, shape=shape, positions=(self.positions + 0.5) * factor - 0.5)

    def as_image(self) -> "Geometry":
        """Crop the target to the smallest box around the wanted cells. Stations become an image of one column."""
        if not self.is_grid:
            return replace(self, positions=self.points[:, None], wanted=np.ones((len(self.points), 1), bool))
        box = tuple(slice(index.min(), index.max() + 1) for index in np.nonzero(self.wanted))
        return replace(self, positions=self.positions[box], wanted=self.wanted[box])

    def interpolate(self, fields: np.ndarray) -> np.ndarray:
        """Interpolate bilinearly from ... x rows x columns to ... x wanted points."""
        flat = fields.reshape(-1, self.shape[0] * self.shape[1])
        weights = bilinear_weights(self.points, self.shape).astype(fields.dtype)
        return (weights @ flat.T).T.reshape(*fields.shape[:-2], -1)


def bilinear_weights(positions: np.ndarray, shape: tuple[int, ...]) -> sparse.csr_array:
    """Return interpolation weights as positions x cells. A position beyond an edge takes the value at the edge."""
    last = np.subtract(shape, 1)
    inside = positions.reshape(-1, 2).clip(0, last).round(9)
    low = np.floor(inside).astype(int)
    corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])[:, None]
    weights = np.where(corners, inside - low, 1 - (inside - low)).prod(axis=-1)
    cells = np.minimum(low + corners, last) @ [shape[1], 1]
    targets = np.tile(np.arange(len(inside)), 4)
    matrix = sparse.csr_array((weights.ravel(), (targets, cells.ravel())), (len(inside), shape[0] * shape[1]))
    matrix.eliminate_zeros()
    return matrix
