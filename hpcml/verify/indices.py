"""Climate indices of one season, as the Expert Team on Climate Change Detection and Indices defines them.

Each function takes consecutive days x ... x points, with NaN for a missing day, and gives an array without the days.
"""

import numpy as np

from hpcml.verify.bootstrap import ratio
from hpcml.verify.fields import WET

# The heading of each index, and its units. None stands for the units of the variable.
INDICES: dict[str, tuple[str, str | None]] = {
    "mean": ("Mean", None),
    "drawn_mean": ("Mean of the draws", None),
    "wet_days": ("Wet days", "%"),
    "sdii": ("SDII", None),
    "rx1day": ("Rx1day", "mm"),
    "rx5day": ("Rx5day", "mm"),
    "r95p": ("R95p", "mm"),
    "dry_spell": ("Longest dry spell", "days"),
    "wet_spell": ("Longest wet spell", "days"),
    "return_level": ("20-year level", "mm"),
    "area_p99": ("P99 of the area mean", None),
    "spread": ("Daily spread", None),
    "txx": ("TXx", None),
    "tnn": ("TNn", None),
    "frost_days": ("Frost days", "days"),
    "summer_days": ("Summer days", "days"),
    "lag1": ("Lag-1 correlation", ""),
    "neighbours": ("Neighbours' correlation", ""),
}
CORRELATIONS = ("lag1", "neighbours")
ROBUST_TO_BIAS = ("mean", "rx1day", "txx", "tnn")  # their change depends on no threshold
FROST, SUMMER = 0, 25  # degrees Celsius


def of_rain(rain: np.ndarray, very_wet: np.ndarray) -> dict[str, np.ndarray]:
    """From mm a day. A day is wet from 1 mm on, and R95p is the total of the days above `very_wet`."""
    is_wet, filled = rain >= WET, np.nan_to_num(rain)
    five_days = sum(rain[start : len(rain) - 4 + start] for start in range(5)) if len(rain) > 4 else rain * np.nan
    return {
        "wet_days": 100 * ratio(is_wet.sum(axis=0), (~np.isnan(rain)).sum(axis=0)),
        "sdii": ratio((filled * is_wet).sum(axis=0), is_wet.sum(axis=0)),
        "rx1day": np.fmax.reduce(rain),
        "rx5day": np.fmax.reduce(five_days),
        "r95p": (filled * (rain > very_wet)).sum(axis=0),
        "dry_spell": longest_spell(rain < WET),
        "wet_spell": longest_spell(is_wet),
    }


def of_maxima(values: np.ndarray, summer: float) -> dict[str, np.ndarray]:
    return {"txx": np.fmax.reduce(values), "summer_days": (values > summer).sum(axis=0)}


def of_minima(values: np.ndarray, frost: float) -> dict[str, np.ndarray]:
    return {"tnn": np.fmin.reduce(values), "frost_days": (values < frost).sum(axis=0)}


def longest_spell(holds: np.ndarray) -> np.ndarray:
    running, longest = np.zeros((2, *holds.shape[1:]), np.int16)
    for day in holds:
        running += 1
        running *= day
        np.maximum(longest, running, out=longest)
    return longest


def mean_of(values: np.ndarray) -> np.ndarray:
    known = ~np.isnan(values)
    return ratio(np.where(known, values, 0).sum(axis=0, dtype=float), known.sum(axis=0))


def coherence(departures: np.ndarray, neighbours: np.ndarray | None) -> dict[str, np.ndarray]:
    """The spread of departures from a mean, and their correlation with the next day and with each point's neighbour."""
    known, filled = ~np.isnan(departures), np.nan_to_num(departures)
    variance = ratio(_sum_of_products(filled, filled), known.sum(axis=0))
    lagged = ratio(_sum_of_products(filled[1:], filled[:-1]), (known[1:] & known[:-1]).sum(axis=0))
    found = {"spread": np.sqrt(variance), "lag1": ratio(lagged, variance)}
    if neighbours is not None:
        shared = ratio(_sum_of_products(filled, filled[..., neighbours]), (known & known[..., neighbours]).sum(axis=0))
        found["neighbours"] = ratio(shared, np.sqrt(variance * variance[..., neighbours]))
    return found


def _sum_of_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("d...,d...->...", first, second)
