"""Turning a model's predicted mean into draws of daily weather, by what its held-out errors have shown.

A table gives the distribution of the truth for each size of the prediction, pooled over the points in their own
scales. A Gaussian copula joins the points, variables and days as the errors were joined. docs/weather.md tells more.
`is_rain` also marks any other variable that is often zero and never less.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from hpcml.chunks import spans

Arrays = dict[str, np.ndarray]

_SCORES = np.linspace(-4, 4, 65)  # the normal scores at which the table has quantiles
_RAIN_EDGES, _OTHER_EDGES = np.linspace(-1.2, 3.1, 22), np.linspace(-2.4, 2.4, 9)  # of its rows, as normal scores
_FEWEST_IN_A_ROW, _MOST_PAIRS = 150, 2**19
_PRIOR_DAYS = 20  # by which a month's statistic leans on that of the whole year
_FEWEST_PATTERNS, _MOST_PATTERNS, _PATTERN_VALUES = 128, 1024, 2**21
_FACTORS, _SWEEPS = 24, 12
_RUNS_OF_DAYS = 32
_MEMORY, _SLOW_DECAY = 64, 0.97  # days; and the decay in a day of errors that last for weeks
_OUTLYING = 5.5  # robust standard deviations, beyond which an error is taken for a false observation
_VALUES_AT_ONCE = 2**17


class HeldOutDays(NamedTuple):
    """Rising days, their months from 0, and predictions and observations as days x variables x points."""

    days: np.ndarray
    months: np.ndarray
    mean: np.ndarray
    truth: np.ndarray


def fit(read: Callable[[], Iterable[HeldOutDays]], days: int, is_rain: list[bool]) -> Arrays:
    """Fit the arrays that `draw` needs. `read` gives all `days` in pieces, and is called three times."""
    read = _without_outliers(read, is_rain)
    arrays = _scales(read(), is_rain)
    size = arrays["scale"][0].size
    wanted = max(
        _FEWEST_PATTERNS,
        _PATTERN_VALUES // size if size <= _MOST_PATTERNS else min(_MOST_PATTERNS, _PATTERN_VALUES // size),
    )
    # Runs of consecutive days from all over the record, which also show the persistence.
    length = wanted // _RUNS_OF_DAYS
    firsts = np.linspace(0, max(0, days - length), _RUNS_OF_DAYS).astype(int)
    is_kept = np.isin(np.arange(days), firsts[:, None] + np.arange(length)) | (days <= wanted)
    share, random = _MOST_PAIRS / (days * arrays["scale"].shape[2]), np.random.default_rng(0)
    pairs, kept, start = [], [], 0
    for piece in read():
        both = np.stack(_scaled(arrays, piece), axis=-1)
        pairs.append(both.swapaxes(1, 2)[random.random(both[:, 0, :, 0].shape) < share])
        rows = is_kept[start : start + len(both)]
        kept.append((piece.days[rows], piece.months[rows], both[rows]))
        start += len(both)
    kept_days, months, both = map(np.concatenate, zip(*kept, strict=True))
    sample = np.concatenate(pairs)
    scores, bounds = np.empty((2, *both.shape[:3]), np.float32)
    for number, rain in enumerate(is_rain):
        centres, table = _table(sample[:, number, 0], sample[:, number, 1], rain)
        arrays |= {f"{number}.centres": centres, f"{number}.table": table}
        scores[:, number], bounds[:, number] = _normal_scores(centres, table, both[:, number], rain)
    memory, arrays["leaning"] = np.empty((len(is_rain), _MEMORY), np.float32), np.zeros_like(arrays["scale"])
    for number, rain in enumerate(is_rain):
        if rain:  # other variables have lost their bias already
            leaning = _leanings(months, *_evidence(scores[:, number], bounds[:, number])[:2])
            arrays["leaning"][:, number] = leaning
            scores[:, number] -= leaning[months]
            bounds[:, number] -= leaning[months]
        memory[number] = _memory(kept_days, _evidence(scores[:, number], bounds[:, number]))
    scores = _standardised(_filled(scores.reshape(len(both), -1), bounds.reshape(len(both), -1))).reshape(bounds.shape)

    for number in np.flatnonzero(is_rain).tolist():
        # Errors are more widely shared on wet days, and those decide the totals of an area.
        scores[:, number] *= np.sqrt(np.nan_to_num(both[:, number, :, 0]) + _offset(arrays[f"{number}.centres"]))
    patterns = scores.reshape(len(scores), -1)
    patterns = np.asarray(np.linalg.qr(patterns, "r")) if size < len(patterns) else patterns  # equal products
    patterns = patterns / np.linalg.norm(patterns, axis=0).clip(1e-12)
    unexplained = np.sqrt((1 - (arrays["leaning"] ** 2).mean(axis=(0, 2))).clip(0.25))[:, None]
    return arrays | {"patterns": (patterns.reshape(-1, *scores.shape[1:]) * unexplained).astype("f4"), "memory": memory}


def draw(
    arrays: Arrays,
    mean: np.ndarray,
    days: np.ndarray,
    months: np.ndarray,
    random_of_day: Callable[[int], np.random.Generator],
    count: int,
    points: slice = slice(None),
) -> np.ndarray:
    """Days x `count` x variables x points. A value depends on its own mean, its date and the draw's number alone."""
    patterns, result = arrays["patterns"][..., points], np.empty((len(days), count, *mean.shape[1:]), np.float32)
    memory = arrays["memory"]
    for span in spans(len(days), 366):
        needed = np.unique(days[span, None] - np.arange(memory.shape[1]))
        noise = np.array([random_of_day(day).standard_normal((count, len(patterns)), np.float32) for day in needed])
        lags = days[span, None] - needed
        for number, weights in enumerate(memory):
            mixing = np.where((lags >= 0) & (lags < len(weights)), weights[lags.clip(0, len(weights) - 1)], 0)
            mixed = (mixing @ noise.reshape(len(noise), -1)).reshape(-1, len(patterns))
            scores = (mixed @ patterns[:, number]).reshape(len(lags), count, -1)
            for part in spans(len(scores), _VALUES_AT_ONCE // scores[0].size):
                result[span][part, :, number] = _values(
                    arrays, number, points, mean[span][part, number], months[span][part], scores[part]
                )
    return result


def _without_outliers(
    read: Callable[[], Iterable[HeldOutDays]], is_rain: list[bool]
) -> Callable[[], Iterable[HeldOutDays]]:
    """Station records hold false values, such as 0 degrees in July, which must not come back as weather."""
    if all(is_rain):
        return read
    total = count = np.zeros(())
    for piece in read():
        logarithms = np.log(
            np.abs(piece.truth - piece.mean), where=piece.truth != piece.mean, out=np.full(piece.mean.shape, np.nan)
        )
        total, count = total + np.nansum(logarithms, axis=0), count + (~np.isnan(logarithms)).sum(axis=0)
    # The geometric mean of normal errors' sizes is 0.53 standard deviations, and a few large ones hardly move it.
    limits = np.where(
        np.array(is_rain)[:, None] | (count == 0), np.inf, _OUTLYING * np.exp(total / count.clip(1)) / 0.53
    )
    return lambda: (p._replace(truth=np.where(np.abs(p.truth - p.mean) > limits, np.nan, p.truth)) for p in read())


def _scales(pieces: Iterable[HeldOutDays], is_rain: list[bool]) -> Arrays:
    """By month, variable and point: the usual prediction and its spread, and the errors' mean and scale."""
    sums = np.zeros(())
    for _, months, mean, truth in pieces:
        known = ~np.isnan(mean + truth)
        f, y = (np.where(known, values, 0).astype(float) for values in (mean, truth))
        of_month = np.eye(12)[:, months]
        sums = sums + np.array([np.tensordot(of_month, t, 1) for t in (known, f, f * f, y - f, (y - f) ** 2, y, y * y)])
    smooth = with_neighbouring_months(sums, 1)
    # A point without values takes after all points, and a month without any after the whole year.
    everywhere = sums.sum(axis=(1, 3), keepdims=True)
    all_year = sums.sum(axis=1, keepdims=True) + everywhere / everywhere[0].clip(1)
    weighed = smooth + _PRIOR_DAYS * all_year / all_year[0].clip(1)
    _, usual, squares, bias, squared_error, rain, squared_rain = weighed / weighed[0].clip(1e-9)
    wet = np.array(is_rain)[:, None]
    found = {
        "usual": np.where(wet, 0, usual),
        "spread": np.where(wet, squared_rain / rain.clip(1e-30), np.sqrt((squares - usual**2).clip(0))),
        "bias": np.where(wet, 0, bias),
    }
    found["scale"] = np.where(wet, found["spread"], np.sqrt((squared_error - bias**2).clip(0)))
    for name in ("spread", "scale"):
        found[name] = found[name].clip(1e-4 * found[name].max(axis=(0, 2), keepdims=True) + 1e-20)
    return {name: values.astype(np.float32) for name, values in found.items()} | {"is_rain": np.array(is_rain)}


def _scaled(arrays: Arrays, piece: HeldOutDays) -> tuple[np.ndarray, np.ndarray]:
    """The prediction, and the rain itself or any other variable's error, in the scales of their point and month."""
    usual, spread, bias, scale = (arrays[name][piece.months] for name in ("usual", "spread", "bias", "scale"))
    outcome = np.where(arrays["is_rain"][:, None], piece.truth + 0 * piece.mean, piece.truth - piece.mean - bias)
    size = (piece.mean - usual) / spread
    return np.where(arrays["is_rain"][:, None], size.clip(0), size), outcome / scale


def _table(size: np.ndarray, outcome: np.ndarray, is_rain: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean prediction of each row, and its quantiles of the outcome as rows x `_SCORES`."""
    size, outcome = size[~np.isnan(outcome)], outcome[~np.isnan(outcome)]
    if not len(size):
        return np.ones(1, np.float32), np.zeros((1, len(_SCORES)), np.float32)
    edges, rising, below = [], np.sort(size), 0
    for edge in np.quantile(size, ndtr(_RAIN_EDGES if is_rain else _OTHER_EDGES)):
        count = np.searchsorted(rising, edge, side="right")
        if min(count - below, len(size) - count) >= _FEWEST_IN_A_ROW:
            edges.append(edge)
            below = count
    row = np.searchsorted(edges, size)
    centres = np.bincount(row, size) / np.bincount(row)
    if is_rain:
        outcome = outcome * (centres[row] + _offset(centres)) / (size + _offset(centres))
    # Hazen's positions give the largest value its whole weight, which the default would halve.
    table = [np.quantile(outcome[row == number], ndtr(_SCORES), method="hazen") for number in range(len(centres))]
    return centres.astype(np.float32), np.array(table, np.float32)


def _offset(centres: np.ndarray) -> float:
    """A drizzle, below which ratios of rain mean nothing."""
    return 0.01 * float(centres[-1]) + 1e-6


def _normal_scores(centres: np.ndarray, table: np.ndarray, both: np.ndarray, is_rain: bool) -> np.ndarray:
    """Each outcome's normal score, and a bound. A dry day or a gap has no score, which is known only to lie below."""
    size, outcome = both[..., 0], both[..., 1]
    row = np.searchsorted((centres[1:] + centres[:-1]) / 2, size)
    if is_rain:
        outcome = outcome * (centres[row] + _offset(centres)) / (size + _offset(centres))
    scores, bounds = np.full(size.shape, np.nan), np.full(size.shape, np.inf)
    for number, quantiles in enumerate(table):
        first = max(0, (quantiles <= 0).sum() - 1) if is_rain else 0
        here = (row == number) & ~np.isnan(outcome)
        scores[here] = np.interp(outcome[here], quantiles[first:], _SCORES[first:])
        bounds[here] = _SCORES[first] + (_SCORES[1] - _SCORES[0]) / 2
    return np.array([np.where(is_rain & (outcome <= 0), np.nan, scores), bounds])


def _evidence(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Each score's expected value and its first two Hermite coefficients: a day that is often dry reveals little."""
    bounds = bounds.clip(max=6)
    density, below = np.exp(-(bounds**2) / 2) / np.sqrt(2 * np.pi), ndtr(bounds)
    step = density * (bounds + density / below)
    return np.array([np.where(np.isnan(scores), -density / below, scores), 1 - below + step, density + bounds * step])


def _leanings(months: np.ndarray, scores: np.ndarray, revealed: np.ndarray) -> np.ndarray:
    """The mean score of each month and point, shrunk by as much as chance explains of these means."""
    total, days = (with_neighbouring_months(np.eye(12)[:, months] @ values, 0) for values in (scores, revealed))
    means, chance = total / days.clip(1e-9), 1 / days.clip(1e-9)
    real = max(0, np.average(means**2 - chance, weights=1 / chance))
    return means * real / (real + chance)


def with_neighbouring_months(by_month: np.ndarray, axis: int) -> np.ndarray:
    return by_month + (np.roll(by_month, 1, axis) + np.roll(by_month, -1, axis)) / 2


def _filled(scores: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Days x values, with each unknown score drawn below its bound by Gibbs sampling from a factor model."""
    unknown, random = np.isnan(scores), np.random.default_rng(0)
    limits, columns = bounds[unknown], np.nonzero(unknown)[1]
    factors = max(1, min(_FACTORS, min(scores.shape) // 3))
    directions = random.standard_normal((scores.shape[1], factors), np.float32)
    expected, noise = np.zeros(len(limits)), np.ones(scores.shape[1])
    for _ in range(_SWEEPS if len(limits) else 0):
        below = ndtr((limits - expected) / noise[columns]) * random.random(len(limits))
        scores[unknown] = np.minimum(expected + noise[columns] * ndtri(below.clip(1e-9, 1 - 1e-9)), limits).clip(-4, 4)
        centre = scores.mean(axis=0)
        departures = scores - centre
        directions = np.linalg.qr(departures.T @ (departures @ directions))[0]
        shared = departures @ directions @ directions.T
        # The factors have also taken up their share of what is not shared.
        noise = ((departures - shared).std(axis=0) / np.sqrt(max(0.5, 1 - factors / min(scores.shape)))).clip(0.05)
        expected = (centre + shared)[unknown]
    return scores


def _standardised(values: np.ndarray) -> np.ndarray:
    departures = values - values.mean(axis=0)
    return departures / departures.std(axis=0).clip(1e-6)


def _memory(days: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """Weights on the noise of a day and those before it: a quick and a slow decay, fitted to the autocorrelation."""
    found = {}
    for lag in (1, 2, 3, 5, 8, 13, 21):
        if len(pairs := np.flatnonzero(days[lag:] - days[:-lag] == lag)):
            # By Mehler's formula, product = linear x correlation + square x correlation² / 2.
            product, linear, square = (np.vdot(values[pairs], values[pairs + lag]) for values in evidence)
            found[lag] = 2 * product / max(1, linear + np.sqrt(max(0, linear**2 + 2 * square * product)))
    quick, slow = (grid.reshape(-1, 1) for grid in np.meshgrid(np.linspace(0, 0.85, 35), np.linspace(0, 0.2, 41)))
    weights = quick ** np.arange(_MEMORY) + slow * _SLOW_DECAY ** np.arange(_MEMORY)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    misfit = sum(
        ((weights[:, lag:] * weights[:, :-lag]).sum(axis=1) - value) ** 2 / lag for lag, value in found.items()
    )
    return weights[np.argmin(misfit)]


def _values(
    arrays: Arrays, number: int, points: slice, mean: np.ndarray, months: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """One variable as days x draws x points, from its mean as days x points and the draws' normal scores."""
    usual, spread, bias, scale = (arrays[name][months, number, points] for name in ("usual", "spread", "bias", "scale"))
    centres, table = arrays[f"{number}.centres"], arrays[f"{number}.table"]
    size = np.nan_to_num((mean - usual) / spread)
    between, row = np.modf(np.interp(size, centres, np.arange(len(centres))).astype(np.float32))
    lowest = np.float32(_SCORES[0]) - arrays["leaning"][months, number, points][:, None]
    along, column = np.modf(((scores - lowest) * np.float32(1 / np.diff(_SCORES)[0])).clip(0, 63.999))
    place = (row[:, None] * len(_SCORES) + column).astype(np.intp)
    flat = np.vstack([table, table[-1]]).ravel()
    slopes = np.diff(flat, append=flat[-1:])
    lower, upper = (flat[at:][place] + along * slopes[at:][place] for at in (0, len(_SCORES)))
    outcome = lower + between[:, None] * (upper - lower)
    if not arrays["is_rain"][number]:
        return (mean + bias)[:, None] + outcome * scale[:, None]
    # Beyond the wettest row, rain grows in proportion to the prediction.
    return outcome * (scale * np.maximum(1, size / max(centres[-1], 1e-9)) + 0 * mean)[:, None]
