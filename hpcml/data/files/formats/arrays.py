"""NetCDF and Zarr, whose values are read only when they are used."""

import importlib.util
import math
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from hpcml.data import limits
from hpcml.data.files.formats import inflating, validity
from hpcml.errors import InputError

_RAW_TIMES: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}


def open_netcdf(path: Path) -> xr.Dataset:
    store = inflating.Store.open(path)
    try:
        file = store.ds
        dataset = _checked(path, store, validity.default_fills(file))
    except BaseException:
        store.close()
        raise
    dataset.encoding["source"] = str(path)
    if file.data_model.startswith("NETCDF3"):
        dataset.encoding["missing_bytes"] = _classic_bytes(file) - path.stat().st_size
    return dataset


def open_zarr(path: Path) -> xr.Dataset:
    if not importlib.util.find_spec("zarr"):
        raise InputError(f"{path} is a Zarr store, which needs an extra: pip install 'hpcml[zarr]'")
    try:
        store = xr.backends.ZarrStore.open_group(str(path), mode="r", consolidated=False)
        return _checked(path, store, {})
    except InputError:
        raise
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is no Zarr store with named dimensions, or is damaged ({error}).") from None


def cached_bytes(dataset: xr.Dataset, name: str) -> int:
    """Return the most bytes of a variable that stay cached while its file is open."""
    variable = dataset.variables.get(name)
    if variable is None or not (chunk := variable.encoding.get("chunksizes")):
        return 0
    return min(variable.nbytes, max(inflating.CACHE_BYTES, math.prod(chunk) * variable.dtype.itemsize))


class _Screened(xr.backends.AbstractDataStore):
    """A store with other variables in place of its own."""

    def __init__(self, store: Any, variables: dict[str, xr.Variable]) -> None:
        self._store, self._variables = store, variables

    def load(self) -> tuple[Any, Any]:
        return self._variables, self._store.get_attrs()

    def get_encoding(self) -> Any:
        return self._store.get_encoding()

    def close(self) -> None:
        self._store.close()


def _checked(path: Path, store: Any, default_fills: dict[str, float]) -> xr.Dataset:
    """Open a store within the size limits. Opening reads all axes and texts, and any read unpacks a whole chunk."""
    variables = store.get_variables()
    for name, variable in variables.items():
        where = f"{path}: '{name}'"
        if name in variable.dims or variable.dtype.kind in "OSTU":
            entries = math.prod(variable.shape[: -1 if variable.dtype == "S1" else None])
            limits.check(where, entries, limits.AXIS_ENTRIES, "entries")
        chunk = math.prod(variable.encoding.get("preferred_chunks", {}).values()) * variable.dtype.itemsize
        limits.check(where, chunk, limits.CHUNK_BYTES, "bytes in a chunk", "Save it with smaller chunks.")
    screened: Any = _Screened(store, validity.screened(path, variables, default_fills))
    return xr.open_dataset(screened, engine="store", **_RAW_TIMES)


def _classic_bytes(file: netCDF4.Dataset) -> int:
    """The least size of a NetCDF-3 file, by the grammar of its header. A writer may leave room beyond that."""

    def counted(content: Any) -> int:
        return 4 + 4 * math.ceil((len(content.encode()) if isinstance(content, str) else content.nbytes) / 4)

    def attributes(owner: Any) -> int:
        values = {name: owner.getncattr(name, encoding="latin-1") for name in owner.ncattrs()}
        return 8 + sum(
            counted(name) + 4 + counted("-" * len(value) if isinstance(value, str | bytes) else np.asarray(value))
            for name, value in values.items()
        )

    offset = 4 if file.data_model == "NETCDF3_CLASSIC" else 8
    header = 24 + attributes(file) + sum(counted(name) + 4 for name in file.dimensions)
    records = [v for v in file.variables.values() if v.ndim and file.dimensions[v.dimensions[0]].isunlimited()]
    for name, variable in file.variables.items():
        header += counted(name) + 12 + 4 * variable.ndim + attributes(variable) + offset
        size = math.prod(variable.shape) * variable.dtype.itemsize
        # Each record of a variable is padded to four bytes, unless no other variable has records.
        padded = len(variable) - 1 if size and len(records) > 1 and variable in records else 0
        header += size + (padded and padded * (-(size // len(variable)) % 4))
    return header
