"""L1 logistic regression, with the penalty chosen by cross-validation over whole blocks of days."""

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import l1_min_c

_FOLDS = 5
# liblinear penalises the intercept; a large constant feature makes that negligible.
_INTERCEPT_SCALING = 100.0
# Multiples of the smallest C that leaves any weight above zero.
_C_FACTORS = np.geomspace(1.5, 100, 8)


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Weights for samples x features `x` and 0/1 `y`. Samples of one block stay together in the search."""
    centre = x.mean(axis=0)
    x = x - centre
    candidates = l1_min_c(x, y, loss="log", fit_intercept=False) * _C_FACTORS
    losses = np.zeros(len(candidates))
    fold = np.unique(blocks, return_inverse=True)[1] % _FOLDS
    for held in (fold == number for number in np.unique(fold)):
        train = ~held
        if len(np.unique(y[train])) < 2:
            continue
        for index, c in enumerate(candidates):
            logits = _solve(x[train], y[train], c / train.mean(), seed).decision_function(x[held])
            losses[index] += np.logaddexp(0, np.where(y[held] == 1, -logits, logits)).sum()
    # Where the classes are unbalanced, the strongest penalties can still leave every weight at zero.
    for c in candidates[np.argsort(losses, kind="stable")]:
        model = _solve(x, y, c, seed)
        if model.coef_.any():
            break
    return {"weight": model.coef_[0], "bias": model.intercept_ - model.coef_[0] @ centre}


def predict(arrays: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    return expit(x @ arrays["weight"] + arrays["bias"])


def _solve(x: np.ndarray, y: np.ndarray, c: float, seed: int) -> LogisticRegression:
    return LogisticRegression(
        C=c, l1_ratio=1, solver="liblinear", intercept_scaling=_INTERCEPT_SCALING, random_state=seed
    ).fit(x, y)
