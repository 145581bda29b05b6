"""The block bootstrap (Künsch, 1989). A resample is stored as the number of times that it draws each block."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

DRAWS = 1000
FEWEST_BLOCKS = 5  # with fewer, not even their whole range is a 95% interval


class Score(NamedTuple):
    value: float
    low: float
    high: float


def block_counts(blocks: int, seed: int = 0) -> np.ndarray:
    """Return how often each resample draws each block, as resamples x blocks. The same seed pairs two scores."""
    return _drawn(blocks, seed, DRAWS).astype(float)


@lru_cache(8)
def _drawn(blocks: int, seed: int, draws: int) -> np.ndarray:
    return np.random.default_rng(seed).multinomial(blocks, np.full(blocks, 1 / blocks), draws)


def sample_and_resamples(blocks: int) -> np.ndarray:
    """Return `block_counts` below a first row of ones, the sample itself. A single block gives only that row."""
    return np.vstack([np.ones(blocks), *([block_counts(blocks)] if blocks > 1 else [])])


def resampled_ratio(top: np.ndarray, bottom: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return sum(top) / sum(bottom) for the sample, then each resample. All three arrays have a value per case."""
    names, block = np.unique(blocks, return_inverse=True)
    counts = sample_and_resamples(len(names))
    return ratio(counts @ np.bincount(block, top), counts @ np.bincount(block, bottom))


def summary(values: np.ndarray, blocks: int) -> Score:
    """Return a score and its 95% interval, from its value for each row of `sample_and_resamples(blocks)`.

    Undefined resamples are left out. The percentiles are widened as by Hesterberg (2015), since with five seasons those
    at 2.5 and 97.5% would hold the truth only five times in six.
    """
    defined = values[1:][np.isfinite(values[1:])]
    if blocks < 2 or not len(defined):
        return Score(float(values[0]), np.nan, np.nan)
    tail = ndtr(np.sqrt(blocks / (blocks - 1)) * stdtrit(blocks - 1, 0.025))
    return Score(float(values[0]), *np.quantile(defined, [tail, 1 - tail]).tolist())


def ratio(top: np.ndarray, bottom: np.ndarray | np.float64) -> np.ndarray:
    """Return top / bottom, with NaN where bottom is zero."""
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom != 0)
