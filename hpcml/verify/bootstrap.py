"""The block bootstrap, as counts of how often each block is drawn."""

import numpy as np

DRAWS = 1000


def block_counts(blocks: int, seed: int = 0) -> np.ndarray:
    """Draws x blocks. Scores that use the same counts are paired."""
    return np.random.default_rng(seed).multinomial(blocks, np.full(blocks, 1 / blocks), DRAWS).astype(float)


def interval(draws: np.ndarray) -> tuple[float, float]:
    """The central 95% of the draws in which the score is defined."""
    defined = draws[np.isfinite(draws)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)
