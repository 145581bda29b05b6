"""Blocks of days that belong together. Folds and bootstrap samples are made of whole blocks."""

import numpy as np

from hpcml.data.days import stamps

FOLDS = 5
BLOCK_DAYS = 7


def seasons(days: np.ndarray, calendar: str) -> np.ndarray:
    months = stamps(days, calendar) // 100
    return seasons_of(months, np.unique(months % 100).tolist())


def seasons_of(months: np.ndarray, with_data: list[int]) -> np.ndarray:
    """Return the year in which the season of each month, given as YYYYMM, begins.

    A season begins after the longest run of months without data, so that a winter is one. Where all
    months have data, it begins in January.
    """
    present = np.unique(with_data)
    first_month = present[np.diff(present, prepend=present[-1] - 12).argmax()]
    return months // 100 - (months % 100 < first_month)


def blocks(days: np.ndarray, calendar: str) -> np.ndarray:
    """Number the blocks of sorted `days` from zero: seasons or, with fewer than five, weeks within a season."""
    season = np.unique(seasons(days, calendar), return_inverse=True)[1]
    if season[-1] + 1 >= FOLDS:
        return season
    length = min(BLOCK_DAYS, max(1, len(days) // FOLDS))
    season_start = days[np.searchsorted(season, season)]
    keys = np.column_stack([season, (days - season_start) // length])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def fold_of(numbers: np.ndarray | list[int] | int) -> np.ndarray:
    """Return the fold of a block, or the one on which a member validates. Taking turns spreads a trend over all."""
    return np.asarray(numbers) % FOLDS
