"""The gaps that xarray does not mask: values outside a declared range, and NetCDF's default fill.

They are turned into the variable's fill value as it is read, before xarray unpacks it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.core import indexing

from hpcml.data.files import places
from hpcml.errors import InputError

_RANGE = ("valid_range", "valid_min", "valid_max")
_FILLS = ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset")
_MOST_MARKS = 10  # different values that a file may use for its gaps


def default_fills(file: netCDF4.Dataset) -> dict[str, Any]:
    """Return NetCDF's default fill for each variable that declares no fill value. Bytes have none."""
    return {
        name: netCDF4.default_fillvals[variable.dtype.str[1:]]
        for name, variable in file.variables.items()
        if isinstance(variable.datatype, np.dtype)
        and variable.dtype.kind in "fiu"
        and "_FillValue" not in variable.ncattrs()
        and variable.dtype.itemsize > 1
    }


def screened(path: Path, variables: Mapping[str, xr.Variable], defaults: Mapping[str, float]) -> dict[str, xr.Variable]:
    """Mask invalid values in the data variables. Coordinates are skipped: a mask would make floats of ids and times."""
    references = (str(v.attrs.get(key, "")) for v in variables.values() for key in ("coordinates", "bounds"))
    coordinates = {name for names in references for name in names.split()}
    found = dict(variables)
    for name, variable in variables.items():
        is_field = variable.ndim and variable.dtype.kind in "fiu" and " since " not in str(variable.attrs.get("units"))
        if is_field and not (name in coordinates or name in variable.dims or places.is_coordinate(name, variable)):
            found[name] = _screened(f"{path}: '{name}'", variable, defaults.get(name))
    return found


def _screened(where: str, stored: xr.Variable, default: float | None) -> xr.Variable:
    attributes, dtype = dict(stored.attrs), stored.dtype.newbyteorder("=")
    if dtype.kind in "iu" and "_Unsigned" in attributes:
        meant = np.dtype(f"{'u' if str(attributes.pop('_Unsigned')).lower() == 'true' else 'i'}{dtype.itemsize}")
        for key in {*_RANGE, *_FILLS} & set(attributes):
            if (numbers := _numbers(attributes, key)).dtype.kind in "iu" and _fits(numbers, dtype):
                attributes[key] = numbers.astype(dtype).astype(meant).squeeze()[()]
        default, dtype = default and np.array(default, dtype).astype(meant).item(), meant
    low, high = _stored_range(attributes, dtype)
    has_range = low > -np.inf or high < np.inf
    if not has_range and default is None and "_Unsigned" not in stored.attrs:
        return stored
    attributes = {key: value for key, value in attributes.items() if key not in _RANGE}
    fill = np.nan if dtype.kind == "f" else _integer_fill(attributes, dtype, default, low, high)
    if dtype.kind != "f" and fill is not None:
        if not any(fill in _numbers(attributes, key) for key in _FILLS):
            attributes["_FillValue"] = dtype.type(fill)
        # xarray unpacks to the type of these, which has to hold NaN.
        whole = [key for key in _PACKING if _numbers(attributes, key).dtype.kind in "iu"]
        attributes |= {key: _numbers(attributes, key).astype(float)[0] for key in whole}
    values = indexing.LazilyIndexedArray(_Valid(where, stored, dtype, (low, high), default, fill))
    return xr.Variable(stored.dims, values, attributes, stored.encoding)


def _stored_range(attributes: Mapping[str, Any], dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest valid value, as the file stores them."""
    is_packed = any(key in attributes for key in _PACKING)
    pair = _numbers(attributes, "valid_range")
    ends = np.split(pair, 2) if pair.size == 2 else [_numbers(attributes, key)[:1] for key in _RANGE[1:]]
    given = [end for end in ends if end.size]
    low, high = (float(end[0]) if end.size else limit for end, limit in zip(ends, (-np.inf, np.inf), strict=True))
    # A program that unpacks a file tends to leave the range of the packed numbers in it.
    is_left_over = dtype.kind == "f" and any(map(_is_packed_limit, given))
    if is_left_over or not low <= high:
        return -np.inf, np.inf
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return float(dtype.type(low)), float(dtype.type(high))
    # CF wants the type of the packed numbers. NCEP and others give floats, and mean the unpacked values.
    if is_packed and any(end.dtype.kind == "f" or not _fits(end, dtype) for end in given):
        scale, offset = (float([*_numbers(attributes, key), n][0]) for key, n in zip(_PACKING, (1, 0), strict=True))
        low, high = np.sort((np.array([low, high]) - offset) / (scale or 1)).round().tolist()
    return low, high


def _is_packed_limit(end: np.ndarray) -> bool:
    """Packing uses much of a short type's range, which a physical limit such as 100 or 360 does not."""
    is_short = end.dtype.kind in "iu" and end.itemsize <= 2
    return is_short and abs(int(end[0])) >= min(5000, np.iinfo(end.dtype).max - 5)


def _integer_fill(
    attributes: Mapping[str, Any], dtype: np.dtype, default: float | None, low: float, high: float
) -> float | None:
    """Return an integer that can stand for a missing value, or None if every number of the type is valid."""
    declared = [number for key in _FILLS for number in _numbers(attributes, key) if _fits(number, dtype)]
    invalid = [end for end in (np.iinfo(dtype).min, np.iinfo(dtype).max) if not low <= end <= high]
    return next((number for number in (*declared, default, *invalid) if number is not None), None)


def _numbers(attributes: Mapping[str, Any], key: str) -> np.ndarray:
    found = np.ravel(attributes.get(key, ()))
    return found if found.dtype.kind in "fiu" else np.empty(0)


def _fits(numbers: np.ndarray, dtype: np.dtype) -> bool:
    limits = np.iinfo(dtype)
    return bool(np.all((numbers >= limits.min) & (numbers <= limits.max) & (numbers == np.round(numbers))))


class _Valid(xr.backends.BackendArray):
    def __init__(
        self,
        where: str,
        stored: xr.Variable,
        dtype: np.dtype,
        limits: tuple[float, float],
        default: float | None,
        fill: float | None,
    ) -> None:
        self.shape, self.dtype = stored.shape, dtype
        self._where, self._stored, (self._low, self._high), self._fill = where, stored, limits, fill
        self._default = None if default is None or default == fill else dtype.type(default)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        values = self._raw(key)
        is_gap = np.False_ if self._default is None else values == self._default
        if self._low > -np.inf or self._high < np.inf:
            is_gap = is_gap | (values < self._low) | (values > self._high)
        if self._fill is None or not is_gap.any():
            return values
        if self._misses(values) and self._misses(self._raw((np.linspace(0, self.shape[0] - 1, 3).astype(int),))):
            key_name = next(name for name in _RANGE if name in self._stored.attrs)
            raise InputError(
                f"{self._where} has no value within its {key_name} of {self._stored.attrs[key_name]}, as after a "
                f"change of units. Remove that attribute, as with 'ncatted -a {key_name},,d,, FILE'."
            )
        return np.where(is_gap, self.dtype.type(self._fill), values)

    def _raw(self, key: tuple[Any, ...]) -> np.ndarray:
        return self._stored[key].values.astype(self.dtype, copy=False)

    def _misses(self, values: np.ndarray) -> bool:
        """Tell whether all values are out of range, although they vary too much to be missing-value codes."""
        return not ((self._low <= values) & (values <= self._high)).any() and len(np.unique(values)) > _MOST_MARKS
