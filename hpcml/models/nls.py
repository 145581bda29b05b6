"""A logistic curve fitted by non-linear least squares."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from hpcml.models.lasso import predict

__all__ = ["fit", "predict"]

MAX_ITERATIONS = 200


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int, penalty: float) -> dict[str, np.ndarray]:
    """Minimise sum (y - sigmoid(b + w.x))^2 + penalty * V * |w|^2 from zero, V being the total variance."""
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
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": MAX_ITERATIONS}).x
    return {"weight": best[:-1] * scale, "bias": best[-1:]}
