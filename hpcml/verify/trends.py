"""Trends and changes in annual values."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

LONGEST_GAP = 10  # missing years that a line may bridge
FEWEST_YEARS = 5
CLIMATE_YEARS = 30


class Trend(NamedTuple):
    """A slope per century and its 95% interval. They and the two-sided `p` allow for autocorrelation; `plain_p` not."""

    slope: float
    low: float
    high: float
    p: float
    plain_p: float


def stretches(years: np.ndarray) -> list[np.ndarray]:
    """Split rising years at each gap that is too long to draw a trend line through."""
    return np.split(years, np.flatnonzero(np.diff(years) > LONGEST_GAP + 1) + 1) if len(years) else []


def climate_periods(years: np.ndarray) -> list[np.ndarray]:
    """Each unbroken stretch of rising years, cut evenly into periods of at most 30."""
    return [part for stretch in stretches(years) for part in np.array_split(stretch, -(-len(stretch) // CLIMATE_YEARS))]


def trend(years: np.ndarray, values: np.ndarray) -> Trend | None:
    """Fit a least-squares trend and test it by Student's t. Return None for too few years, or across a long gap.

    Residuals with a lag-1 correlation r > 0 count as n (1 - r) / (1 + r) independent years (Santer et al., 2000).
    """
    if len(years) < FEWEST_YEARS or len(stretches(years)) > 1:
        return None
    time, anomaly = years - years.mean(), values - values.mean()
    slope = time @ anomaly / (time @ time)
    residuals = anomaly - slope * time
    squares = max(residuals @ residuals, np.finfo(float).tiny)
    persistence = max(0, (residuals[1:] * residuals[:-1])[np.diff(years) == 1].sum() / squares)
    freedom = np.array([max(1, len(years) * (1 - persistence) / (1 + persistence) - 2), len(years) - 2])
    error = np.sqrt(squares / freedom) / np.sqrt(time @ time)
    margin = stdtrit(freedom[0], 0.975) * error[0]
    p, plain_p = 2 * stdtr(freedom, -abs(slope) / error)
    return Trend(100 * slope, 100 * (slope - margin), 100 * (slope + margin), p, plain_p)


def change(before: np.ndarray, after: np.ndarray) -> tuple[float, float, float]:
    """Return mean(after) - mean(before) of annual values, and the ends of Welch's 95% interval."""
    difference = after.mean() - before.mean()
    sizes = np.array([len(before), len(after)])
    if sizes.min() < 2 or not (np.ptp(before) or np.ptp(after)):
        return difference, np.nan, np.nan
    variances = np.array([before.var(ddof=1), after.var(ddof=1)]) / sizes
    margin = stdtrit(variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum(), 0.975) * np.sqrt(variances.sum())
    return difference, difference - margin, difference + margin
