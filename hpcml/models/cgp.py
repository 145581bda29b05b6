"""The ensemble-conditional Gaussian process (Yan et al., 2026): ridge regression from coarse to fine fields."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from hpcml.models.search import Arrays, inner_folds
from hpcml.models.steps import LadderStep, linear_weights

PENALTIES = np.logspace(-6, 1, 15)  # shares of the inputs' total variance
MOST_RESIDUALS = 512

_FOLDS = 5
_NEIGHBOURS = 16


class _Regression:
    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        self.centre, self.mean = x.mean(axis=0), y.mean(axis=0)
        left, self.values, self.directions = np.linalg.svd(x - self.centre, full_matrices=False)
        self.projected = left.T @ (y - self.mean)

    def shrinking(self, penalty: float) -> np.ndarray:
        return self.values / (self.values**2 + np.float32(max(penalty, 1e-9)) * (self.values**2).sum() + 1e-30)

    def errors(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the squared error for each of `PENALTIES`, less a constant that no penalty changes."""
        scores = ((x - self.centre) @ self.directions.T).astype(float)
        gram = (scores.T @ scores) * (self.projected @ self.projected.T)
        cross = (scores * ((y - self.mean) @ self.projected.T)).sum(axis=0)
        return np.array([gain @ gram @ gain - 2 * gain @ cross for gain in map(self.shrinking, PENALTIES)])

    def arrays(self, penalty: float) -> Arrays:
        weights = self.shrinking(penalty)[:, None] * self.projected
        return {"centre": self.centre, "directions": self.directions, "weights": weights, "mean": self.mean}


def fit(coarse: np.ndarray, fine: np.ndarray, step: LadderStep, groups: np.ndarray, penalty: float | str) -> Arrays:
    """Fit y = mean y + C_yx (C_xx + λI)^-1 (x - mean x), where C are covariances of whole fields.

    `coarse` (x) and `fine` (y) are samples x rows x columns. A missing coarse cell counts as dry, and a missing fine
    one is interpolated. Unless `penalty` is a number, cross-validation over `groups` chooses λ.
    """
    coarse = np.nan_to_num(coarse)
    x, y = (grid.reshape(len(grid), -1) for grid in (coarse, np.where(np.isnan(fine), step.bilinear(coarse), fine)))
    fold = inner_folds(groups, _FOLDS) if np.ptp(groups) else np.arange(len(x)) * 2 // len(x)
    held = [fold == number for number in np.unique(fold)]
    inner = [_Regression(x[~out], y[~out]) for out in held]
    if isinstance(penalty, str):
        penalty = PENALTIES[
            np.argmin(sum(model.errors(x[out], y[out]) for model, out in zip(inner, held, strict=True)))
        ]
    amounts = x.mean(axis=1)
    kept = np.argsort(amounts)[np.unique(np.linspace(0, len(x) - 1, MOST_RESIDUALS).round().astype(int))]
    residuals = y[kept]
    for model, out in zip(inner, held, strict=True):
        residuals[out[kept]] -= _mean(model.arrays(float(penalty)), x[kept[out[kept]]])
    found = {"residuals": residuals, "amounts": amounts[kept], "penalty": np.array([penalty])}
    return _Regression(x, y).arrays(float(penalty)) | found


def draw(
    arrays: Arrays, trained: LadderStep, step: LadderStep, coarse: np.ndarray, randoms: Sequence[np.random.Generator]
) -> np.ndarray:
    """Draw a fine field for each coarse one: the regression, plus the out-of-fold residual of a similarly wet sample.

    Each field has its own random generator. A domain other than the `trained` one is tiled with copies of that, which
    overlap by half and are blended.
    """
    total, spread = np.zeros((2, len(coarse), *step.fine_shape), np.float32)
    share, squares = np.zeros((2, *step.fine_shape), np.float32)
    known = np.nan_to_num(coarse)
    for (rows, down, by_row, fade_y), (columns, across, by_column, fade_x) in product(
        *(list(_copies(trained, step, axis)) for axis in range(2))
    ):
        x = known[:, rows][:, :, columns].reshape(len(coarse), -1)
        near = min(_NEIGHBOURS, len(arrays["amounts"]))
        first = (np.searchsorted(arrays["amounts"], x.mean(axis=1)) - near // 2).clip(0, len(arrays["amounts"]) - near)
        residuals = arrays["residuals"][first + [random.integers(near) for random in randoms]]
        fade = np.outer(fade_y, fade_x)
        for whole, tile in ((total, _mean(arrays, x)), (spread, residuals)):
            whole[:, down, across] += fade * (by_row @ tile.reshape(-1, *trained.fine_shape) @ by_column.T)
        share[down, across] += fade
        squares[down, across] += fade**2
    # Independent residuals add in squares.
    unclipped = total / share + spread / np.sqrt(squares)
    rain = step.finish(unclipped, coarse)
    return rain if step.conserves else _with_total_of(unclipped, rain)


def _with_total_of(unclipped: np.ndarray, rain: np.ndarray) -> np.ndarray:
    """Clipping at zero adds rain. Scale each field back to the total that it had before."""
    before, after = (fields.sum(axis=(1, 2), where=~np.isnan(rain), keepdims=True) for fields in (unclipped, rain))
    return rain * (before.clip(0) / after.clip(1e-20))


def _mean(arrays: Arrays, x: np.ndarray) -> np.ndarray:
    return (x - arrays["centre"]) @ arrays["directions"].T @ arrays["weights"] + arrays["mean"]


def _copies(
    trained: LadderStep, step: LadderStep, axis: int
) -> Iterator[tuple[np.ndarray, slice, np.ndarray, np.ndarray]]:
    """Yield each tile's coarse cells, fine cells, interpolation weights and blending weights along one axis."""
    size, fitted, wanted = trained.shape[axis], trained.positions[axis], step.positions[axis]
    if size == step.shape[axis] and np.array_equal(fitted, wanted):
        yield np.arange(size), slice(None), np.eye(len(fitted), dtype=np.float32), np.ones(len(fitted), np.float32)
        return
    middle, reach = (fitted[0] + fitted[-1]) / 2, max(1, np.ptp(fitted) + 1 / trained.ratio) / 2 + 1e-3
    stride = max(1, int(reach))
    for offset in range(int(np.floor(wanted[0] - middle)), int(np.ceil(wanted[-1] - middle)) + stride, stride):
        covered = slice(*np.searchsorted(wanted, [offset + middle - reach, offset + middle + reach]))
        if len(at := wanted[covered] - offset):
            fade = np.cos(np.pi / 2 * (at - middle) / reach) ** 2 + 1e-6
            yield (np.arange(size) + offset).clip(0, step.shape[axis] - 1), covered, linear_weights(at, fitted), fade
