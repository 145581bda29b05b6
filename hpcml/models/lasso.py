"""The lasso (Tibshirani, 1996): L1-penalised logistic regression, with the penalty chosen by cross-validation."""

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import l1_min_c

from hpcml.models.search import Arrays, best

# liblinear penalises the intercept; a large constant feature makes that negligible.
_INTERCEPT_SCALING = 100.0
# Multiples of the smallest C that leaves any weight above zero.
_C_FACTORS = np.geomspace(1.5, 100, 8)


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int) -> Arrays:
    """Fit p = sigmoid(b + w.x) to samples x features `x` and 0/1 `y`. Cross-validation holds out whole `blocks`."""
    smallest_c = l1_min_c(x - x.mean(axis=0), y, loss="log", fit_intercept=False) * len(x)

    def solve(x: np.ndarray, y: np.ndarray, factor: float) -> Arrays:
        centre = x.mean(axis=0)
        model = LogisticRegression(
            C=factor * smallest_c / len(x),
            l1_ratio=1,
            solver="liblinear",
            intercept_scaling=_INTERCEPT_SCALING,
            random_state=seed,
        ).fit(x - centre, y)
        return {"weight": model.coef_[0], "bias": model.intercept_ - model.coef_[0] @ centre}

    return solve(x, y, best(_C_FACTORS, solve, predict, x, y, blocks))


def predict(arrays: Arrays, x: np.ndarray) -> np.ndarray:
    return expit(x @ arrays["weight"] + arrays["bias"])
