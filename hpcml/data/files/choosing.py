"""Taking one ensemble member, forecast step or other entry from a file that holds several."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from hpcml.data.days import HOUR
from hpcml.data.quantities import units
from hpcml.errors import InputError

Select = Mapping[str, int | float | str]

_LEADS = {"step", "lead", "leadtime", "lead_time", "forecast_period", "forecast_hour", "prediction_timedelta"}
_MOST_LISTED = 8


class NotHereError(InputError):
    """A file lacks the chosen entry, which another may have."""


def choose(path: Path, array: xr.DataArray, select: Select) -> tuple[dict[str, int], dict[str, np.ndarray]]:
    """Apply `select`. Return the index chosen along each dimension, and a mask of the steps kept along time."""
    indices, steps = dict[str, int](), dict[str, np.ndarray]()
    for key in keys_of(array) & set(select):
        entries = _entries(array[key])
        matches = _matches(entries, select[key])
        if not matches.any():
            raise NotHereError(f"{path}: '{array.name}' has no {key} = {select[key]}, only {_listed(entries)}.")
        for dimension in map(str, array[key].dims):
            if any(axis.dims == (dimension,) and _is_time(axis) for axis in array.coords.values()):
                steps[dimension] = steps.get(dimension, True) & matches
            elif matches.sum() > 1:
                raise InputError(f"{path}: {matches.sum()} entries along '{dimension}' have {key} = {select[key]}.")
            else:
                indices[dimension] = int(matches.argmax())
    return indices, steps


def keys_of(array: xr.DataArray) -> set[str]:
    """Return the dimensions and coordinates that `select` can name."""
    return {*map(str, array.dims), *(str(key) for key, axis in array.coords.items() if axis.ndim <= 1)}


def undecided(path: Path, array: xr.DataArray, dimension: str) -> InputError:
    entries = _entries(array[dimension])
    example = f'"{entries[0]}"' if entries.dtype.kind == "U" else f"{entries[0]:g}"
    return InputError(
        f"{path}: '{array.name}' has {len(entries)} entries along '{dimension}', which is no pressure level. Choose "
        f"one of {_listed(entries)}{' hours' * bool(_hours_in_one(array[dimension]))}, as in "
        f"select = {{ {dimension} = {example} }}."
    )


def lead_seconds(dataset: xr.Dataset, array: xr.DataArray, time: xr.DataArray) -> int:
    """Return the seconds to add to `time` to get the valid time, if it is a forecast's start; otherwise 0."""
    if time.name == "valid_time":
        return 0
    is_start = time.attrs.get("standard_name") == "forecast_reference_time"
    for key, lead in array.coords.items():
        if lead.size == 1 and (hours := _hours_in_one(lead)):
            # A valid time cannot be the same for several steps.
            is_shared = dataset[key].size > 1 and time.name in dataset.variables and dataset[time.name].ndim == 1
            if is_start or is_shared:
                return round(lead.item() * hours * HOUR)
        elif _is_lead(lead) and lead.size == 1 and dataset[key].size > 1:
            raise ValueError(f"the forecast step '{key}' has no units of time")
    return 0


def _is_time(axis: xr.DataArray) -> bool:
    return " since " in str(axis.attrs.get("units"))


def _is_lead(axis: xr.DataArray) -> bool:
    return bool({str(axis.name).lower(), axis.attrs.get("standard_name")} & _LEADS)


def _hours_in_one(axis: xr.DataArray) -> float | None:
    """Return the hours in one unit of an axis of forecast steps, or None for any other axis."""
    found = _is_lead(axis) and units.conversion(str(axis.attrs.get("units", "")), "h")
    return found[0] if found else None


def _entries(axis: xr.DataArray) -> np.ndarray:
    """Return an axis's values, with forecast steps in hours. A dimension without a coordinate counts from 0."""
    values = np.atleast_1d(axis.values)
    return values * (_hours_in_one(axis) or 1) if values.dtype.kind in "fiu" else np.char.strip(values.astype(str))


def _matches(entries: np.ndarray, wanted: float | str) -> np.ndarray:
    if entries.dtype.kind == "U":
        return entries == str(wanted)
    try:
        return np.isclose(entries, float(wanted), rtol=1e-6, atol=0)
    except ValueError:
        return np.zeros(len(entries), bool)


def _listed(entries: np.ndarray) -> str:
    texts = list(dict.fromkeys(str(entry) if entries.dtype.kind == "U" else f"{entry:g}" for entry in entries))
    return ", ".join(texts if len(texts) <= _MOST_LISTED else [*texts[: _MOST_LISTED - 1], "...", texts[-1]])
