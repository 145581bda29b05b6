"""Weights for blending models, and cross-fitting, which scores a fitted blend on cases that it has not seen."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls


def weights_from_products(products: np.ndarray, cases: float) -> np.ndarray:
    """Return the weights w >= 0, summing to one, that minimise the blend's squared error w'Pw plus a penalty.

    P = `products` is models x models: the products of two models' errors, summed over `cases` independent cases. Models
    with similar errors leave w ill-determined, so the penalty |w|² trace(P) / cases draws the weights towards each
    other. It fades as the cases grow.
    """
    models, size = len(products), np.trace(products)
    if not size > 0:
        return np.full(models, 1 / models)
    errors = np.linalg.cholesky(products / size + np.eye(models) / cases).T
    # For weights that sum to one the residual is errors @ weights. That is homogeneous, so the direction
    # of the best weights does not depend on how firmly the last row asks for their sum.
    system = np.vstack([errors, np.ones(models)])
    weights = nnls(system, np.append(np.zeros(len(system) - 1), 1))[0]
    return weights / weights.sum()


def cross_fit(groups: np.ndarray, fit_and_apply: Callable[[np.ndarray, np.ndarray], np.ndarray | float]) -> np.ndarray:
    """Leave out each group in turn, call `fit_and_apply(others, group)` with two masks, and join the results."""
    result = np.full(len(groups), np.nan)
    for group in np.unique(groups):
        result[groups == group] = fit_and_apply(groups != group, groups == group)
    return result
