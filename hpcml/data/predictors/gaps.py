"""Predictor cells without a value, which take that of the nearest cell in the same field.

Nothing is learned from other days, so the test period stays out of training and new files are treated alike.
"""

from collections.abc import Callable

import numpy as np

from hpcml.data.series.daily import DailyVariable
from hpcml.errors import InputError

MOST_FILLED = 0.05  # of a field's cells, besides those that never have a value

_DAYS_PROBED = 32
_FEWEST_DAYS_JUDGED = 8


def always_missing(read: Callable[[np.ndarray], np.ndarray], days: np.ndarray) -> np.ndarray | None:
    """The cells, such as the sea in ERA5-Land, that have no value on any of some days from all over the record."""
    missing = _never_seen(read, days)
    return np.asarray(missing) if missing.any() and not missing.all() else None


def check_valid(
    read: Callable[[np.ndarray], np.ndarray], variable: DailyVariable, ignored: np.ndarray | None = None
) -> None:
    """Refuse a `valid` that takes all of a cell's values, since its neighbour would stand for it throughout."""
    if not variable.valid or len(variable.days) < _FEWEST_DAYS_JUDGED:
        return
    if (missing := always_missing(read, variable.days)) is None:
        return
    with variable.unscreened():
        masked = missing & ~_never_seen(read, variable.days)
        masked = masked if ignored is None else masked & ~ignored
        if not masked.any():
            return
        values = read(variable.days[len(variable.days) // 2 :][:_FEWEST_DAYS_JUDGED])[..., masked]
    raise InputError(
        f"valid: {list(variable.valid)} leaves {masked.sum()} of the {masked.size} cells of '{variable.name}' without "
        f"a value on every day that was tried; they hold {np.fmin.reduce(values, axis=None):g} to "
        f"{np.fmax.reduce(values, axis=None):g} {variable.units}. Widen it, or choose a region without them. If that "
        "value marks missing data, declare it as the file's missing_value."
    )


def _never_seen(read: Callable[[np.ndarray], np.ndarray], days: np.ndarray) -> np.ndarray:
    probes = days[np.unique(np.linspace(0, len(days) - 1, _DAYS_PROBED).astype(int))]
    missing = np.array(True)
    for day in np.roll(probes, -1):  # the first is often incomplete
        values = read(np.array([day]))
        missing = missing & np.isnan(values).reshape(-1, *values.shape[-2:]).all(axis=0)
        if not missing.any():
            break
    return missing


def fill(values: np.ndarray, always: np.ndarray | None) -> np.ndarray:
    """Fill days x ... x rows x columns in place, and say on which days more than `always` was filled.

    A field with too many gaps keeps them.
    """
    if always is None and not np.isnan(values.sum()):
        return np.zeros(len(values), bool)
    always = np.zeros(values.shape[-2:], bool) if always is None else always
    values[..., always] = np.nan
    scattered = np.isnan(values).sum(axis=(-2, -1)) - always.sum()
    is_mended = (scattered > 0) & (scattered <= MOST_FILLED * (~always).sum())
    for index in zip(*np.nonzero(is_mended), strict=True):
        values[index] = values[index][_nearest(np.isnan(values[index]))]
    if always.any():
        values[scattered == 0] = values[scattered == 0][(slice(None), *_nearest(always))]
    return is_mended.reshape(len(values), -1).any(axis=1)


def as_text(cells: np.ndarray) -> str:
    return np.packbits(cells).tobytes().hex()


def from_text(text: str | None, shape: tuple[int, ...]) -> np.ndarray | None:
    if text is None:
        return None
    return np.unpackbits(np.frombuffer(bytes.fromhex(text), np.uint8), count=int(np.prod(shape))).reshape(shape) > 0


def _nearest(missing: np.ndarray) -> tuple[np.ndarray, ...]:
    from scipy.ndimage import distance_transform_edt

    return tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))
