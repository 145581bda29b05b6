"""The areas that a mesh's cells share with a regular grid's. Angles are in degrees.

With longitude as x and the sine of latitude as y, areas on the sphere are areas in the plane and the grid's cells
are rectangles. A polygon's area within one is the integral along its outline of y, clipped to the rectangle.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from hpcml.data.grids.regrid import Grid

_LONGEST_SEGMENT = 0.25  # an edge is a great circle, and is followed in straight pieces
_PAIRS_AT_ONCE = 2**19


def shares(lat: np.ndarray, lon: np.ndarray, lat_edges: np.ndarray, lon_edges: np.ndarray) -> sparse.csc_array:
    """Grid cells x mesh cells: the share of the first that the second covers. `lat` and `lon` are cells x corners."""
    cell, x, y = _outlines(lat, lon)
    heights, columns = np.sin(np.radians(lat_edges)), len(lon_edges) - 1
    starts = np.searchsorted(cell, np.arange(len(lat)))
    is_north, width = lat.mean(axis=1) > 0, _wrapped(x[1] - x[0])
    around_pole = np.abs(np.add.reduceat(width, starts)) > 180
    lowest = np.where(around_pole & ~is_north, -1, np.minimum.reduceat(y[0], starts))
    highest = np.where(around_pole & is_north, 1, np.maximum.reduceat(y[0], starts))
    first_row, rows = (values[cell] for values in _spanned(heights, lowest, highest))
    # Each segment is taken from west to east, and `sign` keeps its direction.
    sign, y = np.sign(width), np.where(width < 0, y[::-1], y)
    west = (x[0] + width.clip(max=0) - lon_edges[0]) % 360 + lon_edges[0]
    width = np.abs(width)

    total = sparse.csc_array(((len(heights) - 1) * columns, len(lat)))
    for left in (west, west - 360):
        first_column, spans = _spanned(lon_edges, left, left + width)
        for segment, number in _numbered(rows * spans * (width > 0)):
            row, column = first_row[segment] + number // spans[segment], first_column[segment] + number % spans[segment]
            ends = np.clip([left[segment], left[segment] + width[segment]], lon_edges[column], lon_edges[column + 1])
            along = y[0, segment] + (ends - left[segment]) / width[segment] * (y[1, segment] - y[0, segment])
            height = _clipped_mean(*(along - heights[row]) / np.diff(heights)[row])
            # Heights count from the nearer pole, which closes the outline of a cell around it.
            area = sign[segment] * (height - is_north[cell[segment]]) * (ends[1] - ends[0]) / np.diff(lon_edges)[column]
            total += sparse.csc_array((area, (row * columns + column, cell[segment])), total.shape)
    total.data = np.where(np.abs(total.data) > 1e-9, np.abs(total.data), 0)  # corners may run either way round
    total.eliminate_zeros()
    return total


def _outlines(lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each segment's cell, and the x and y of its two ends. Neighbours cut their common edge alike."""
    corners = Grid(lat, lon).vectors
    start, end = corners.reshape(-1, 3), np.roll(corners, -1, axis=1).reshape(-1, 3)
    length = np.maximum(np.abs(_wrapped(np.roll(lon, -1, axis=1) - lon)), np.abs(np.roll(lat, -1, axis=1) - lat))
    pieces = np.ceil(length.ravel() / _LONGEST_SEGMENT).astype(int).clip(1)
    edge, number = (np.concatenate(values) for values in zip(*_numbered(pieces), strict=True))
    fractions = (np.array([number, number + 1]) / pieces[edge])[..., None]
    points = start[edge] * (1 - fractions) + end[edge] * fractions
    x = np.degrees(np.arctan2(points[..., 1], points[..., 0]))
    return edge // lat.shape[1], x, points[..., 2] / np.linalg.norm(points, axis=-1)


def _spanned(edges: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of the intervals between `edges` that each range reaches into, and how many."""
    first = np.searchsorted(edges[1:], low, side="right")
    return first, (np.searchsorted(edges[:-1], high) - first).clip(0)


def _numbered(counts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """In batches, each index as often as its count, with the numbers 0, 1, ... beside it."""
    ends = np.cumsum(counts)
    for start in range(0, ends[-1], _PAIRS_AT_ONCE):
        place = np.arange(start, min(start + _PAIRS_AT_ONCE, ends[-1]))
        index = np.searchsorted(ends, place, side="right")
        yield index, place - ends[index] + counts[index]


def _clipped_mean(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Of a straight line from `start` to `end`, clipped to [0, 1]."""
    before, after = (value.clip(0, 1) ** 2 / 2 + (value - 1).clip(0) for value in (start, end))
    return np.divide(after - before, end - start, out=((start + end) / 2).clip(0, 1), where=np.abs(end - start) > 1e-5)


def _wrapped(angle: np.ndarray) -> np.ndarray:
    return (angle + 180) % 360 - 180
