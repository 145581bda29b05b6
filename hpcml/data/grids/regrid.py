"""Weights that carry fields from one grid to another, or to points. All angles are in degrees."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hpcml.data.grids.latlon import TOLERANCE
from hpcml.models.geometry import bilinear_weights

_NEWTON_STEPS = 4
_SLICES = 8  # of a curved grid's cell along each side, where it is no larger than those of the other grid
_NEIGHBOURS = 4


@dataclass(frozen=True, eq=False)
class Grid:
    """The centres of cells as rows x columns, or stations as a list."""

    lat: np.ndarray
    lon: np.ndarray
    axes: tuple[np.ndarray, np.ndarray] | None = None  # rising latitudes and longitudes, if these span it

    @classmethod
    def from_axes(cls, lat: np.ndarray | list[float], lon: np.ndarray | list[float]) -> "Grid":
        lat, lon = np.asarray(lat, float), np.asarray(lon, float)
        rows, columns = np.broadcast_arrays(lat[:, None], lon)
        return cls(rows, columns, (lat, lon))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lat.shape

    @cached_property
    def vectors(self) -> np.ndarray:
        """Each place on the unit sphere, where neither the date line nor a pole is special."""
        lat, lon = np.radians(self.lat), np.radians(self.lon)
        return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)

    @property
    def is_global(self) -> bool:
        lon = self.axes[1] if self.axes else np.empty(0)
        return len(lon) > 2 and lon[0] + 360 - lon[-1] < 1.5 * np.median(np.diff(lon)) + TOLERANCE

    @cached_property
    def steps(self) -> np.ndarray:
        """The median distance between rows and between columns, in degrees of a great circle; 1 for a single one."""
        chords = [np.linalg.norm(np.diff(self.vectors, axis=axis), axis=-1) for axis in range(2)]
        return np.array([np.degrees(np.median(chord)) if chord.size else 1.0 for chord in chords])

    @property
    def spacing(self) -> float:
        return float(self.steps.max())

    def equals(self, other: "Grid") -> bool:
        if self.shape != other.shape:
            return False
        if self.axes and other.axes:
            north, east = self.axes[0] - other.axes[0], self.axes[1] - other.axes[1]
        else:
            north, east = self.lat - other.lat, self.lon - other.lon
        return bool(np.abs(north).max() <= TOLERANCE and np.abs((east + 180) % 360 - 180).max() <= TOLERANCE)


def positions(grid: Grid, places: Grid) -> np.ndarray:
    """Return each place's fractional row and column in `grid`, extrapolated beyond the edges."""
    if grid.axes is None:
        return _search(grid, places)
    lat, lon = grid.axes
    middle = (lon[0] + lon[-1]) / 2
    east = (places.lon - middle + 180) % 360 - 180 + middle
    return np.stack([_along(lat, places.lat), _along(lon, east)], axis=-1)


def cells_beyond(at: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """How many cells each position lies outside the outermost centres."""
    return np.maximum(-at, at - np.subtract(shape, 1)).max(axis=-1).clip(0)


def bilinear(grid: Grid, places: Grid) -> sparse.csr_array:
    """Return bilinear weights as places x cells. A place beyond an edge takes the value at the edge."""
    at, (rows, columns) = positions(grid, places), grid.shape
    if not grid.is_global:
        return bilinear_weights(at, grid.shape)
    at[..., 1] %= columns
    closing = sparse.kron(sparse.eye_array(rows), np.eye(columns)[[*range(columns), 0]])
    return sparse.csr_array(bilinear_weights(at, (rows, columns + 1)) @ closing)


def conservative(grid: Grid, destination: Grid) -> sparse.csr_array:
    """For each cell of `destination`, which has axes, the share of its area that each cell of `grid` covers."""
    assert destination.axes
    lat, lon = _edges(destination.axes[0]).clip(-90, 90), _edges(destination.axes[1])
    heights = np.sin(np.radians(lat))
    if grid.axes:
        sines = np.sin(np.radians(_edges(grid.axes[0]).clip(-90, 90)))
        across = sum(_overlaps(_edges(grid.axes[1]) + turn, lon) for turn in (-360, 0, 360))
        return sparse.csr_array(sparse.kron(sparse.csr_array(_overlaps(sines, heights)), sparse.csr_array(across)))
    areas = np.outer(np.diff(heights), np.radians(np.diff(lon))).ravel()
    return sparse.csr_array(sparse.diags_array(1 / areas) @ _sliced_areas(grid, destination, lat, lon))


def inverse_distance(stations: Grid, places: Grid) -> sparse.csr_array:
    """Return weights as places x stations, by the inverse squared distance to each place's nearest few."""
    from scipy.spatial import KDTree

    nearest = list(range(1, min(_NEIGHBOURS, stations.lat.size) + 1))
    distances, found = KDTree(stations.vectors).query(places.vectors, nearest)
    weights = distances.clip(1e-9) ** -2.0
    weights /= weights.sum(axis=1, keepdims=True)
    starts = np.arange(len(found) + 1) * len(nearest)
    return sparse.csr_array((weights.ravel(), found.ravel(), starts), (len(found), stations.lat.size))


def apply(weights: sparse.csr_array, values: np.ndarray, least: float) -> np.ndarray:
    """Weighted means of the known values in ... x cells; NaN where their weights add up to less than `least`."""
    flat = values.reshape(-1, weights.shape[1]).T
    known = ~np.isnan(flat)
    if known.all():
        total, share = weights @ flat, weights.sum(axis=1)[:, None]
    else:
        total, share = weights @ np.where(known, flat, 0), weights @ known.astype(float)
    means = np.divide(total, share, out=np.full(total.shape, np.nan), where=share >= least)
    return means.T.reshape(*values.shape[:-1], -1)


def _along(axis: np.ndarray, values: np.ndarray) -> np.ndarray:
    if len(axis) == 1:
        return np.where(np.abs(values - axis[0]) <= TOLERANCE, 0, values - axis[0])
    low = (np.searchsorted(axis, values) - 1).clip(0, len(axis) - 2)
    at = low + (values - axis[low]) / np.diff(axis)[low]
    nearest = at.round().clip(0, len(axis) - 1).astype(int)
    return np.where(np.abs(values - axis[nearest]) <= TOLERANCE / 10, nearest, at)


def _surface(grid: Grid) -> Callable[[np.ndarray], np.ndarray]:
    from scipy.interpolate import RegularGridInterpolator  # slow to load, and regular grids do without

    return RegularGridInterpolator(list(map(np.arange, grid.shape)), grid.vectors, bounds_error=False, fill_value=None)


def _search(grid: Grid, places: Grid) -> np.ndarray:
    """Newton's method on the grid's bilinear surface, from the nearest centre."""
    from scipy.spatial import KDTree

    wanted, surface = places.vectors.reshape(-1, 3), _surface(grid)
    nearest = np.unravel_index(KDTree(grid.vectors.reshape(-1, 3)).query(wanted)[1], grid.shape)
    slopes = np.stack([np.gradient(grid.vectors, axis=axis)[nearest] for axis in range(2)], axis=-1)
    at, inverse = np.column_stack(nearest).astype(float), np.linalg.pinv(slopes)
    for _ in range(_NEWTON_STEPS):
        at += (inverse @ (wanted - surface(at))[..., None])[..., 0]
    # The far side of the globe also projects onto the surface.
    is_lost = np.linalg.norm(wanted - surface(at), axis=-1) > np.radians(grid.spacing)
    return np.where(is_lost[:, None], -float(max(grid.shape)), at).reshape(*places.shape, 2)


def _edges(axis: np.ndarray) -> np.ndarray:
    padded = np.pad(axis, 1, mode="reflect", reflect_type="odd") if len(axis) > 1 else axis + np.array([-1, 0, 1])
    return (padded[:-1] + padded[1:]) / 2


def _overlaps(source: np.ndarray, destination: np.ndarray) -> np.ndarray:
    shared = np.minimum(destination[1:, None], source[1:]) - np.maximum(destination[:-1, None], source[:-1])
    shares = shared / np.diff(destination)[:, None]
    return np.where(shares > 1e-6, shares, 0)


def _sliced_areas(grid: Grid, destination: Grid, lat: np.ndarray, lon: np.ndarray) -> sparse.csr_array:
    """Each curved cell is cut into small pieces, and each piece counts wholly for the cell that its centre is in."""
    slices = _SLICES * int(np.clip(np.ceil(grid.spacing / max(destination.spacing, TOLERANCE)), 1, 8))
    at = positions(destination, grid)
    cells = np.flatnonzero(cells_beyond(at, destination.shape) <= 1 + 2 * slices / _SLICES)
    area = np.linalg.norm(np.cross(*np.gradient(grid.vectors, axis=(0, 1))), axis=-1).ravel()[cells] / slices**2
    centres, surface = np.column_stack(np.unravel_index(cells, grid.shape)), _surface(grid)
    total = sparse.csr_array((destination.lat.size, grid.lat.size))
    for offset in (np.indices((slices, slices)).reshape(2, -1).T + 0.5) / slices - 0.5:
        x, y, z = surface(centres + offset).T
        row = np.searchsorted(lat, np.degrees(np.arctan2(z, np.hypot(x, y)))) - 1
        column = np.searchsorted(lon, (np.degrees(np.arctan2(y, x)) - lon[0]) % 360 + lon[0]) - 1
        hit = (row >= 0) & (row < len(lat) - 1) & (column >= 0) & (column < len(lon) - 1)
        total += sparse.csr_array((area[hit], ((row * (len(lon) - 1) + column)[hit], cells[hit])), total.shape)
    return total
