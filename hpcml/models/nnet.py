"""An ensemble of small perceptrons with hidden layers of 7 and 3 units, after Bürger and Heistermann (2023)."""

import warnings
from functools import partial
from typing import Literal

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from hpcml.models.search import Arrays, best

NETS = 20
HIDDEN = (7, 3)
PENALTIES = (0.3, 1.0, 2.0, 4.0, 8.0)


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int, penalty: float | Literal["search"]) -> Arrays:
    """Fit samples x features to 0/1 `y` by L-BFGS, and stack the nets' layers. `penalty` is scikit-learn's `alpha`."""
    if x.shape[1] > len(x):
        # Under an L2 penalty the best weights lie in the span of the samples, where fitting is cheaper.
        span = np.linalg.qr(x.T)[0]
        arrays = fit(x @ span, y, blocks=blocks, seed=seed, penalty=penalty)
        return arrays | {"weight0": span @ arrays["weight0"]}
    starts = np.random.SeedSequence(seed).generate_state(NETS)
    if penalty == "search":
        penalty = best(PENALTIES, partial(_solve, starts=starts[:1]), predict, x, y, blocks)
    return _solve(x, y, penalty, starts)


def predict(arrays: Arrays, x: np.ndarray) -> np.ndarray:
    """Return the mean of the nets' probabilities for each sample."""
    for layer in range(len(HIDDEN) + 1):
        x = (np.tanh(x) if layer else x) @ arrays[f"weight{layer}"] + arrays[f"bias{layer}"]
    return expit(x[..., 0]).mean(axis=0)


def _solve(x: np.ndarray, y: np.ndarray, penalty: float, starts: np.ndarray) -> Arrays:
    # With unit total variance, the same penalties suit any number of features.
    scale = 1 / np.sqrt(x.var(axis=0).sum() or 1)
    x = x * scale
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        nets = [MLPClassifier(HIDDEN, "tanh", solver="lbfgs", alpha=penalty, random_state=s).fit(x, y) for s in starts]
    arrays = {}
    for layer in range(len(HIDDEN) + 1):
        arrays[f"weight{layer}"] = np.stack([net.coefs_[layer] for net in nets])
        arrays[f"bias{layer}"] = np.stack([net.intercepts_[layer][None] for net in nets])
    arrays["weight0"] *= scale
    return arrays
