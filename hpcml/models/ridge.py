"""Ridge regression (Hoerl and Kennard, 1970) from the whole field to each point, over the days that it has.

The days are read in pieces. Only sums of their products are kept, and the components of days that have gaps.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from hpcml.chunks import Rows, spans
from hpcml.models.geometry import Geometry
from hpcml.models.search import inner_folds

MOST_COMPONENTS = 2048
PENALTIES = np.logspace(-7, 0, 15)  # for each day, on inputs scaled to a total variance of 1
VALUES_A_PIECE = 2**23

_INNER_FOLDS = 4
_POWER_ITERATIONS = 3
_POINTS_SEARCHED = 64
_POINTS_A_SOLVE = 1024
_TOLERANCE = 1e-7


def fit(
    x: Rows, y: Rows, *, geometry: Geometry, blocks: np.ndarray, seed: int, penalty: float | str
) -> dict[str, np.ndarray]:
    """Minimise |y - b - w.z|² + λ|w|² at each point, where z are the leading principal components of `x`.

    `x` is days x variables x rows x columns, and `y` days x points with NaN for gaps. λ is `penalty` times the total
    sum of squares of z. Unless `penalty` is a number, cross-validation over `blocks` chooses it.
    """
    points, fold = y.shape[1], inner_folds(blocks, _INNER_FOLDS)
    days = spans(len(blocks), VALUES_A_PIECE // max(points, int(np.prod(x.shape[1:]))))
    centre = sum((x[span].sum(axis=0, dtype=float).ravel() for span in days), np.zeros(1)) / len(blocks)
    directions = _directions(x, centre.astype(np.float32), days, seed)

    searched = np.random.default_rng(seed).permutation(points)[:_POINTS_SEARCHED]
    folds = [_Sums(len(directions), len(searched)) for _ in range(fold.max() + 1)]
    moments, known = np.zeros((len(directions) + 1, points)), np.zeros(points)
    for span, centred in zip(days, _centred(x, centre.astype(np.float32), days), strict=True):
        design, values = np.column_stack([centred @ directions.T, np.ones(len(centred), np.float32)]), y[span]
        moments += design.T @ np.nan_to_num(values).astype(float)
        known += (~np.isnan(values)).sum(axis=0)
        for number in np.unique(fold[span]):
            folds[number].add(design[fold[span] == number], values[fold[span] == number], searched)

    everyday = _Days(folds)
    total = everyday.variances.sum()
    if isinstance(penalty, str):
        penalty = PENALTIES[_held_out_errors(folds, searched, PENALTIES * total / len(blocks)).argmin()]
    weights = [
        everyday.solve(moments[:, span], known[span], span, float(penalty) * total)
        for span in spans(points, _POINTS_A_SOLVE)
    ]
    return {"centre": centre, "directions": directions, "weights": np.hstack(weights), "penalty": np.array([penalty])}


def predict(arrays: dict[str, np.ndarray], x: np.ndarray, geometry: Geometry) -> np.ndarray:
    centred, directions = x.reshape(len(x), -1) - arrays["centre"], arrays["directions"]
    # A few at a time, since they are widened to double precision.
    pieces = spans(len(directions), VALUES_A_PIECE // directions.shape[1])
    scores = np.hstack([centred @ directions[span].T for span in pieces])
    return scores @ arrays["weights"][:-1] + arrays["weights"][-1]


def _centred(x: Rows, centre: np.ndarray, days: list[slice]) -> Iterator[np.ndarray]:
    return (x[span].reshape(-1, len(centre)).astype(np.float32, copy=False) - centre for span in days)


def _directions(x: Rows, centre: np.ndarray, days: list[slice], seed: int) -> np.ndarray:
    """Return orthonormal rows that span the days or, if too many, their leading components (Halko et al., 2011)."""
    if len(centre) <= min(x.shape[0], MOST_COMPONENTS):
        return np.eye(len(centre), dtype=np.float32)
    if x.shape[0] <= MOST_COMPONENTS:
        return _orthonormal(np.concatenate(list(_centred(x, centre, days))))
    directions = np.random.default_rng(seed).standard_normal((MOST_COMPONENTS, len(centre)), np.float32)
    for _ in range(_POWER_ITERATIONS):
        image = np.zeros_like(directions)
        for centred in _centred(x, centre, days):
            image += (directions @ centred.T) @ centred
        directions = _orthonormal(image)
    return directions


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    return linalg.qr(rows.T, overwrite_a=True, mode="economic", check_finite=False)[0].T


@dataclass
class _Sums:
    """One fold's sums. A day's design is its components and a 1; `moments` and `known` cover the searched points."""

    components: int
    points: int
    gaps: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # designs, and which points they lack

    def __post_init__(self) -> None:
        self.products = np.zeros((self.components + 1,) * 2)
        self.moments, self.known = np.zeros((self.components + 1, self.points)), np.zeros(self.points)

    def add(self, design: np.ndarray, y: np.ndarray, searched: np.ndarray) -> None:
        precise, is_gap = design.astype(float), np.isnan(y)
        self.products += precise.T @ precise
        self.moments += precise.T @ np.nan_to_num(y[:, searched])
        self.known += (~is_gap[:, searched]).sum(axis=0)
        if (has_gap := is_gap.any(axis=1)).any():
            self.gaps.append((design[has_gap], is_gap[has_gap]))


def _times(products: np.ndarray, folds: list[_Sums], weights: np.ndarray, points: np.ndarray | slice) -> np.ndarray:
    """Multiply each point's weights by X'X over the days that it has: X'X of all days, less that of its gaps."""
    image = products @ weights
    for design, is_gap in (gap for fold in folds for gap in fold.gaps):
        lacks = is_gap[:, points]
        days, gappy = lacks.any(axis=1), lacks.any(axis=0)
        precise = design[days].astype(float)
        image[:, gappy] -= precise.T @ (lacks[days][:, gappy] * (precise @ weights[:, gappy]))
    return image


class _Days:
    """The normal equations of some folds."""

    def __init__(self, folds: list[_Sums]) -> None:
        self.folds, self.products = folds, sum((fold.products for fold in folds[1:]), folds[0].products)
        self.count = self.products[-1, -1]
        mean = self.products[-1, :-1] / self.count
        variances, rotation = linalg.eigh(self.products[:-1, :-1] - self.count * np.outer(mean, mean), driver="evd")
        self.variances = variances.clip(0)
        # In this basis the products are diagonal, so a point without gaps needs one step, and others a few.
        self.basis = linalg.block_diag(rotation, 1)
        self.basis[-1, :-1] = -mean @ rotation
        self.is_spanned = np.append(variances > 1e-12 * variances[-1], True)[:, None]

    def solve(self, moments: np.ndarray, known: np.ndarray, points: np.ndarray | slice, penalty: float) -> np.ndarray:
        """Return the weights, with a last row of intercepts, by conjugate gradients on all points at once."""
        penalties = np.append(np.full(len(self.variances), penalty), 0)[:, None]
        diagonal = np.outer(np.append(self.variances, self.count), known / self.count) + penalties + 1e-12

        def preconditioned(residual: np.ndarray) -> np.ndarray:
            return self.basis @ (self.is_spanned * (self.basis.T @ residual) / diagonal)

        weights, residual, direction = np.zeros_like(moments), moments.copy(), preconditioned(moments)
        size = (residual * direction).sum(axis=0)
        enough = _TOLERANCE**2 * size
        for _ in range(4 * len(moments)):
            if not (is_open := size > enough).any():
                break
            image = _times(self.products, self.folds, direction, points) + penalties * direction
            step = np.divide(size, (direction * image).sum(axis=0), out=np.zeros_like(size), where=is_open)
            weights += step * direction
            residual -= step * image
            downhill = preconditioned(residual)
            size, earlier = (residual * downhill).sum(axis=0), size
            direction = downhill + np.divide(size, earlier, out=np.zeros_like(size), where=is_open) * direction
        return weights


def _held_out_errors(folds: list[_Sums], points: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return the cross-validated squared error of each penalty, less a constant that no penalty changes.

    Weak penalties are slow to solve, so the search starts with the strongest and stops two after the best.
    """
    inner = [(held, _Days([fold for fold in folds if fold is not held])) for held in folds if len(folds) > 1]
    errors = np.full(len(penalties), np.inf)
    for number in reversed(range(len(penalties))):
        errors[number] = 0
        for held, rest in inner:
            moments = np.sum([fold.moments for fold in rest.folds], axis=0)
            known = np.sum([fold.known for fold in rest.folds], axis=0)
            weights = rest.solve(moments, known, points, penalties[number] * rest.count)
            errors[number] += (weights * (_times(held.products, [held], weights, points) - 2 * held.moments)).sum()
        if errors.argmin() >= number + 2:
            break
    return errors
