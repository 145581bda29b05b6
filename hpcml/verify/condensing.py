"""Any number of forecast probabilities and their outcomes, binned so that they take little memory."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

MOST_KEPT = 2**15
MARGIN = 1e-7  # probabilities are kept this far from 0 and 1 where their logarithm is needed


class Condensed(NamedTuple):
    """A table whose rows each give a `probability`, its number of `cases`, and how many of those are `events`.

    Beyond `MOST_KEPT` cases, probabilities within 0.001 in their log-odds are merged into their mean.
    """

    probability: np.ndarray
    events: np.ndarray
    cases: np.ndarray

    @classmethod
    def of(cls, probability: np.ndarray, outcome: np.ndarray) -> "Condensed":
        return cls.join([cls(probability.astype(float), outcome.astype(float), np.ones(len(outcome)))])

    @classmethod
    def join(cls, parts: Iterable["Condensed"]) -> "Condensed":
        p, events, cases = map(np.concatenate, zip(NOTHING, *parts, strict=True))
        if cases.sum() <= MOST_KEPT:
            return cls(p, events, cases)
        place = ((log_odds(p) / logit(1 - MARGIN) + 1) * (MOST_KEPT - 1) / 2).astype(int)
        total, events, cases = (np.bincount(place, values) for values in (p * cases, events, cases))
        return cls(total[cases > 0] / cases[cases > 0], events[cases > 0], cases[cases > 0])

    def squared_error(self, instead: float | None = None) -> float:
        """Return the sum of (p - outcome)² over the cases. `instead` is a constant forecast in place of p."""
        p = self.probability if instead is None else instead
        return float((self.events * (1 - p) ** 2 + (self.cases - self.events) * p**2).sum())


NOTHING = Condensed(*np.empty((3, 0)))


def log_odds(probability: np.ndarray) -> np.ndarray:
    """Return ln(p / (1 - p)), with p kept `MARGIN` from 0 and 1."""
    p = probability.astype(float).clip(MARGIN, 1 - MARGIN)
    return np.log(p / (1 - p))
