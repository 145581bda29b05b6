"""Bringing a variable from its own grid to the predictors' axes of latitude and longitude."""

import numpy as np
from scipy import sparse

from hpcml.chunks import spans
from hpcml.data.files import places
from hpcml.data.grids import latlon, regrid
from hpcml.data.grids.regrid import Grid
from hpcml.data.series.daily import BYTES_A_READ, DailyVariable
from hpcml.errors import InputError
from hpcml.experiment.sections import Region

_MARGIN = 8  # degrees; more than a cell of any climate model
_WIDEST_GAP = 2.5  # against the usual one between rows or columns
_LEAST_KNOWN = 0.5  # of the weights behind a value
_LEAST_WEIGHT = 1e-4  # less comes from rounded positions
_WITHOUT_AN_EDGE = (np.s_[1:, :], np.s_[:-1, :], np.s_[:, 1:], np.s_[:, :-1])


class Regridded:
    """Bilinear, and by area means for rain. `notes` gets what a user should know of it."""

    def __init__(self, variable: DailyVariable, grid: Grid, notes: list[str]) -> None:
        self.variable, self.grid, self._weights = variable, grid, _weights(variable, grid, notes)
        variable.steps.used = self._weights.sum(axis=0).reshape(variable.shape) > _LEAST_WEIGHT

    def read(self, wanted: np.ndarray) -> np.ndarray:
        """Like the variable's own."""
        periods = self.variable.periods
        result = np.empty((len(wanted), periods, self.grid.lat.size))
        for span in spans(len(wanted), BYTES_A_READ // (8 * periods * int(np.prod(self.variable.shape)))):
            values = self.variable.read(wanted[span])
            result[span] = regrid.apply(self._weights, values.reshape(len(values), periods, -1), _LEAST_KNOWN)
        return result.reshape(len(wanted), *[periods] * (periods > 1), *self.grid.shape)


def around(grid: Grid, margin: float = _MARGIN) -> Region | None:
    """What to read of files that are to be moved to `grid`."""
    margin, lat, lon = margin + grid.spacing, grid.lat, grid.lon
    if np.ptp(lon) + 2 * margin >= 360:
        return None
    west = (lon.min() - margin + 180) % 360 - 180
    south, north = np.clip([lat.min() - margin, lat.max() + margin], -90, 90)
    return Region(lat=(south, north), lon=(west, (lon.max() + margin + 180) % 360 - 180))


def axes_for(curved: Grid, region: Region | None, where: str) -> Grid:
    """Axes with cells as large as those of a rotated or projected grid: in the region, or in a box within the grid."""
    if min(curved.shape) < 2:
        raise InputError(f"{where} has a single row or column of a projected grid.")
    if region:
        (south, *_, north), (west, *_, east) = latlon.samples(region)
    else:
        middle = curved.lon[curved.shape[0] // 2, curved.shape[1] // 2]
        lon = (curved.lon - middle + 180) % 360 - 180 + middle
        south, north, west, east = curved.lat.min(), curved.lat.max(), lon.min(), lon.max()
    step = float(curved.steps.mean())
    turn = 360 * ((west + 180) // 360)
    lat = _multiples(step, south, north)
    lon = _multiples(step / max(0.1, np.cos(np.radians((south + north) / 2))), west - turn, east - turn)
    if len(lat) and len(lon) and len(lat) * len(lon) <= 100 * curved.lat.size:
        outside = regrid.cells_beyond(regrid.positions(curved, Grid.from_axes(lat, lon)), curved.shape)
        outside = outside > (1 if region else 0.5)
        while not region and outside.any():
            edges = [outside[0], outside[-1], outside[:, 0], outside[:, -1]]
            worst = int(np.argmax([edge.mean() for edge in edges]))
            rows, columns = _WITHOUT_AN_EDGE[worst]
            lat, lon, outside = lat[rows], lon[columns], outside[rows, columns]
        if outside.size and not outside.any():
            return Grid.from_axes(lat, lon)
    box = f"predictors.region ({region})" if region else "a box of latitudes and longitudes; set predictors.region"
    raise InputError(f"{where} does not cover {box}. {places.extent(curved.lat, curved.lon)}")


def _multiples(step: float, low: float, high: float) -> np.ndarray:
    step = float(f"{step:.2g}") or 1.0
    return (np.arange(np.ceil(low / step - 1e-6), np.floor(high / step + 1e-6) + 1) * step).round(6)


def _weights(variable: DailyVariable, grid: Grid, notes: list[str]) -> sparse.csr_array:
    source, where = variable.grid, f"{variable.layouts[0].path}: '{variable.layouts[0].name}'"
    if source is None or len(source.shape) != 2 or min(source.shape) < min(2, *grid.shape):
        raise InputError(f"{where} is on no grid with latitudes and longitudes.")
    at = regrid.positions(source, grid)
    for number, axis in enumerate(source.axes or ()):
        between = at[..., number][np.abs(at[..., number] - at[..., number].round()) > 0.01]
        gaps = np.diff(axis)[between[(between > 0) & (between < len(axis) - 1)].astype(int)]
        if len(gaps) and gaps.max() > _WIDEST_GAP * np.median(np.diff(axis)):
            raise InputError(f"{where} has a hole of {gaps.max():g} degrees where the predictors lie.")
    at[..., 1] *= not source.is_global
    beyond = np.maximum(-at, at - np.subtract(source.shape, 1)).clip(0)
    # In cells of the coarser grid.
    beyond = (beyond * np.minimum(1, source.steps / grid.steps)).max(axis=-1)
    if (beyond > 1.01).any():
        raise InputError(
            f"{where} does not cover the predictors, which span latitudes {grid.lat.min():g} to "
            f"{grid.lat.max():g} and longitudes {grid.lon.min():g} to {grid.lon.max():g}: "
            f"{(beyond > 1.01).sum()} points lie more than a cell outside. "
            f"Near them: {places.extent(source.lat, source.lon)}"
        )
    edge = (
        f"{(beyond > 0.01).sum()} of the {beyond.size} predictor points lie up to a cell beyond the files' grid, "
        "and take the nearest value."
    )
    if (beyond > 0.01).any() and edge not in notes:
        notes.append(edge)
    weights = regrid.bilinear(source, grid)
    if not variable.is_rain or (np.abs(at - at.round()).max() < 0.01 and np.allclose(source.steps, grid.steps, 0.1)):
        return weights
    areas = regrid.conservative(source, grid)
    covered = areas.sum(axis=1)
    return sparse.csr_array(
        sparse.diags_array(1 / covered.clip(1e-9)) @ areas + sparse.diags_array(1.0 * (covered < 1e-9)) @ weights
    )
