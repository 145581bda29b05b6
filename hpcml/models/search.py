"""Choosing a penalty by cross-validation over whole blocks of days."""

from collections.abc import Callable, Iterable

import numpy as np

FOLDS = 5

Arrays = dict[str, np.ndarray]


def inner_folds(blocks: np.ndarray, count: int) -> np.ndarray:
    """Return the fold of each day. The blocks are dealt to the folds in turn, whatever their numbers."""
    return np.unique(blocks, return_inverse=True)[1] % count


def best(
    candidates: Iterable[float],
    fit: Callable[[np.ndarray, np.ndarray, float], Arrays],
    predict: Callable[[Arrays, np.ndarray], np.ndarray],
    x: np.ndarray,
    y: np.ndarray,
    blocks: np.ndarray,
) -> float:
    """Return the candidate with the lowest held-out Brier score, preferring those whose forecast is not constant."""
    fold = inner_folds(blocks, FOLDS)
    splits = [fold == number for number in np.unique(fold) if len(np.unique(y[fold != number])) == 2]

    def merit(candidate: float) -> tuple[bool, float]:
        predictions = [predict(fit(x[~held], y[~held], candidate), x[held]) for held in splits]
        error = sum(np.sum((p - y[held]) ** 2) for p, held in zip(predictions, splits, strict=True))
        return any(np.ptp(p) < 1e-3 for p in predictions if len(p) > 1), error

    return min(candidates, key=merit)
