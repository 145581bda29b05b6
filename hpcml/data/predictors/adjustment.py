"""Removing a climate model's bias against the training predictors, while keeping its change."""

import functools
from collections.abc import Callable, Iterable

import numpy as np

from hpcml.errors import InputError

Sums = dict[str, np.ndarray]  # `count` for each calendar month; `total` and `squares` also by variable and cell

FEWEST_DAYS_A_MONTH = 20
LEAST_SHARED = 0.8  # of the reference period; a few years would pass their weather off as bias
HALF_WINDOW = 15  # years
LARGEST_RATIO = 20

_FEWEST_YEARS_FOR_A_SLOPE = 8


def monthly_sums(pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> Sums:
    """From months, counted from 0, and days x variables x rows x columns. Days with gaps are left out."""
    sums: Sums = {}
    for months, x in pieces:
        sums = sums or {"count": np.zeros(12), **{name: np.zeros((12, *x.shape[1:])) for name in ("total", "squares")}}
        is_whole = ~np.isnan(x).any(axis=(1, 2, 3))
        for month in np.unique(months[is_whole]):
            own = x[is_whole & (months == month)].astype(float)
            sums["count"][month] += len(own)
            sums["total"][month] += own.sum(axis=0)
            sums["squares"][month] += (own**2).sum(axis=0)
    return sums


class Adjustment:
    """`reference` lists the months, as YYYYMM, behind `observed`; `sums_of` gives the model's sums for a year.

    "monthly" works by cell, variable and calendar month. With o for observed, h for the model in the reference
    period and f for its climate around the day, x becomes mean_o + (mean_f - mean_h) + (x - mean_f) * std_o / std_h,
    or x * mean_o / mean_h where `by_ratio`. The climate is a line through the 31 years around, since blocks of
    years would scale the trend inside them and jump between them. "anomaly" has one mean and one standard
    deviation for each variable.
    """

    def __init__(
        self,
        method: str,
        observed: Sums,
        reference: np.ndarray,
        sums_of: Callable[[int], Sums],
        years: list[int],
        by_ratio: np.ndarray,
    ) -> None:
        self.method, self.years, self.by_ratio = method, years, by_ratio[:, None, None]
        self._sums_of = functools.lru_cache(2 * HALF_WINDOW + 2)(sums_of)
        used = {year: np.isin(100 * year + np.arange(1, 13), reference) for year in years if year in reference // 100}
        own = {
            name: sum(_by_month(use) * _by_month(self._sums_of(y)[name]) for y, use in used.items())
            for name in observed
        }
        counts = np.minimum(np.ravel(own["count"]), observed["count"])
        self._is_known = counts >= FEWEST_DAYS_A_MONTH if method == "monthly" else np.full(12, counts.any())
        (self.mean_o, std_o), (self.mean_h, std_h) = self._moments(observed), self._moments(own)
        self.spread = np.divide(std_o, std_h, out=np.ones_like(std_o), where=std_h > 1e-6 * np.abs(self.mean_h))
        self.ratio = np.divide(self.mean_o, self.mean_h, out=np.ones_like(std_o), where=self.mean_h > 0)
        if method == "monthly":
            # So that the reference period gets exactly the observed mean.
            smooth = sum(_by_month(use * self._sums_of(y)["count"]) * self._climate(y) for y, use in used.items())
            self.offset = smooth / np.maximum(own["count"], 1) - self.mean_h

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
            weather = x - (self._climate(year) - self.offset)[months]
            shifted = x + (self.mean_o - self.mean_h)[months] + weather * (self.spread[months] - 1)
            scaled = x * self.ratio[months].clip(max=LARGEST_RATIO)
        return np.where(self.by_ratio, scaled.clip(0), shifted)

    def _moments(self, sums: dict) -> tuple[np.ndarray, np.ndarray]:
        count, total, squares = _by_month(sums["count"]), sums["total"], sums["squares"]
        if self.method == "anomaly":
            count, total, squares = (v.mean(axis=(0, 2, 3), keepdims=True) for v in (count, total, squares))
        mean = total / np.maximum(count, 1e-9)
        return mean, np.sqrt((squares / np.maximum(count, 1e-9) - mean**2).clip(0))

    def _climate(self, year: int) -> np.ndarray:
        near = np.array([other for other in self.years if abs(other - year) <= HALF_WINDOW])
        counts = np.array([self._sums_of(int(other))["count"] for other in near])
        days = counts.sum(axis=0).clip(1)
        distance = (near - year)[:, None] - (near - year) @ counts / days
        has_slope = (counts > 0).sum(axis=0) >= _FEWEST_YEARS_FOR_A_SLOPE
        slope = has_slope * distance / (counts * distance**2).sum(axis=0).clip(1e-9)
        weights = 1 / days + slope * distance[near == year]
        return np.asarray(
            sum(_by_month(w) * self._sums_of(int(y))["total"] for y, w in zip(near, weights, strict=True))
        )


def _by_month(values: np.ndarray) -> np.ndarray:
    return values[:, None, None, None] if values.ndim == 1 else values
