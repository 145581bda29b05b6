"""Cutting latitude-longitude boxes, and resizing fields."""

import functools

import numpy as np

from hpcml.experiment.sections import Region

TOLERANCE = 1e-3  # degrees; coordinates are often stored as float32


def inside(lat: np.ndarray, lon: np.ndarray, region: Region) -> np.ndarray:
    """Which points lie in the box, edges included, in any convention of longitude."""
    return _inside_lat(lat, region) & _inside_lon(lon, region)


def cut_latitudes(lat: np.ndarray, region: Region | None) -> tuple[np.ndarray, np.ndarray]:
    """Indices into `lat` of the rows in the region, from south to north, and their latitudes."""
    order = np.argsort(lat)
    order = order[_inside_lat(lat[order], region)] if region else order
    return order, lat[order].astype(np.float64)


def cut_longitudes(lon: np.ndarray, region: Region | None) -> tuple[np.ndarray, np.ndarray]:
    """Indices into `lon` from west to east, and longitudes that rise from a first one in [-180, 180)."""
    lon = lon.astype(np.float64)
    west = region.lon[0] if region else _western_edge(lon)
    eastward, order = np.unique(_east_of(west, lon).round(6), return_index=True)
    if region:
        keep = _inside_lon(lon[order], region)
        eastward, order = eastward[keep], order[keep]
    values = west + eastward
    return order, (values - 360 * ((values[:1] + 180 + TOLERANCE) // 360)).round(6)


def covers(lat: np.ndarray, lon: np.ndarray, region: Region) -> bool:
    """Tell whether axes cut to the region fill it, lacking no row or column that their spacing would put there."""
    if not (len(lat) and len(lon)):
        return False
    width = _width(region)
    around_the_globe = width == 360 and _fills(np.append(lon, lon[0] + 360), lon[0], lon[0] + 360)
    return _fills(lat, min(region.lat), max(region.lat)) and (
        around_the_globe or _fills(_east_of(region.lon[0], lon), 0, width)
    )


def samples(region: Region) -> tuple[np.ndarray, np.ndarray]:
    """Latitudes and longitudes all over the box, its edges included."""
    return np.linspace(min(region.lat), max(region.lat), 9), region.lon[0] + np.linspace(0, _width(region), 9)


def _fills(axis: np.ndarray, low: float, high: float) -> bool:
    if len(axis) == 1:
        return True
    gaps = np.diff(axis)
    has_hole = gaps.max() > min(90, 10 * np.median(gaps))  # as where a box runs round the far side of the globe
    return axis[0] - low < gaps[0] - TOLERANCE and high - axis[-1] < gaps[-1] - TOLERANCE and not has_hole


def resize(fields: np.ndarray, size: int) -> np.ndarray:
    """Resize the last two axes bilinearly. Shrinking averages over all the cells that it merges."""
    rows, columns = (_triangle_weights(length, size, fields.dtype) for length in fields.shape[-2:])
    return (rows @ fields @ columns.T).astype(np.float32, copy=False)


@functools.cache
def _triangle_weights(source: int, target: int, precision: np.dtype) -> np.ndarray:
    ratio = source / target
    distance = np.abs((np.arange(target)[:, None] + 0.5) * ratio - (np.arange(source) + 0.5))
    weights = np.clip(1 - distance / max(ratio, 1), 0, None)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.result_type(precision, np.float32))


def _inside_lat(lat: np.ndarray, region: Region) -> np.ndarray:
    return (min(region.lat) - TOLERANCE <= lat) & (lat <= max(region.lat) + TOLERANCE)


def _inside_lon(lon: np.ndarray, region: Region) -> np.ndarray:
    return _east_of(region.lon[0], lon) <= _width(region) + TOLERANCE


def _width(region: Region) -> float:
    west, east = region.lon
    return 360 if east - west >= 360 else (east - west) % 360


def _east_of(west: float, lon: np.ndarray) -> np.ndarray:
    return (lon - west + TOLERANCE) % 360 - TOLERANCE


def _western_edge(lon: np.ndarray) -> float:
    """The longitude after the widest gap; on a global grid, the first from the date line."""
    around = np.unique((lon + 180) % 360 - 180)
    gaps = np.diff(around, prepend=around[-1] - 360)
    return float(around[np.argmax(gaps >= gaps.max() - TOLERANCE)])
