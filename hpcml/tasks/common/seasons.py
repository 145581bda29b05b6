"""Means of whole seasons or years, from monthly ones."""

import numpy as np
import pandas as pd

from hpcml.data.shards import blocks
from hpcml.experiment import periods

KEYS = ["model", "member", "variable", "statistic"]

_LEAST_DAYS = 0.8  # against the fullest season of the same series


def seasonal(monthly: pd.DataFrame, months: list[int]) -> pd.DataFrame:
    """`KEYS`, `year` and `value`. A season has the year in which it begins, and needs every one of its months."""
    table = monthly[(monthly.month % 100).isin(months)]
    table = table.assign(year=blocks.seasons_of(table.month.to_numpy(int), months), total=table.value * table.days)
    sums = table.groupby([*KEYS, "year"], sort=False).agg(
        months=("month", "nunique"), days=("days", "sum"), total=("total", "sum")
    )
    is_whole = (sums.months == len(months)) & (sums.days >= _LEAST_DAYS * sums.days.groupby(KEYS).transform("max"))
    return (sums.total / sums.days)[is_whole].rename("value").reset_index().sort_values("year", kind="stable")


def cycle(monthly: pd.DataFrame, months: list[int]) -> pd.Series:
    """The mean of each calendar month, in the order of the season."""
    sums = (
        pd.DataFrame({"total": monthly.value * monthly.days, "days": monthly.days}).groupby(monthly.month % 100).sum()
    )
    return (sums.total / sums.days).reindex(
        np.array(months)[np.argsort(-blocks.seasons_of(np.array(months), months), kind="stable")]
    )


def within(period: periods.Period, months: list[int]) -> np.ndarray:
    """The seasons that lie wholly in a period."""
    found = [
        100 * year + month
        for first, last in periods.bounds(period)
        for year in range(first // 10000, last // 10000 + 1)
        for month in months
        if first // 100 <= 100 * year + month <= last // 100
    ]
    years, counts = np.unique(blocks.seasons_of(np.unique(np.array(found, int)), months), return_counts=True)
    return years[counts == len(months)]


def spell(years: np.ndarray) -> str:
    return f"{years[0]}\u2013{years[-1]}"


def axis_label(months: list[int]) -> str:
    is_split = len(set(blocks.seasons_of(np.array(months), months))) > 1
    return "Year in which the season begins" if is_split else "Year"
