"""Opening a file of any format as CF datasets, with times left as numbers.

The first bytes decide the format, since the Climate Data Store also names ZIP archives `.nc`. An archive or a GRIB
file has several parts where its variables have different axes.
"""

import functools
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import xarray as xr

from hpcml.data.files import places
from hpcml.data.files.formats import archives, arrays, grib, series, station_lists, tables, wrf
from hpcml.errors import InputError

_TIME_NAMES = ("valid_time", "time")
_SIGNATURES = {b"CDF": "NetCDF", b"\x89HDF": "NetCDF", b"GRIB": "GRIB", b"PK\x03\x04": "ZIP"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dly", ".csv.gz")
_MOST_FILES_KEPT = 32
_MOST_BYTES_KEPT = 128 * 2**20


def format_of(path: Path) -> str | None:
    if path.is_dir():
        return "Zarr" if any((path / name).is_file() for name in ("zarr.json", ".zgroup")) else None
    with path.open("rb") as file:
        start = file.read(4)
    by_name = "CSV" if _is_table(path) else "GRIB" if path.suffix.lower() in (".grib", ".grb") else None
    return next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), by_name)


def companions(path: Path) -> list[Path]:
    """Other files on which this one's values may depend."""
    return station_lists.beside(path) if _is_table(path) else []


def _is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLE_SUFFIXES)


class _Kept(threading.local):
    """The open files, most recently used last, each with the bytes that its variables may have cached."""

    files: dict[Path, tuple[ExitStack, list[xr.Dataset], dict[str, int]]] | None = None

    def parts(self, path: Path, reading: str) -> list[xr.Dataset]:
        """Open a file or reuse it.

        The variable being read keeps its cached chunks, since more of it tends to follow.
        """
        files = self.files
        assert files is not None
        if path not in files:
            with ExitStack() as stack:
                parts = _open(path, stack)
                files[path] = stack.pop_all(), parts, {}
        _, parts, cached = files[path] = files.pop(path)
        cached[reading] = sum(arrays.cached_bytes(part, reading) for part in parts)
        while len(files) > 1 and (len(files) > _MOST_FILES_KEPT or self._cached() > _MOST_BYTES_KEPT):
            files.pop(next(iter(files)))[0].close()
        if self._cached() > max(_MOST_BYTES_KEPT, cached[reading]):
            self.close()
            return self.parts(path, reading)
        return parts

    def close(self) -> None:
        while self.files:
            self.files.popitem()[1][0].close()

    def _cached(self) -> int:
        return sum(sum(cached.values()) for _, _, cached in (self.files or {}).values())


_kept = _Kept()


@contextmanager
def keeping_open() -> Iterator[None]:
    """Files stay open between reads, which spares opening them and unpacking their chunks again."""
    if _kept.files is not None:
        yield
        return
    _kept.files = {}
    try:
        yield
    finally:
        _kept.close()
        _kept.files = None


@contextmanager
def open_parts(path: Path, reading: str = "") -> Iterator[list[xr.Dataset]]:
    """Open a file as one or more datasets. `reading` names the variable whose values are wanted."""
    try:
        if _kept.files is None:
            with ExitStack() as stack:
                yield _open(path, stack)
        else:
            yield _kept.parts(path, reading)
    except _read_errors() as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read ({cause}). It may be truncated or damaged.") from None


def _read_errors() -> tuple[type[Exception], ...]:
    return OSError, RuntimeError, zlib.error, *grib.errors()


def _open(path: Path, stack: ExitStack) -> list[xr.Dataset]:
    kind = format_of(path)
    if kind == "ZIP":
        return _open_archive(path, stack)
    if kind in ("GRIB", "CSV"):
        return _parsed(kind, path, *map(archives.stamp, [path, *companions(path)]))
    if kind is None:
        hint = "is empty" if path.is_file() and not path.stat().st_size else "is no NetCDF, GRIB, ZIP, Zarr or CSV file"
        raise InputError(f"{path} {hint}. A download that failed can leave such a file.")
    opened = stack.enter_context((arrays.open_zarr if kind == "Zarr" else arrays.open_netcdf)(path))
    dataset = _tidied(series.unravelled(path, wrf.as_cf(path, opened)))
    dataset.encoding = opened.encoding
    return [dataset]


def _open_archive(path: Path, stack: ExitStack) -> list[xr.Dataset]:
    unpacked = archives.unpacked(path, archives.stamp(path))
    stack.callback(lambda: unpacked)  # its folder lasts as long as a reference to it
    found = [unpacked.folder, *sorted(unpacked.folder.rglob("*"))]
    stores = [member for member in found if member.is_dir() and format_of(member)]
    members = stores[:1] or [member for member in found if format_of(member) in ("NetCDF", "GRIB")]
    members = members or [member for member in found if format_of(member) == "CSV" and tables.has_series(member)]
    if not members:
        raise InputError(f"{path} is a ZIP archive without NetCDF, GRIB, Zarr or station tables in it.")
    try:
        return [part for member in members for part in _open(member, stack)]
    except InputError as refusal:
        raise InputError(str(refusal).replace(str(unpacked.folder), str(path))) from None


@functools.lru_cache(maxsize=4096)
def _parsed(kind: str, path: Path, *stamps: tuple[int, ...]) -> list[xr.Dataset]:
    """Read and cache a GRIB file or a table. Opening these means reading them through, and leaves no file open."""
    return [_tidied(part) for part in (grib.parts(path) if kind == "GRIB" else [tables.read(path)])]


def _tidied(opened: xr.Dataset) -> xr.Dataset:
    dataset = places.with_coordinates(opened)
    # A file of one step may hold its time as a scalar.
    times = [name for name in _TIME_NAMES if name in dataset.variables]
    is_single = times and not any(dataset.variables[name].ndim for name in times)
    return dataset.set_coords(times[0]).expand_dims(times[0]) if is_single else dataset
