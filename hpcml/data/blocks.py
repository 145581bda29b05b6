"""Blocks of days that belong together. Folds and bootstrap samples are made of whole blocks."""

import numpy as np

from hpcml.data.days import stamps

FOLDS = 5
BLOCK_DAYS = 7


def seasons(days: np.ndarray, calendar: str) -> np.ndarray:
    """The year in which each day's season begins.

    A season begins after the longest run of months without data, so that a winter is one. Where all
    months have data, it begins in January.
    """
    stamp = stamps(days, calendar)
    years, months = stamp // 10000, stamp // 100 % 100
    present = np.unique(months)
    first_month = present[np.diff(present, prepend=present[-1] - 12).argmax()]
    return years - (months < first_month)


def blocks(days: np.ndarray, calendar: str) -> np.ndarray:
    """Block numbers from zero for rising `days`: seasons or, with fewer than five, weeks within a season."""
    season = np.unique(seasons(days, calendar), return_inverse=True)[1]
    if season[-1] + 1 >= FOLDS:
        return season
    length = min(BLOCK_DAYS, max(1, len(days) // FOLDS))
    season_start = days[np.searchsorted(season, season)]
    keys = np.column_stack([season, (days - season_start) // length])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def fold_of(numbers: np.ndarray | list[int] | int) -> np.ndarray:
    """The fold of a block, or the one on which a member validates. Rotating spreads a trend over all folds."""
    return np.asarray(numbers) % FOLDS
