"""Generalised linear models for each point, on the leading principal components of all predictors.

Rain has a logistic model of its occurrence and a gamma model of its amount (Stern and Coe, 1984). Any other variable
has least squares.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from hpcml.chunks import Rows, spans

COMPONENTS = 20
WET_FROM = 0.1  # mm a day

_MOST_DAYS_FOR_COMPONENTS = 2000
_ITERATIONS = 12
_PRIOR_DAYS = 2  # a slight ridge, which keeps a point with few wet days finite
_VALUES_A_PIECE = 2**22

Arrays = dict[str, np.ndarray]
Working = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # gives weights and weighted residuals


def fit(x: Rows, y: Rows, *, is_rain: bool) -> Arrays:
    """`x` is days x variables x rows x columns, and `y` days x points with NaN where there is no value."""
    pieces = spans(x.shape[0], _VALUES_A_PIECE // max(int(np.prod(x.shape[1:])), y.shape[1]))
    every = -(-x.shape[0] // _MOST_DAYS_FOR_COMPONENTS)
    sample = np.concatenate([x[span][::every].reshape(-1, int(np.prod(x.shape[1:]))) for span in pieces])
    _, sizes, directions = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    kept = min(COMPONENTS, len(sample) // 10 + 1, int((sizes > 1e-4 * sizes[0]).sum()))
    arrays = {"centre": sample.mean(axis=0), "directions": directions[:kept].T * len(sample) ** 0.5 / sizes[:kept]}
    design = np.concatenate([_design(arrays, x[span]) for span in pieces])

    def solve(working: Working, iterations: int = _ITERATIONS, longest_step: float = 1) -> np.ndarray:
        """Newton's method for all points at once."""
        weights, prior = np.zeros((y.shape[1], kept + 1)), np.diag([_PRIOR_DAYS] * kept + [1e-6])
        for _ in range(iterations):
            curvature, slope = np.zeros((y.shape[1], (kept + 1) ** 2)), -weights @ prior
            for span in pieces:
                values, rows = y[span], design[span]
                weight, residual = (np.where(np.isnan(values), 0, term) for term in working(rows @ weights.T, values))
                curvature += weight.T @ (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
                slope += residual.T @ rows
            step = np.linalg.solve(curvature.reshape(-1, kept + 1, kept + 1) + prior, slope[..., None])[..., 0]
            weights += step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True) / longest_step)
        return weights.T

    if not is_rain:
        return arrays | {"amount": solve(lambda linear, values: (np.ones_like(linear), values - linear), 1, np.inf)}
    chance = solve(lambda linear, rain: (expit(linear) * expit(-linear), (rain >= WET_FROM) - expit(linear)))
    amount = solve(lambda linear, rain: (rain >= WET_FROM, (rain >= WET_FROM) * (rain * np.exp(-linear) - 1)))
    # The exponential would run away outside the training days, so no mean exceeds the wettest of them.
    wettest = np.fmax.reduce([np.fmax.reduce(y[span], axis=0, initial=WET_FROM) for span in pieces])
    return arrays | {"chance": chance, "amount": amount, "most": np.log(wettest)}


def predict(arrays: Arrays, x: np.ndarray) -> np.ndarray:
    design = _design(arrays, x)
    if "chance" not in arrays:
        return design @ arrays["amount"]
    return expit(design @ arrays["chance"]) * np.exp(np.minimum(design @ arrays["amount"], arrays["most"]))


def _design(arrays: Arrays, x: np.ndarray) -> np.ndarray:
    components = (x.reshape(len(x), -1) - arrays["centre"]).astype(float) @ arrays["directions"]
    return np.column_stack([components, np.ones(len(x))])
