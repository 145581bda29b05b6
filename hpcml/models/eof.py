"""Empirical orthogonal functions of one variable, and rules for how many to keep."""

from typing import Literal

import numpy as np


def fit(x: np.ndarray, keep: int | Literal["north", "authors"]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean (cells) and the leading EOFs (cells x modes) of `x`, which is samples x cells.

    Both rules keep modes up to and including the first whose eigenvalue is not told from the next:

    - "north" (North et al., 1982): gap < eigenvalue * sqrt(2 / samples);
    - "authors" (the code of Bürger and Heistermann): gap < sqrt(2 / eigenvalues), and no centring.
    """
    centre = np.zeros(x.shape[1]) if keep == "authors" else x.mean(axis=0, dtype=float)
    squares, patterns = _modes(x - centre)
    if isinstance(keep, str):
        eigenvalues = squares / (len(x) - 1)
        error = eigenvalues[:-1] * np.sqrt(2 / len(x)) if keep == "north" else np.sqrt(2 / len(eigenvalues))
        keep = int(np.argmax(np.append(-np.diff(eigenvalues) <= error, True))) + 1
    patterns = patterns[:keep]
    # The sign of a singular vector depends on the LAPACK build.
    signs = np.sign(patterns[np.arange(len(patterns)), np.abs(patterns).argmax(axis=1)])
    return centre, patterns.T * signs


def _modes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared singular values, falling, and their right vectors as rows."""
    if len(x) < x.shape[1]:
        _, singular, patterns = np.linalg.svd(x, full_matrices=False)
        return singular**2, patterns
    squares, patterns = np.linalg.eigh(x.T @ x)  # many times quicker, and without a value for each sample and mode
    return squares[::-1].clip(0), patterns.T[::-1]
