"""GRIB, through cfgrib."""

import calendar
import functools
import math
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from hpcml.data import limits
from hpcml.errors import InputError

_TELLING_KEYS = ("typeOfLevel", "level", "number", "dataType", "stepType")


class _Field(NamedTuple):
    parameter: int
    valid: int  # seconds since 1970
    which: tuple  # level, member and so on, which tell apart fields of one parameter and time


def parts(path: Path) -> list[xr.Dataset]:
    """Open a GRIB file along the valid time, since ERA5's totals come as steps of two forecasts a day."""
    try:
        import cfgrib
    except (ImportError, RuntimeError):
        raise InputError(f"{path} is GRIB, which needs an extra: pip install 'hpcml[grib]'") from None
    leads = _leads(path)
    # Along the valid time alone, cfgrib would silently keep one of the forecasts that reach it.
    overlap = any(len(hours) > 1 for hours in leads.values())
    time_dims = ("time", "step") if overlap else ("valid_time",)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        # By default it would write its index beside the user's file, and skip damaged messages.
        options = {"indexpath": f"{scratch}/{{short_hash}}.idx", "errors": "raise", "time_dims": time_dims}
        try:
            found = cfgrib.open_datasets(
                str(path), backend_kwargs=options, decode_times=False, decode_timedelta=False, cache=False
            )
        except (EOFError, KeyError, ValueError) as error:
            raise InputError(f"{path} cannot be read as GRIB ({error}). It may be truncated or damaged.") from None
    for part in found:
        if not overlap:
            _add_leads(part, leads)
        part.encoding["reads_whole_fields"] = True
    return found


def errors() -> tuple[type[Exception], ...]:
    """What ecCodes raises on a damaged message, if it is in use."""
    return (sys.modules["eccodes"].CodesInternalError,) if "eccodes" in sys.modules else ()


def _leads(path: Path) -> dict[_Field, set[float]]:
    """The forecast steps, in hours, at which each field is given."""
    import eccodes

    found: dict[_Field, set[float]] = {}
    with path.open("rb") as file:
        while (message := eccodes.codes_grib_new_from_file(file, headers_only=True)) is not None:
            try:
                get = functools.partial(eccodes.codes_get, message)
                # A constant field takes no room in a message, whatever its grid.
                limits.check(path, get("numberOfPoints"), limits.FIELD_CELLS, "cells in a field")
                start, valid = (_seconds(get(f"{key}Date"), get(f"{key}Time")) for key in ("data", "validity"))
                which = tuple(get(key) for key in _TELLING_KEYS if eccodes.codes_is_defined(message, key))
                found.setdefault(_Field(get("paramId"), valid, which), set()).add((valid - start) / 3600)
            finally:
                eccodes.codes_release(message)
    return found


def _seconds(date: int, time: int) -> int:
    return calendar.timegm((date // 10000, date // 100 % 100, date % 100, time // 100, time % 100, 0))


def _add_leads(part: xr.Dataset, leads: dict[_Field, set[float]]) -> None:
    """Add the forecast steps as the coordinate `step`, so that one can be selected."""
    parameters = {variable.attrs.get("GRIB_paramId") for variable in part.data_vars.values()}
    pairs = {(field.valid, min(hours)) for field, hours in leads.items() if field.parameter in parameters}
    if "valid_time" in part.dims and "step" not in part.variables and len(by_time := dict(pairs)) == len(pairs):
        hours = [by_time.get(valid, math.nan) for valid in part["valid_time"].values.tolist()]
        part.coords["step"] = "valid_time", hours, {"units": "hours"}
