"""Blending predictions, and scoring what was fitted on held-out predictions without flattering it."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import nnls


def blend_weights(predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Weights for models x cases `predictions`: none negative, summing to one, with the least squared error.

    Models that err alike leave the weights ill-determined, so a penalty draws them towards each other. It
    is worth one case of mean error for each model, and so fades as cases grow.
    """
    errors = (predictions - truth).T
    models = errors.shape[1]
    penalty = np.sqrt(models * np.mean(errors**2)) * np.eye(models)
    # For weights that sum to one the residual is errors @ weights. That is homogeneous, so the direction
    # of the best weights does not depend on how firmly the last row asks for their sum.
    system = np.vstack([errors, penalty, np.ones(models)])
    weights = nnls(system, np.append(np.zeros(len(system) - 1), 1))[0]
    return weights / weights.sum()


def cross_fit(groups: np.ndarray, fit_and_apply: Callable[[np.ndarray, np.ndarray], np.ndarray | float]) -> np.ndarray:
    """For each group, `fit_and_apply(others, group)` on two masks; the results joined, one for each case."""
    result = np.full(len(groups), np.nan)
    for group in np.unique(groups):
        result[groups == group] = fit_and_apply(groups != group, groups == group)
    return result
