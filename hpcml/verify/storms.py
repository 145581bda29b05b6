"""Scores and calibration of probabilities for rare events, such as severe storms."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from hpcml.verify import events
from hpcml.verify.bootstrap import ratio
from hpcml.verify.condensing import Condensed, log_odds


class Scorer(events.Scorer):
    """Adds three scores to those of `events.score`. `months` gives the calendar month of each day, from 1.

    With f the mean probability in a month and o the observed frequency, over the months that have cases:
    - rmse = sqrt(mean (f - o)^2);
    - rmseac = the same of f / sum f and o / sum o, the normalised annual cycles (Mozikov et al., 2023).

    average_precision is the mean, over the events, of the share of events among the cases that rank as high or higher.
    Cases that lack a probability or an outcome are left out.
    """

    def __init__(self, blocks: np.ndarray, of_events: np.ndarray, base_rate: float, months: np.ndarray) -> None:
        super().__init__(blocks, of_events, base_rate)
        self._months, self._by_month = months - 1, np.zeros((3, self._sums.shape[1], 12))

    def add(
        self, days: np.ndarray, probability: np.ndarray, outcome: np.ndarray, threshold: float | np.ndarray
    ) -> None:
        super().add(days, probability, outcome, threshold)
        known = ~np.isnan(probability + outcome)
        for sums, values in zip(self._by_month, (known, probability, outcome), strict=True):
            np.add.at(sums, (self._block[days], self._months[days]), values.sum(axis=1, where=known, dtype=float))

    def resampled(self) -> dict[str, np.ndarray]:
        counts = self._counts()
        cases, forecast, observed = counts @ self._by_month
        forecast, observed = ratio(forecast, cases), ratio(observed, cases)
        cycles = [ratio(values, np.nansum(values, axis=1, keepdims=True)) for values in (forecast, observed)]
        precision = _average_precision(*counts @ self._by_block_and_rank)
        return {
            **super().resampled(),
            "average_precision": events.moved_to(_average_precision(*self._by_rank[:, None]), precision),
            "rmse": _root_mean_square(forecast - observed),
            "rmseac": _root_mean_square(cycles[0] - cycles[1]),
        }


def fit_calibration(condensed: Condensed) -> tuple[float, float]:
    """Fit the slope and intercept of `calibrate` (Platt, 1999), so that the mean probability is the frequency.

    A prior worth a few events holds the slope near 1. It stays positive, so the order of the cases is kept.
    """
    probability, storms, cases = condensed
    if not 0 < storms.sum() < cases.sum():
        return 1.0, 0.0
    odds = log_odds(probability)
    centre = float(np.average(odds, weights=cases))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        z = weights[0] * (odds - centre) + weights[1]
        errors, pull = cases * expit(z) - storms, 4 * (weights[0] - 1)
        value = (cases * np.logaddexp(0, z) - storms * z).sum() + pull * (weights[0] - 1) / 2
        return value, np.array([errors @ (odds - centre) + pull, errors.sum()])

    slope, level = minimize(loss, [1, centre], jac=True, bounds=[(0.05, None), (None, None)], tol=1e-12).x
    return float(slope), float(level - slope * centre)


def calibrate(probability: np.ndarray, slope: float | np.ndarray, intercept: float | np.ndarray) -> np.ndarray:
    """Return sigmoid(slope * ln(p / (1 - p)) + intercept) for each probability p."""
    return expit(slope * log_odds(probability) + intercept)


def _average_precision(calm: np.ndarray, storms: np.ndarray) -> np.ndarray:
    """Return the average precision for each row of counts of non-events and events, ordered by rising rank."""
    hits = storms[:, ::-1]
    found = hits.cumsum(axis=1)
    precision = found / np.maximum(found + calm[:, ::-1].cumsum(axis=1), 1)
    return ratio((hits * precision).sum(axis=1), found[:, -1])


def _root_mean_square(errors: np.ndarray) -> np.ndarray:
    return np.sqrt(ratio(np.nansum(errors**2, axis=1), (~np.isnan(errors)).sum(axis=1)))
