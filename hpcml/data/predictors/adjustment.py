"""Removing a climate model's bias against the training predictors, while keeping its change."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from hpcml.errors import InputError

Sums = dict[str, np.ndarray]  # `count` for each calendar month; `total` and `squares` also by variable and cell

FEWEST_DAYS_A_MONTH = 20
LEAST_SHARED = 0.8  # of the reference period; a few years would pass their weather off as bias
HALF_WINDOW = 15  # years
FEWEST_YEARS_OF_A_CLIMATE = 8
LARGEST_RATIO = 20


def monthly_sums(pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> Sums:
    """From months, counted from 0, and days x variables x rows x columns. Days with gaps are left out."""
    sums: Sums = {}
    for months, x in pieces:
        sums = sums or {"count": np.zeros(12), **{name: np.zeros((12, *x.shape[1:])) for name in ("total", "squares")}}
        is_whole = ~np.isnan(x).any(axis=(1, 2, 3))
        for month in np.unique(months[is_whole]):
            values = x[is_whole & (months == month)].astype(float)
            sums["count"][month] += len(values)
            sums["total"][month] += values.sum(axis=0)
            sums["squares"][month] += (values**2).sum(axis=0)
    return sums


class RunningClimate:
    """A model's climate in each year: a line through the 31 years around, by month, variable and cell.

    Blocks of years would scale the trend inside them, and jump between them.
    """

    def __init__(self, sums_of: Callable[[int], Sums], years: list[int]) -> None:
        self.sums_of, self.years = functools.lru_cache(2 * HALF_WINDOW + 2)(sums_of), years

    def around(self, year: int) -> np.ndarray:
        return np.array([other for other in self.years if abs(other - year) <= HALF_WINDOW])

    def __call__(self, year: int) -> np.ndarray:
        near = self.around(year)
        counts = np.array([self.sums_of(int(other))["count"] for other in near])
        days = counts.sum(axis=0).clip(1)
        distance = (near - year)[:, None] - (near - year) @ counts / days
        has_slope = (counts > 0).sum(axis=0) >= FEWEST_YEARS_OF_A_CLIMATE
        slope = has_slope * distance / (counts * distance**2).sum(axis=0).clip(1e-9)
        weights = 1 / days + slope * distance[near == year]
        return np.asarray(sum(_by_month(w) * self.sums_of(int(y))["total"] for y, w in zip(near, weights, strict=True)))


class Adjustment:
    """`reference` lists the months, as YYYYMM, behind the sums of the `observed` predictors.

    "monthly" works by cell, variable and calendar month. With o for observed, h for the model in the reference
    period and f for its running climate, x becomes mean_o + (mean_f - mean_h) + (x - mean_f) * std_o / std_h,
    or x * mean_o / mean_h where `by_ratio`. "anomaly" has one mean and one standard deviation for each variable.
    """

    def __init__(
        self, method: str, observed: Sums, reference: np.ndarray, climate: RunningClimate, by_ratio: np.ndarray
    ) -> None:
        self.method, self.climate, self.by_ratio = method, climate, by_ratio[:, None, None]
        years = [year for year in climate.years if year in reference // 100]
        used = {year: np.isin(100 * year + np.arange(1, 13), reference) for year in years}
        modelled = {
            name: sum(_by_month(use) * _by_month(climate.sums_of(year)[name]) for year, use in used.items())
            for name in observed
        }
        counts = np.minimum(np.ravel(modelled["count"]), observed["count"])
        self._is_known = counts >= FEWEST_DAYS_A_MONTH if method == "monthly" else np.full(12, counts.any())
        (self.mean_o, std_o), (self.mean_h, std_h) = self._moments(observed), self._moments(modelled)
        self.spread = np.divide(std_o, std_h, out=np.ones_like(std_o), where=std_h > 1e-6 * np.abs(self.mean_h))
        self.ratio = np.divide(self.mean_o, self.mean_h, out=np.ones_like(std_o), where=self.mean_h > 0)
        self.offset = np.zeros(())
        if method == "monthly":
            # So that the reference period gets exactly the observed mean.
            smooth = sum(_by_month(use * climate.sums_of(y)["count"]) * climate(y) for y, use in used.items())
            self.offset = smooth / np.maximum(modelled["count"], 1) - self.mean_h

    def __call__(self, year: int, months: np.ndarray, x: np.ndarray) -> np.ndarray:
        if not self._is_known[months].all():
            raise InputError(
                f"month {months[~self._is_known[months]][0] + 1} has under {FEWEST_DAYS_A_MONTH} whole days that the "
                "files and the training predictors share in the reference period. Give files of more years, or "
                "a scenario a longer reference."
            )
        if self.method == "anomaly":
            shifted = scaled = self.mean_o + (x - self.mean_h) * self.spread
        else:
            weather = x - (self.climate(year) - self.offset)[months]
            shifted = x + (self.mean_o - self.mean_h)[months] + weather * (self.spread[months] - 1)
            scaled = x * self.ratio[months].clip(max=LARGEST_RATIO)
        return np.where(self.by_ratio, scaled.clip(0), shifted)

    def climate_of(self, year: int, months: np.ndarray) -> np.ndarray:
        """The running climate of these months after the adjustment."""
        return self(year, months, (self.climate(year) - self.offset)[months])

    def _moments(self, sums: dict) -> tuple[np.ndarray, np.ndarray]:
        count, total, squares = _by_month(sums["count"]), sums["total"], sums["squares"]
        if self.method == "anomaly":
            count, total, squares = (v.mean(axis=(0, 2, 3), keepdims=True) for v in (count, total, squares))
        mean = total / np.maximum(count, 1e-9)
        return mean, np.sqrt((squares / np.maximum(count, 1e-9) - mean**2).clip(0))


def _by_month(values: np.ndarray) -> np.ndarray:
    return values[:, None, None, None] if values.ndim == 1 else values
