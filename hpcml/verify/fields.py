"""Scores of values at many points on many days, such as downscaled temperature or rain."""

import numpy as np
from scipy import sparse

from hpcml.verify import bootstrap
from hpcml.verify.bootstrap import Score

WET = 1.0  # mm a day
PERCENTILE = 0.98

_FEWEST_PAIRS = 3
_TOP_SHARE = 0.1  # of the days; the percentile of a resample is sought among these
_STRETCHES = 32  # of those days


class Scorer:
    """Scores predictions f against observations y, with the points added a piece at a time.

    Over all pairs in which both are known, each point counting alike:
    - mse = mean (f - y)^2, rmse its root, mae = mean |f - y|, bias = mean (f - y), and crps = mean `fair_crps`;
    - skill = 1 - mse / (mse of a reference forecast);
    - wet_frequency = the share of predictions of 1 mm or more, and wet_frequency_bias = that less the observed share.

    Taken at each point, then averaged over the points at which they are defined:
    - pearson, the correlation in time;
    - p98_bias, the predicted less the observed 98th percentile (the smallest value that 98% of days do not exceed).

    Only the CRPS is of the draws; `verify.indices` judges their extremes and wet days.
    `blocks` names the block of each day; intervals resample whole blocks.
    """

    def __init__(self, blocks: np.ndarray, *, is_rain: bool = False, resamples_percentile: bool = True) -> None:
        names, self._block = np.unique(blocks, return_inverse=True)
        self._counts = bootstrap.sample_and_resamples(len(names))
        self._by_block = sparse.csr_array((np.ones(len(blocks)), (self._block, np.arange(len(blocks)))))
        self._is_rain, self._resamples_percentile = is_rain, resamples_percentile
        self._sums: dict[str, np.ndarray] = {}

    def add(
        self, prediction: np.ndarray, truth: np.ndarray, reference: np.ndarray, draws: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        """Add arrays of days x points, and `draws` as days x draws x points. Return the scores of each point."""
        known = ~np.isnan(prediction + truth)
        f, y = (np.where(known, values, 0).astype(float) for values in (prediction, truth))
        terms = {"pairs": known, "mse": (f - y) ** 2, "mae": np.abs(f - y), "bias": f - y}
        terms["reference"] = np.where(known, reference - y, 0) ** 2
        if self._is_rain:
            terms["wet_frequency"] = known & (prediction >= WET)
            terms["wet_frequency_bias"] = terms["wet_frequency"].astype(float) - (y >= WET)
        if draws is not None:
            terms["crps"] = np.where(known, fair_crps(draws, truth), 0)
        for name, values in terms.items():
            self._keep(name, self._counts @ (self._by_block @ values.sum(axis=1)))

        pearson = self._pearson(f, y, known)
        by_point = {
            "pearson": pearson,
            "p98_bias": self._percentile(prediction, known) - self._percentile(truth, known),
        }
        for name, values in by_point.items():
            self._keep(name, np.nansum(values, axis=1))
            self._keep(f"{name} points", (~np.isnan(values)).sum(axis=1))
        pairs, squares, bias, of_reference = (terms[name].sum(axis=0) for name in ("pairs", "mse", "bias", "reference"))
        return {
            "skill": 1 - bootstrap.ratio(squares, of_reference),
            "rmse": np.sqrt(bootstrap.ratio(squares, pairs)),
            "bias": bootstrap.ratio(bias, pairs),
            "pearson": pearson[0],
        }

    def resampled(self) -> dict[str, np.ndarray]:
        """Return each score for the sample itself, then for each resample."""
        sums = self._sums
        scores = {
            name: bootstrap.ratio(total, sums.get(f"{name} points", sums["pairs"]))
            for name, total in sums.items()
            if name not in ("pairs", "reference") and not name.endswith(" points")
        }
        return {"skill": 1 - bootstrap.ratio(sums["mse"], sums["reference"]), "rmse": np.sqrt(scores["mse"]), **scores}

    def scores(self) -> dict[str, Score]:
        return {name: bootstrap.summary(values, self._counts.shape[1]) for name, values in self.resampled().items()}

    def _keep(self, name: str, values: np.ndarray) -> None:
        self._sums[name] = self._sums.get(name, 0) + values

    def _pearson(self, f: np.ndarray, y: np.ndarray, known: np.ndarray) -> np.ndarray:
        f, y = ((values - values.sum(axis=0) / known.sum(axis=0).clip(1)) * known for values in (f, y))
        n, sum_f, sum_y, ff, yy, fy = (self._counts @ (self._by_block @ v) for v in (known, f, y, f * f, y * y, f * y))
        spread_f, spread_y = n * ff - sum_f**2, n * yy - sum_y**2
        is_defined = (n >= _FEWEST_PAIRS) & (spread_f > 1e-9 * n * ff + 1e-20) & (spread_y > 1e-9 * n * yy + 1e-20)
        return bootstrap.ratio(n * fy - sum_f * sum_y, np.sqrt(np.where(is_defined, spread_f * spread_y, 0)))

    def _percentile(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the percentile as resamples x points. A day counts as often as the resample drew its block."""
        counts = (self._counts if self._resamples_percentile else self._counts[:1]).astype(np.float32)
        top = min(len(values), int(_TOP_SHARE * len(values)) + 10)
        lowered = np.where(known, -values, np.inf).T
        order = np.argpartition(lowered, top - 1, axis=1)[:, :top]
        order = np.take_along_axis(order, np.take_along_axis(lowered, order, 1).argsort(axis=1), 1)
        days = counts @ (self._by_block @ known).astype(np.float32)
        may_exceed = np.floor((1 - PERCENTILE) * days.astype(float) + 1e-6).astype(np.float32)
        if len(counts) == 1:
            ranks = may_exceed.astype(int)
        else:
            by_block = np.ascontiguousarray(counts.T)
            ranks = np.transpose([_ranks(by_block, *row) for row in zip(self._block[order], may_exceed.T, strict=True)])
        points = np.arange(len(order))
        return np.where(days > 0, -lowered[points, order[points, ranks.clip(max=top - 1)]], np.nan)


def _ranks(counts: np.ndarray, blocks: np.ndarray, most: np.ndarray) -> np.ndarray:
    """For each resample, count the leading days whose weights add up to no more than `most`.

    `blocks` gives each day's block, and `counts` (blocks x resamples) its weight. The days are summed in stretches, and
    taken one by one only in the stretches where some resample reaches its limit.
    """
    length = -(-len(blocks) // _STRETCHES)
    place = (np.arange(len(blocks)) // length + 1) * len(counts) + blocks
    table = np.bincount(place, minlength=(_STRETCHES + 1) * len(counts)).reshape(-1, len(counts))
    before = table.cumsum(axis=0, dtype=np.float32) @ counts
    is_passed = before <= most
    first, last = is_passed.all(axis=1).sum() - 1, is_passed.any(axis=1).sum()
    room, ranks = most - before[first], np.full(len(most), first * length, np.float32)
    for block in blocks[first * length : last * length]:
        room -= counts[block]
        ranks += room >= 0
    return ranks.astype(int)


def fair_crps(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the fair CRPS (Ferro, 2014) of each value: sum_i |f_i - y| / m - sum_ij |f_i - f_j| / (2m(m - 1)).

    The m >= 2 draws f lie along the second axis of `draws`, which `truth` and the result lack. NaN gives NaN.
    """
    m = draws.shape[1]
    # In sorted draws, the one of rank i is the larger in i pairs and the smaller in m - 1 - i.
    spread = np.tensordot(np.sort(draws, axis=1), 2.0 * np.arange(m) - m + 1, axes=(1, 0)) / (m * (m - 1))
    return np.abs(draws - truth[:, None]).mean(axis=1, dtype=float) - spread


def violations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each day, the points that break an order such as Tmin <= Tmean <= Tmax, and those tested.

    `values` is days x variables x points. A point is tested if two or more of its variables are known.
    """
    is_broken = (values < np.fmax.accumulate(values, axis=1)).any(axis=1)
    return is_broken.sum(axis=1), ((~np.isnan(values)).sum(axis=1) > 1).sum(axis=1)
