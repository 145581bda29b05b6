"""Sums over the days of a target with gaps, taken a piece at a time."""

from collections.abc import Iterable

import numpy as np


class Tally:
    """The count, sum, sum of squares and range of a target, each with the shape of one day's values."""

    def __init__(self, pieces: Iterable[np.ndarray]) -> None:
        self.days = 0
        self.count = self.total = self.squares = np.zeros(())
        self.low, self.high = np.full((), np.inf), np.full((), -np.inf)
        for y in pieces:
            self.days += len(y)
            self.count = self.count + (~np.isnan(y)).sum(axis=0)
            self.total = self.total + np.nansum(y, axis=0, dtype=float)
            self.squares = self.squares + np.nansum(np.square(y, dtype=float), axis=0)
            self.low = np.fmin(self.low, np.fmin.reduce(y, axis=0, initial=np.inf))
            self.high = np.fmax(self.high, np.fmax.reduce(y, axis=0, initial=-np.inf))

    @property
    def mean(self) -> np.ndarray:
        """The mean, which is zero where there is no value."""
        return self.total / np.maximum(self.count, 1)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.squares / np.maximum(self.count, 1) - self.mean**2, 0)
