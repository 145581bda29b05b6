"""Scores of probabilities for yes-or-no events (Wilks, Statistical Methods in the Atmospheric Sciences)."""

import numpy as np
from scipy.special import ndtr

from hpcml.verify import bootstrap
from hpcml.verify.bootstrap import Score, ratio
from hpcml.verify.condensing import MARGIN, Condensed

METRICS = ("ets", "cross_entropy", "brier", "bss", "auc", "f1", "recall")
_MOST_DISTINCT = 4096
_MOST_RANKS = 4097


class Scorer:
    """Computes the scores of `score` from days that are added a piece at a time.

    `blocks` names the block of each day; intervals resample whole blocks. `of_events` holds the probabilities given to
    all observed events. They are needed beforehand, since the AUC ranks every case among them.
    """

    def __init__(self, blocks: np.ndarray, of_events: np.ndarray, base_rate: float) -> None:
        names, self._block = np.unique(blocks, return_inverse=True)
        self._base_rate, self._levels = base_rate, np.append(np.unique(of_events), np.inf)
        self._sums = np.zeros((6, len(names)))
        # Odd ranks are those of the levels, and even ones lie between. The first axis tells events from the rest.
        ranks = 2 * len(self._levels) - 1
        self._coarser = -(-ranks // _MOST_RANKS)
        self._by_rank = np.zeros((2, ranks))
        self._by_block_and_rank = np.zeros((2, len(names), -(-ranks // self._coarser)))

    def add(
        self, days: np.ndarray, probability: np.ndarray, outcome: np.ndarray, threshold: float | np.ndarray
    ) -> None:
        """Add `probability` and `outcome`, both days x cases. `days` are indices into `blocks`."""
        known, block = ~np.isnan(probability + outcome), self._block[days]
        event, forecast = (outcome == 1) & known, (probability > threshold) & known
        missed = np.abs(probability - event.astype(float))
        surprise = -np.log((1 - missed).clip(MARGIN, 1 - MARGIN))
        for sums, values in zip(
            self._sums, (known, event, forecast & event, forecast, missed**2, surprise), strict=True
        ):
            sums += np.bincount(block, values.sum(axis=1, where=known), len(sums))

        p, kind = probability[known], event[known].astype(np.intp)
        below = np.searchsorted(self._levels, p)
        rank, block = 2 * below + (self._levels[below] == p), np.repeat(block, known.sum(axis=1))
        _, blocks, ranks = self._by_block_and_rank.shape
        np.add.at(self._by_rank.ravel(), kind * self._by_rank.shape[1] + rank, 1.0)
        np.add.at(self._by_block_and_rank.ravel(), (kind * blocks + block) * ranks + rank // self._coarser, 1.0)

    def resampled(self) -> dict[str, np.ndarray]:
        """Return each score for the sample itself, then for each resample."""
        counts = self._counts()
        cases, events, hits, alarms, squared_error, surprise = self._sums @ counts.T
        of_base_rate = events * (1 - self._base_rate) ** 2 + (cases - events) * self._base_rate**2
        used = np.flatnonzero(counts[0])
        pairs = ((counts[:, used] @ _ordered_pairs(*self._by_block_and_rank[:, used])) * counts[:, used]).sum(axis=1)
        exact = ratio(_ordered_pairs(*self._by_rank), events[0] * (cases[0] - events[0]))
        return {
            "ets": _ets(hits, alarms, events, cases),
            "cross_entropy": ratio(surprise, cases),
            "brier": ratio(squared_error, cases),
            "bss": 1 - ratio(squared_error, of_base_rate),
            "auc": moved_to(exact, ratio(pairs, events * (cases - events))),
            "f1": _zero_if_undefined(ratio(2 * hits, alarms + events)),
            "recall": _zero_if_undefined(ratio(hits, events)),
        }

    @property
    def blocks(self) -> int:
        """The number of blocks that have cases."""
        return int((self._sums[0] > 0).sum())

    def _counts(self) -> np.ndarray:
        """Return how often each resample draws each block. Blocks without cases are never drawn."""
        is_used = self._sums[0] > 0
        drawn = bootstrap.sample_and_resamples(self.blocks)
        counts = np.zeros((len(drawn), len(is_used)))
        counts[:, is_used] = drawn
        return counts


def score(
    probability: np.ndarray,
    outcome: np.ndarray,
    *,
    threshold: float | np.ndarray,
    base_rate: float,
    blocks: np.ndarray,
) -> dict[str, Score]:
    """Return each of `METRICS` with its 95% interval from resampling `blocks`; a single block gives no interval.

    The arrays have a value per case: the probability p, the outcome o (0 or 1) and the block. With H hits, F false
    alarms and M misses among n cases, an event being forecast where p > threshold:
    - ets = (H - R) / (H + F + M - R), with R = (H + F)(H + M) / n hits by chance;
    - recall = H / (H + M), and f1 = 2H / (2H + F + M), both 0 where the denominator is;
    - brier = mean (p - o)^2, and bss = 1 - brier / (brier of always forecasting the base rate);
    - cross_entropy = -mean ln(probability given to the outcome), with p kept 1e-7 from 0 and 1;
    - auc = P(p of an event > p of a non-event) + P(tie) / 2.

    Other undefined scores are NaN. Cases that lack a probability or an outcome are left out. Where the events have more
    than 2,048 distinct probabilities, the intervals of scores based on ranks are approximate.
    """
    p = probability.astype(float)
    scorer = Scorer(blocks, p[(outcome == 1) & ~np.isnan(p)], base_rate)
    scorer.add(np.arange(len(p)), p[:, None], outcome[:, None], np.reshape(threshold, (-1, 1)))
    return {name: bootstrap.summary(values, scorer.blocks) for name, values in scorer.resampled().items()}


def best_threshold(probability: np.ndarray, outcome: np.ndarray, metric: str = "ets") -> float:
    """Return the probability threshold with the highest "ets" or "f1", or 0.5 if outcomes or forecasts never vary.

    The raw curve's peak is mostly noise, so each probability is first blurred by a Gaussian whose width follows Scott's
    rule: the standard deviation times n^(-1/5).
    """
    return threshold_for(Condensed.of(probability, outcome), metric)


def threshold_for(condensed: Condensed, metric: str) -> float:
    """Return `best_threshold` for cases that are already condensed."""
    p, events, cases = condensed
    total, size = events.sum(), cases.sum()
    if not 0 < total < size or np.ptp(p) == 0:
        return 0.5
    candidates = np.linspace(p.min(), p.max(), 203)[1:-1]
    width = np.sqrt(cases @ (p - cases @ p / size) ** 2 / size) * size**-0.2
    if len(p) > _MOST_DISTINCT:  # far finer than the blur
        cases, edges = np.histogram(p, _MOST_DISTINCT, weights=cases)
        p, events = (edges[1:] + edges[:-1]) / 2, np.histogram(p, edges, weights=events)[0]
    forecast = ndtr((p - candidates[:, None]) / width)
    hits, alarms = (forecast * events).sum(axis=1), (forecast * cases).sum(axis=1)
    scores = _ets(hits, alarms, total, size) if metric == "ets" else 2 * hits / (alarms + total)
    return float(candidates[scores.argmax()])


def reliability(probability: np.ndarray, outcome: np.ndarray, bins: int = 10) -> tuple[np.ndarray, ...]:
    """Return a reliability diagram: for equal bins, the number of cases, mean probability and event frequency."""
    index = np.minimum((probability * bins).astype(int), bins - 1)
    cases = np.bincount(index, minlength=bins)
    return cases, *(ratio(np.bincount(index, values, bins), cases) for values in (probability, outcome))


def _ets(
    hits: np.ndarray, alarms: np.ndarray, events: np.ndarray | np.float64, cases: np.ndarray | np.float64
) -> np.ndarray:
    by_chance = ratio(alarms * events, cases)
    return ratio(hits - by_chance, alarms + events - hits - by_chance)


def _zero_if_undefined(resampled: np.ndarray) -> np.ndarray:
    """Turn NaN into 0 for the sample only. A resample without events says nothing of the forecast, and stays NaN."""
    return np.append(np.nan_to_num(resampled[0]), resampled[1:])


def moved_to(exact: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """Shift scores from binned ranks so that the sample's is `exact`. Binning biases each resample about as much."""
    return np.append(exact, (resampled[1:] + (exact - resampled[0])).clip(0, 1))


def _ordered_pairs(calm: np.ndarray, events: np.ndarray) -> np.ndarray:
    """From counts by rank: [a, b] counts the non-events of row a that lie below events of row b, ties as halves."""
    return (calm.cumsum(axis=-1) - calm / 2) @ events.T
