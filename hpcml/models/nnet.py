"""A committee of small perceptrons with hidden layers of 7 and 3 units, fitted by L-BFGS."""

import warnings

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

NETS = 20
HIDDEN = (7, 3)


def fit(x: np.ndarray, y: np.ndarray, *, blocks: np.ndarray, seed: int, penalty: float) -> dict[str, np.ndarray]:
    """Each layer's weights and biases, stacked over the nets. `penalty` is scikit-learn's L2 `alpha`."""
    # With unit total variance, one penalty suits any number of features.
    scale = 1 / np.sqrt(x.var(axis=0).sum() or 1)
    x = x * scale
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        nets = [
            MLPClassifier(HIDDEN, "tanh", solver="lbfgs", alpha=penalty, random_state=start).fit(x, y)
            for start in np.random.SeedSequence(seed).generate_state(NETS)
        ]
    arrays = {}
    for layer in range(len(HIDDEN) + 1):
        arrays[f"weight{layer}"] = np.stack([net.coefs_[layer] for net in nets])
        arrays[f"bias{layer}"] = np.stack([net.intercepts_[layer][None] for net in nets])
    arrays["weight0"] *= scale
    return arrays


def predict(arrays: dict[str, np.ndarray], x: np.ndarray) -> np.ndarray:
    """The nets' mean probability."""
    for layer in range(len(HIDDEN) + 1):
        x = (np.tanh(x) if layer else x) @ arrays[f"weight{layer}"] + arrays[f"bias{layer}"]
    return expit(x[..., 0]).mean(axis=0)
