"""The climate of a period, from its seasons' indices: means with resamples, maps, and where two periods differ."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from hpcml.verify import bootstrap
from hpcml.verify.bootstrap import Score, ratio
from hpcml.verify.indices import mean_of

FALSE_DISCOVERIES = 0.1
FEWEST_SEASONS = 5  # for a return level

_GUMBEL_20_YEARS = np.sqrt(6) / np.pi * (-np.log(-np.log(1 - 1 / 20)) - np.euler_gamma)  # standard deviations
_MOST_POINTS_RESAMPLED = 512


class Season(NamedTuple):
    indices: dict[str, np.ndarray]  # each as draws x points
    area_means: np.ndarray | None = None  # days x draws


class PeriodClimate:
    """Takes the seasons of one variable one at a time. Each index is a mean over seasons, draws and points.

    The 20-year level is that of a Gumbel distribution with the mean and standard deviation of a point's Rx1day.
    """

    def __init__(self) -> None:
        self._series: dict[str, list[float]] = {}
        self._sums: dict[str, np.ndarray] = {}  # seasons, total and squares of each point
        self._maxima: list[np.ndarray] = []
        self._area_means: list[np.ndarray] = []

    def __len__(self) -> int:
        return max(map(len, self._series.values()), default=0)

    def add(self, season: Season) -> None:
        for name, values in season.indices.items():
            mean = mean_of(values)
            self._series.setdefault(name, []).append(float(mean_of(mean)))
            sums = np.nan_to_num([~np.isnan(mean), mean, mean_of(values.astype(float) ** 2)])
            self._sums[name] = self._sums.get(name, 0) + sums
        if (maxima := season.indices.get("rx1day")) is not None:
            self._maxima.append(maxima[:, :: -(-maxima.shape[1] // _MOST_POINTS_RESAMPLED)].ravel())
        if season.area_means is not None:
            self._area_means.append(season.area_means[~np.isnan(season.area_means)])

    def resampled(self, seed: int = 0) -> dict[str, np.ndarray]:
        """Each index of the seasons themselves, then of each resample. Equal seeds and lengths give paired ones."""
        counts = np.vstack([np.ones(len(self)), bootstrap.block_counts(len(self), seed)])
        found = {name: _weighted_mean(counts, np.array(series)) for name, series in self._series.items()}
        if len(self._maxima) >= FEWEST_SEASONS:
            mean, squares = (_weighted_mean(counts, np.array(self._maxima, float) ** power) for power in (1, 2))
            spread = np.sqrt((squares - mean**2).clip(0) * len(self) / (len(self) - 1))
            found["return_level"] = mean_of((mean + _GUMBEL_20_YEARS * spread).T)
        if sum(sizes := [len(means) for means in self._area_means]):
            values = np.concatenate(self._area_means)
            top = np.argsort(-values)[: len(values) // 10 + 10]
            above = counts[:, np.repeat(np.arange(len(sizes)), sizes)[top]].cumsum(axis=1)
            found["area_p99"] = values[top][(above <= 0.01 * counts @ np.c_[sizes]).sum(axis=1).clip(max=len(top) - 1)]
        return found

    def maps(self) -> dict[str, np.ndarray]:
        found = {name: ratio(total, seasons) for name, (seasons, total, _) in self._sums.items()}
        if len(self._maxima) >= FEWEST_SEASONS:
            found["return_level"] = found["rx1day"] + _GUMBEL_20_YEARS * np.sqrt(self._moments("rx1day")[2])
        return found

    def differs_from(self, other: "PeriodClimate") -> dict[str, np.ndarray]:
        """Where Welch's test finds a difference, with the false discovery rate of each map held (Wilks, 2016)."""
        found = {}
        for name in self._sums.keys() & other._sums.keys():
            sizes, means, variances = np.array([self._moments(name), other._moments(name)]).swapaxes(0, 1)
            errors = ratio(variances, sizes)
            freedom = ratio(errors.sum(axis=0) ** 2, ratio(errors**2, sizes - 1).sum(axis=0))
            found[name] = discoveries(2 * stdtr(freedom, -ratio(np.abs(means[0] - means[1]), np.sqrt(errors.sum(0)))))
        return found

    def _moments(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        seasons, total, squares = self._sums[name]
        return seasons, ratio(total, seasons), ratio(squares - total * ratio(total, seasons), seasons - 1).clip(0)


def discoveries(p: np.ndarray, rate: float = FALSE_DISCOVERIES) -> np.ndarray:
    """Which of the P values count by the rule of Benjamini and Hochberg (1995). NaN is no test."""
    rising = np.sort(p[~np.isnan(p)])
    return p <= rising[rising <= rate * np.arange(1, len(rising) + 1) / max(1, len(rising))].max(initial=-1)


def difference(after: np.ndarray, before: np.ndarray, seasons: int, in_percent: bool = False) -> Score:
    """From two rows of `resampled`, of which the shorter period has so many seasons."""
    return bootstrap.summary(100 * ratio(after - before, before) if in_percent else after - before, seasons)


def _weighted_mean(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ratio(counts @ np.nan_to_num(values), counts @ ~np.isnan(values))
