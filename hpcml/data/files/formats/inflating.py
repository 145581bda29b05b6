"""Large compressed chunks of NetCDF-4, unpacked by libdeflate.

Unpacking is most of the time that preprocessing takes, and HDF5's zlib needs over twice as long for it.
"""

import itertools
import math
from typing import Any

import deflate
import h5py
import numpy as np
import xarray as xr
from xarray.core import indexing

CACHE_BYTES = 64 * 2**20  # of each variable, as in the NetCDF library
LEAST_CHUNK_BYTES = 2**18  # smaller ones cost more to look up than is saved

_PIPELINES = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])


class Store(xr.backends.NetCDF4DataStore):
    def open_store_variable(self, name: str, var: Any) -> xr.Variable:
        variable = super().open_store_variable(name, var)
        chunk = variable.encoding.get("chunksizes") or ()
        is_large = math.prod(chunk) * variable.dtype.itemsize >= LEAST_CHUNK_BYTES
        if not (
            is_large
            and variable.encoding.get("zlib")
            and variable.dtype.kind in "fiu"
            and name not in self.ds.dimensions
        ):
            return variable
        values = indexing.LazilyIndexedArray(_Chunks(name, variable))
        return xr.Variable(variable.dims, values, variable.attrs, variable.encoding)


class _Chunks(xr.backends.BackendArray):
    """Reads contiguous boxes. Any other selection, filter or state of the file is left to the `usual` variable."""

    def __init__(self, name: str, usual: xr.Variable) -> None:
        self.name, self.usual, self.shape, self.dtype = name, usual, usual.shape, usual.dtype
        self._chunk: tuple[int, ...] = usual.encoding["chunksizes"]
        self._cache: dict[tuple[int, ...], np.ndarray] = {}

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        if any(isinstance(index, np.ndarray) for index in key):
            return self.usual[key].values
        chosen = [range(size)[index] for index, size in zip(key, self.shape, strict=True)]
        box = [at if isinstance(at, range) else range(at, at + 1) for at in chosen]
        if any(run.step != 1 or not run for run in box):
            return self.usual[key].values
        result = np.empty(list(map(len, box)), self.dtype)
        starts = [range(run.start // size * size, run.stop, size) for run, size in zip(box, self._chunk, strict=True)]
        for corner in itertools.product(*starts):
            if (chunk := self._unpacked(corner)) is None:
                return self.usual[key].values
            first = np.array([run.start for run in box])
            low, high = np.maximum(first, corner), np.minimum(first + result.shape, np.add(corner, self._chunk))
            result[tuple(map(slice, low - first, high - first))] = chunk[tuple(map(slice, low - corner, high - corner))]
        return result.reshape([len(run) for run in chosen if isinstance(run, range)])

    def _unpacked(self, corner: tuple[int, ...]) -> np.ndarray | None:
        if corner in self._cache:
            return self._cache[corner]
        with h5py.File(self.usual.encoding["source"], "r", locking=False) as file:
            stored = file[self.name]
            properties = stored.id.get_create_plist()
            filters = [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]
            is_written = stored.shape == self.shape and stored.id.get_chunk_info_by_coord(corner).size
            if filters not in _PIPELINES or not is_written:
                return None
            (skipped_filters, packed), dtype = stored.id.read_direct_chunk(corner), stored.dtype
        if skipped_filters:
            return None
        size = math.prod(self._chunk) * dtype.itemsize
        try:
            content = np.frombuffer(deflate.zlib_decompress(packed, size), np.uint8).reshape(size)
        except (deflate.DeflateError, ValueError):
            raise OSError(f"a chunk of '{self.name}' cannot be unpacked") from None
        if h5py.h5z.FILTER_SHUFFLE in filters:  # all first bytes come first, then all second ones
            content = np.stack(np.split(content, dtype.itemsize), axis=1)
        while self._cache and (len(self._cache) + 1) * size > CACHE_BYTES:
            del self._cache[next(iter(self._cache))]
        self._cache[corner] = content.view(dtype).reshape(self._chunk)
        return self._cache[corner]
