"""Quantile delta mapping (Cannon, Sobie and Murdock, 2015), for each point by itself."""

import numpy as np
from scipy.special import ndtr

LEVELS = ndtr(np.linspace(-2.75, 2.75, 45))

_TRACE = 0.05  # mm a day, below which a model's rain says nothing about its change
_LARGEST_CHANGE = 3  # as a factor on the observed rain


def quantiles(values: np.ndarray) -> np.ndarray:
    """From days x points with gaps to `LEVELS` x points, by linear interpolation."""
    rising, count = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0)
    between, below = np.modf(LEVELS[:, None] * (count - 1).clip(0))
    lower, upper = (np.take_along_axis(rising, np.minimum(below + up, count - 1).astype(int), 0) for up in (0, 1))
    return (lower + between * (upper - lower)).astype(np.float32)


def adjust(x: np.ndarray, present: np.ndarray, past: np.ndarray, observed: np.ndarray, is_rain: bool) -> np.ndarray:
    """Give each value of days x points the observed quantile of its rank, plus the model's change of that quantile.

    `present`, `past` and `observed` are the `quantiles` of the model around x, and of the model and the observations
    in the reference period. The result is Q_o(p) + x - Q_past(p), or Q_o(p) x / Q_past(p) for rain, with p the rank.
    """
    below = (sum(x > level for level in present) - np.ones((), int)).clip(0, len(LEVELS) - 2)

    def at(table: np.ndarray, between: np.ndarray | int) -> np.ndarray:
        lower = np.take_along_axis(table, below, 0)
        return lower + between * (np.take_along_axis(table, below + 1, 0) - lower)

    between = ((x - at(present, 0)) / np.maximum(at(present, 1) - at(present, 0), 1e-9)).clip(0, 1)
    usual, modelled = at(observed, between), at(past, between)
    if not is_rain:
        return usual + x - modelled
    return usual * np.minimum((x + _TRACE) / (modelled + _TRACE), _LARGEST_CHANGE)
