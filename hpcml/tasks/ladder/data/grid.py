"""The grid of a rung: its coordinates with both axes increasing, its spacing, and its position on another grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from hpcml.data.files import places, projections
from hpcml.data.grids import regrid
from hpcml.data.quantities.names import LONGITUDES
from hpcml.data.quantities.units import KM_A_DEGREE
from hpcml.errors import InputError
from hpcml.models.steps import Positions, line_through, regular_positions

_KM = {"km": 1.0, "kilometer": 1.0, "kilometre": 1.0, "m": 1e-3, "meter": 1e-3, "metre": 1e-3}
_MOST_UNEVEN, _MOST_OBLONG = 1.5, 3
_MOST_SKEW = 0.5  # of a coarse cell


@dataclass(frozen=True, eq=False)
class RungGrid:
    dimensions: tuple[str, str]
    shape: tuple[int, int]
    coordinates: xr.Dataset  # with the grid mapping, if any, as its one variable

    @classmethod
    def of(cls, dataset: xr.Dataset, array: xr.DataArray) -> tuple["RungGrid", dict[str, np.ndarray]]:
        """Return the grid of one field, and the indices that sort its cells so that both axes increase."""
        y, x = sorted(map(str, array.dims), key=lambda name: projections.direction(array[name]))
        kept = {name: axis.variable for name, axis in array.coords.items() if axis.ndim and axis.dtype.kind in "fiu"}
        mapping = {name: dataset[name].variable for name in [array.attrs.get("grid_mapping")] if name in dataset}
        coordinates = xr.Dataset(mapping, kept).transpose(y, x, missing_dims="ignore").load().drop_encoding()
        for axis in coordinates.coords.values():
            axis.attrs = {key: text for key, text in axis.attrs.items() if key != "bounds" and isinstance(text, str)}
        found = cls((y, x), (array.sizes[y], array.sizes[x]), coordinates)
        order = {name: found._rising(axis) for axis, name in enumerate((y, x))}
        return cls((y, x), found.shape, coordinates.isel(order, missing_dims="ignore")), order

    @cached_property
    def geography(self) -> regrid.Grid | None:
        """The latitudes and longitudes, if the file states them."""
        return _grid(*places.stated(self._field))

    @cached_property
    def axes(self) -> list[np.ndarray] | None:
        """Both axes in km, if the file gives them as lengths or angles."""
        found = []
        for name in self.dimensions:
            units = self.coordinates[name].attrs.get("units", "").lower() if name in self.coordinates else ""
            if units.startswith("degree"):
                found.append(np.unwrap(self.coordinates[name].values.astype(float), period=360) * KM_A_DEGREE)
            elif factor := _KM.get(units.removesuffix("s")):
                found.append(self.coordinates[name].values.astype(float) * factor)
        return found if len(found) == 2 else None

    @property
    def km(self) -> float | None:
        """The spacing in km. It is measured between rows, since a degree of longitude shrinks towards the poles."""
        if self.axes:
            return float(np.median(np.diff(self.axes[0])))
        return float(self.geography.steps[0] * KM_A_DEGREE) if self.geography else None

    @property
    def outline(self) -> list[float]:
        """The shape, and the positions of the first and last cell in km. Grids of one domain have the same outline."""
        grid = self.geography
        axes = [grid.lat * KM_A_DEGREE, grid.lon % 360 * KM_A_DEGREE] if grid else self.axes or []
        return [*self.shape, *(float(axis.flat[end]) for axis in axes for end in (0, -1))]

    def problem(self) -> str | None:
        """Say why the grid does not suit the models, which assume cells of equal size; None if it does."""
        if not all(np.isfinite(axis.values).all() for axis in self.coordinates.coords.values()):
            return "some of its coordinates are missing."
        gaps = [np.diff(axis) for axis in self.axes or ()]
        if any(not 0 < gap.max() < _MOST_UNEVEN * gap.min() for gap in gaps):
            return "its rows or columns are unevenly spaced. Remap it to a regular grid."
        sides = self.geography.steps if self.geography else [np.median(gap) for gap in gaps]
        if len(sides) and max(sides) > _MOST_OBLONG * min(sides):
            return f"its cells are over {_MOST_OBLONG} times as long as they are wide. Remap it to square ones."
        return None

    def at(self, positions: Positions) -> "RungGrid":
        """Return the grid whose cells lie at these fractional rows and columns of this one."""
        moved = {}
        for key, axis in self.coordinates.coords.items():
            values = axis.values.astype(float)
            for number, name in enumerate(axis.dims):
                if str(key).lower() in LONGITUDES or "east" in axis.attrs.get("units", ""):
                    values = np.unwrap(values, period=360, axis=number)
                line = line_through(np.arange(values.shape[number]), values, number)
                values = line(positions[self.dimensions.index(str(name))])
            moved[key] = xr.Variable(axis.dims, values, axis.attrs)
        mapping = {name: array.variable for name, array in self.coordinates.items()}
        return RungGrid(self.dimensions, (len(positions[0]), len(positions[1])), xr.Dataset(mapping, moved))

    def positions_of(self, fine: "RungGrid", ratio: float) -> Positions:
        """Locate the `fine` cells on this grid. Refuse them if they are not parallel, or over a cell beyond it."""
        coarse_grid, fine_grid = self.geography, fine.geography
        if not (coarse_grid and fine_grid) and self._system != fine._system:  # their axes cannot be compared
            coarse_grid, fine_grid = (_grid(*places.geographic(grid.coordinates, grid._field)) for grid in (self, fine))
        if coarse_grid and fine_grid:
            cells = regrid.positions(coarse_grid, fine_grid)
            rows, columns = cells[..., 0].mean(axis=1), cells[..., 1].mean(axis=0)
            if max(np.ptp(cells[..., 0], axis=1).max(), np.ptp(cells[..., 1], axis=0).max()) > _MOST_SKEW:
                raise InputError("the grids are not parallel. Remap one to the other's projection.")
        elif self.axes and fine.axes:
            rows, columns = (
                line_through(axis, np.arange(len(axis)))(other)
                for axis, other in zip(self.axes, fine.axes, strict=True)
            )
        elif np.abs(np.divide(fine.shape, ratio) - self.shape).max() < 1:
            rows, columns = regular_positions(self.shape, ratio, fine.shape)
        else:
            raise InputError("they differ in size, and have no coordinates that place one on the other.")
        if any(at[0] < -1.5 or at[-1] > size + 0.5 for at, size in zip((rows, columns), self.shape, strict=True)):
            raise InputError("the finer one reaches beyond the coarser. Cut it, as with 'cdo sellonlatbox'.")
        return rows.round(4), columns.round(4)

    @property
    def _field(self) -> xr.DataArray:
        return xr.DataArray(np.broadcast_to(0, self.shape), self.coordinates.coords, self.dimensions)

    @property
    def _system(self) -> object:
        return projections.system_of(self.coordinates, self._field)

    def _rising(self, axis: int) -> np.ndarray:
        name, indices = self.dimensions[axis], np.arange(self.shape[axis])
        if name in self.coordinates:
            values = self.coordinates[name].values.astype(float)
        elif grid := self.geography:
            values = grid.lon[len(grid.lon) // 2] if axis else grid.lat[:, grid.lat.shape[1] // 2]
        else:
            return indices
        if axis and np.abs(np.diff(values)).max() > 180 > np.median(np.abs(np.diff(values))):
            values = (values - values[0] + 180) % 360  # a box across the end of the longitudes
        return np.argsort(values) if name in self.coordinates else indices[:: 1 if values[0] < values[-1] else -1]


def _grid(lat: xr.DataArray | None, lon: xr.DataArray | None) -> regrid.Grid | None:
    if lat is None or lon is None:
        return None
    if lat.ndim == lon.ndim == 1:
        return regrid.Grid.from_axes(lat.values, np.unwrap(lon.values, period=360))
    return regrid.Grid(lat.values.astype(float), lon.values.astype(float))
