"""A logistic curve fitted by non-linear least squares, as in Bürger and Heistermann (2023)."""

from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from hpcml.models.lasso import predict
from hpcml.models.search import Arrays, best

MAX_ITERATIONS = 200
PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int, penalty: float | Literal["search"]) -> Arrays:
    """Minimise sum (y - sigmoid(b + w.x))^2 + penalty * V * |w|^2 from zero, V being the total variance."""
    return _solve(x, y, best(PENALTIES, _solve, predict, x, y, blocks) if penalty == "search" else penalty)


def _solve(x: np.ndarray, y: np.ndarray, penalty: float) -> Arrays:
    scale = 1 / np.sqrt(x.var(axis=0).sum() or 1)
    x = x * scale

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = parameters[:-1], parameters[-1]
        probability = expit(x @ weight + bias)
        error = probability - y
        slope = 2 * error * probability * (1 - probability)
        gradient = np.append(slope @ x + 2 * penalty * weight, slope.sum())
        return error @ error + penalty * weight @ weight, gradient

    start = np.zeros(x.shape[1] + 1)
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": MAX_ITERATIONS}).x
    return {"weight": found[:-1] * scale, "bias": found[-1:]}
