"""Finding the time, level, y and x axes of a simulation's variable, and putting them in a standard order."""

from collections.abc import Mapping
from typing import NamedTuple

import cftime
import numpy as np
import xarray as xr

from hpcml.data.quantities.names import EASTWARD, NORTHWARD
from hpcml.data.quantities.units import KM_A_DEGREE, conversion
from hpcml.errors import InputError
from hpcml.physics.budget import Levels

SPACE = ("level", "y", "x")

# Names of dimensions and coordinates, their `axis` and `standard_name`, and units that tell an axis.
_MARKS = {
    "time": {"t", "time", "times", "valid_time", "xtime"},
    "level": {
        *("z", "zh", "zf", "nk", "nkp1", "lev", "level", "levels", "height", "altitude", "bottom_top", "p", "plev"),
        *("pressure", "air_pressure", "pressure_level", "isobaricinhpa", "nvertlevels", "nvertlevelsp1", "hpa", "pa"),
    },
    "y": NORTHWARD,
    "x": EASTWARD,
}
AXES = tuple(_MARKS)
_METRES_A_DEGREE = 1000 * KM_A_DEGREE
_FEWEST_CELLS = 4
_UNEVEN = 0.01  # of a step
_MOST_STRETCH = 0.1  # of the spacing along x, between the middle latitude and any other


class Axis(NamedTuple):
    dimension: str
    size: int
    values: np.ndarray | None  # in `units`
    units: str  # "m", "Pa", "degrees" or "s"

    @property
    def order(self) -> np.ndarray:
        """The indices that sort the axis northward, eastward, or from the ground up."""
        if self.values is None:
            return np.arange(self.size)
        return np.argsort(-self.values if self.units == "Pa" else self.values)


class Mesh(NamedTuple):
    levels: Levels
    shape: tuple[int, int]
    spacing: tuple[float, float]  # in m, along y and x

    def __str__(self) -> str:
        (ny, nx), (dy, dx), levels = self.shape, self.spacing, self.levels
        return (
            f"{nx} x {ny} cells of {dx / 1e3:.4g} x {dy / 1e3:.4g} km "
            f"on {len(levels.values)} levels from {levels.label(0)} to {levels.label(-1)}"
        )

    def matches(self, other: "Mesh") -> bool:
        ours, theirs = ((mesh.shape, mesh.levels.is_pressure, len(mesh.levels.values)) for mesh in (self, other))
        lengths = [np.r_[mesh.spacing, mesh.levels.values] for mesh in (self, other)]
        return ours == theirs and np.allclose(lengths[0], lengths[1], rtol=1e-4)


def find(dataset: xr.Dataset, name: str, mapped: Mapping[str, str]) -> dict[str, Axis]:
    """Identify a variable's time, level, y and x axes. `mapped` may name the dimension or coordinate of an axis."""
    found = {}
    for dimension, size in dataset.variables[name].sizes.items():
        # CM1 and WRF keep their coordinates under other names than their dimensions.
        along = {
            str(key): variable
            for key, variable in sorted(dataset.variables.items(), key=lambda item: item[0] != dimension)
            if variable.dims == (dimension,) and variable.dtype.kind in "fiu"
        }
        names = [str(dimension), *along]
        about = [v.attrs.get(key) for v in along.values() for key in ("axis", "standard_name", "units")]
        chosen = (axis for axis in AXES if mapped.get(axis) in names)
        marks = [str(mark).lower().removesuffix("_stag") for mark in (*about, *names)]
        axis = next(chosen, None) or next((axis for mark in marks for axis in AXES if mark in _MARKS[axis]), None)
        if axis and axis not in found:
            axes = [
                v for key, v in along.items() if key in (dimension, mapped.get(axis)) or key.lower() in _MARKS[axis]
            ]
            placed = (values for variable in axes if (values := _values(axis, variable)))
            found[axis] = Axis(str(dimension), size, *next(placed, (None, "")))
        elif size > 1:
            raise InputError(
                f"'{name}' has {size} entries along '{dimension}', which is not known as time, level, y or x. If it is "
                f"one, say so, as in --map x={dimension}. Select one member of an ensemble, and regrid a mesh, first."
            )
    if lacking := [axis for axis in SPACE if axis not in found]:
        raise InputError(f"'{name}' has no {lacking[0]} axis; the budget needs fields in three dimensions.")
    return found


def mesh_of(axes: Mapping[str, Axis], attributes: Mapping[str, float]) -> Mesh:
    level, y, x = (axes[axis] for axis in SPACE)
    if level.values is None:
        raise InputError(
            f"'{level.dimension}' has no coordinate with units of height or pressure. "
            "Interpolate model levels to heights or pressures first."
        )
    if not (np.abs(np.diff(level.values[level.order])) > 0).all():
        raise InputError(f"'{level.dimension}' has a level twice.")
    dy, dx = _spacing(y, attributes.get("DY")), _spacing(x, attributes.get("DX"))
    if x.units == "degrees":
        if y.units != "degrees" or y.values is None:
            raise InputError(f"'{x.dimension}' is in degrees, and '{y.dimension}' is not.")
        middle = np.cos(np.radians(y.values.mean()))
        if (stretch := np.abs(np.cos(np.radians(y.values)) / middle - 1).max()) > _MOST_STRETCH:
            raise InputError(
                f"the grid is uneven: from latitude {y.values.min():g} to {y.values.max():g} the cells' width departs "
                f"by {stretch:.0%} from that in the middle, and {_MOST_STRETCH:.0%} is the limit. "
                "Cut a smaller region, or regrid it to a map projection."
            )
        dx *= middle
    return Mesh(Levels(level.values[level.order], level.units == "Pa"), (y.size, x.size), (dy, dx))


def is_staggered(name: str, axis: Axis, centres: Axis) -> bool:
    """Tell whether a variable lies on the cell faces around the temperature's points. Other offsets are refused."""
    fits = axis.size - centres.size in (0, 1)
    if fits and axis.values is not None and centres.values is not None:
        points, wanted = np.sort(axis.values), np.sort(centres.values)
        if axis.units == "degrees":
            points = points + 360 * np.round((wanted[0] - points[0]) / 360)
        if axis.size > centres.size:
            fits = all((points[:-1] < wanted) & (wanted < points[1:]))
        else:
            fits = np.abs(points - wanted).max() <= _UNEVEN * np.diff(wanted).min(initial=np.ptp(wanted))
    elif axis.size == centres.size:
        fits = axis.dimension == centres.dimension
    if not fits:
        raise InputError(
            f"'{name}' has {axis.size} points along '{axis.dimension}', which are neither the temperature's "
            f"{centres.size} along '{centres.dimension}' nor the faces around them. Put them on one grid first."
        )
    return axis.size > centres.size


def _values(axis: str, variable: xr.Variable) -> tuple[np.ndarray, str] | None:
    values, units = variable.values.astype(float), str(variable.attrs.get("units", ""))
    if not np.isfinite(values).all():
        raise InputError(f"the coordinate along '{variable.dims[0]}' has missing values.")
    if axis == "time" and " since " in units:
        calendar = variable.attrs.get("calendar", "standard")
        try:
            dates = cftime.num2date(values, units, calendar)
            return np.asarray(cftime.date2num(dates, "seconds since 2000-01-01", calendar), float), "s"
        except ValueError:  # as for WRF's "minutes since simulation start"
            units = units.partition(" since ")[0]
    if axis in ("y", "x") and units.lower().startswith("degree"):
        return np.unwrap(values, period=360), "degrees"
    if "formula_terms" not in variable.attrs:  # hybrid levels may be labelled in hPa
        for target in {"time": ["s"], "level": ["m", "Pa"]}.get(axis, ["m"]):
            if found := conversion(units, target):
                return values * found[0], target
    return None


def _spacing(axis: Axis, stated: float | None) -> float:
    if axis.size < _FEWEST_CELLS:
        raise InputError(f"'{axis.dimension}' is too short: a spectrum needs {_FEWEST_CELLS} points along it.")
    if axis.values is None:
        if stated is None:
            raise InputError(f"'{axis.dimension}' has no coordinate with units of length or degrees.")
        return float(stated)
    steps = np.diff(np.sort(axis.values))
    if not np.ptp(steps) < 2 * _UNEVEN * steps.mean():
        raise InputError(
            f"the grid is uneven: the steps along '{axis.dimension}' run from {steps.min():g} to {steps.max():g} "
            f"{axis.units}. Cut out its even part, or regrid it."
        )
    return float(steps.mean()) * (_METRES_A_DEGREE if axis.units == "degrees" else 1)
