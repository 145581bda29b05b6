"""A test of climate invariance: do models trained in two climates give the same variance from the same input?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats

FEWEST_DAYS = 6  # with fewer, not even the exact test can reach 5%
FEWEST_MEMBERS = 3

_MOST_SWAPS = 2**13


@dataclass(frozen=True, eq=False)
class DaySums:
    """Sums from which the total variance V, the sum over the cells of their variance in time, can be computed.

    A "day" is a simulation or a rain day. Each has its number of `samples`, their `squares` summed over all cells, and
    their `totals` in each cell (days x cells).
    """

    samples: np.ndarray
    squares: np.ndarray
    totals: np.ndarray

    @classmethod
    def pooled(cls, members: Sequence["DaySums"]) -> "DaySums":
        """Average the members' sums, as if each sample were drawn by one of the members."""
        squares, totals = (np.mean([getattr(run, name) for run in members], axis=0) for name in ("squares", "totals"))
        return cls(members[0].samples, squares, totals)

    def variance(self, weights: np.ndarray) -> np.ndarray:
        """Return V for each row of `weights`, which says how often each day counts."""
        samples = weights @ self.samples
        with np.errstate(invalid="ignore", divide="ignore"):
            return weights @ self.squares / samples - ((weights @ self._gram) * weights).sum(axis=-1) / samples**2

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.totals.astype(float) @ self.totals.T


class Comparison(NamedTuple):
    ratio: float
    low: float  # of a 95% interval, and `p` is its test; NaN where there are too few days or members
    high: float
    p: float
    paired_p: float  # the test of Yan et al., over the held-out days alone
    swap_p: float


class _Noise(NamedTuple):
    variance: float
    freedom: float


def compare(
    first_members: Sequence[DaySums], second_members: Sequence[DaySums], training: Sequence[tuple[DaySums, DaySums]]
) -> Comparison:
    """Test ln(V of `first_members` / V of `second_members`) against zero, after Yan et al. (2026).

    The members' outputs are paired in order, and `training` has each climate's fine and coarse training fields. The
    interval adds three jackknife variances: over the held-out days, the members, and each climate's training days. The
    last is needed because members share most of their days, and so learn the same sampling errors. It is computed for
    the ratio of fine to coarse variance, which is what a model learns.
    """
    first, second = DaySums.pooled(first_members), DaySums.pooled(second_members)
    days, everything = len(first.samples), np.ones(len(first.samples))
    with np.errstate(invalid="ignore", divide="ignore"):
        statistic = float(_log_ratio(first, second, everything))
        of_days = _jackknife(first, second)
        paired_p = _p_value(statistic, _Noise(of_days.variance, days - 1)) if days > 1 else np.nan
        low = high = p = np.nan
        if days >= FEWEST_DAYS and len(first_members) >= FEWEST_MEMBERS:
            each = [_log_ratio(a, b, everything) for a, b in zip(first_members, second_members, strict=True)]
            of_members = _Noise(np.var(each, ddof=1) / len(each), len(each) - 1)
            noise = _added([of_days, of_members, *(_jackknife(*fields) for fields in training)])
            reach = stats.t.ppf(0.975, noise.freedom) * np.sqrt(noise.variance)
            low, high, p = np.exp(statistic - reach), np.exp(statistic + reach), _p_value(statistic, noise)
        return Comparison(np.exp(statistic), low, high, p, paired_p, _swap_p(first, second, statistic))


def _log_ratio(top: DaySums, bottom: DaySums, weights: np.ndarray) -> np.ndarray:
    return np.log(top.variance(weights) / bottom.variance(weights))


def _jackknife(top: DaySums, bottom: DaySums) -> _Noise:
    days = len(top.samples)
    left_out = _log_ratio(top, bottom, 1 - np.eye(days))
    squares = (left_out - left_out.mean()) ** 2
    # Where a few wet days carry the variance, its estimate is as uncertain as if there were only those.
    freedom = min(days - 1, 3 * squares.sum() ** 2 / max((squares**2).sum(), 1e-300) - 2)
    return _Noise((days - 1) / days * squares.sum(), max(1, freedom))


def _added(sources: list[_Noise]) -> _Noise:
    """Add independent variances, with the degrees of freedom of Welch and Satterthwaite."""
    total = sum(source.variance for source in sources)
    return _Noise(total, total**2 / sum(source.variance**2 / source.freedom for source in sources) if total else 1)


def _p_value(statistic: float, noise: _Noise) -> float:
    return float(2 * stats.t.sf(abs(statistic) / np.sqrt(noise.variance), noise.freedom)) if statistic else 1.0


def _swap_p(first: DaySums, second: DaySums, statistic: float) -> float:
    """Return the permutation test's p: the share of day-by-day swaps of the outputs with as large a statistic."""
    days = len(first.samples)
    if 2**days <= _MOST_SWAPS:
        swaps = np.arange(2**days)[:, None] >> np.arange(days) & 1
    else:
        swaps = np.vstack([np.zeros(days), np.random.default_rng(0).integers(2, size=(_MOST_SWAPS - 1, days))])
    both = DaySums(*(np.concatenate([getattr(first, n), getattr(second, n)]) for n in ("samples", "squares", "totals")))
    swapped = np.log(both.variance(np.hstack([1 - swaps, swaps])) / both.variance(np.hstack([swaps, 1 - swaps])))
    return float(np.mean(np.abs(swapped) >= abs(statistic) - 1e-9))
