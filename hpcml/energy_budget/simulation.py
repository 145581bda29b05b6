"""A simulation's wind, temperature and heating, read one time at a time from files under any model's names."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from hpcml.data.files.netcdf import check_whole, open_file, without_fills
from hpcml.data.quantities.units import conversion
from hpcml.energy_budget import axes
from hpcml.errors import InputError, naming, unknown
from hpcml.physics.budget import REFERENCE_PRESSURE, Levels, State
from hpcml.physics.convection import GRAVITY, KAPPA

# Names and standard names in lower case, the best first.
_NAMES = {
    "u": ("uinterp", "ureconstructzonal", "x_wind", "grid_eastward_wind", "eastward_wind", "u", "ua", "uwnd"),
    "v": ("vinterp", "ureconstructmeridional", "y_wind", "grid_northward_wind", "northward_wind", "v", "va", "vwnd"),
    "w": ("winterp", "upward_air_velocity", "lagrangian_tendency_of_air_pressure", "w", "wa", "omega", "wap"),
    "theta": ("air_potential_temperature", "theta", "th", "pt", "potential_temperature"),
    "temperature": ("air_temperature", "t", "ta", "tk", "temp", "temperature", "air"),
    "theta_heating": ("theta_heating", "ptb_mp", "h_diabatic", "dtheta_dt_mp", "rt_diabatic_tend"),
    "temperature_heating": (
        "tendency_of_air_temperature_due_to_diabatic_processes",
        "tendency_of_air_temperature_due_to_model_physics",
        *("temperature_heating", "tntmp", "mttpm", "avg_ttpm"),
    ),
    "pressure": ("air_pressure", "prs", "pressure", "pres"),
}
# What is needed, and the forms in which a file may give it, each with its possible units.
_NEEDS: dict[str, dict[str, tuple[str, ...]]] = {
    "temperature": {"theta": ("K",), "temperature": ("K",)},
    "wind along x": {"u": ("m s-1",)},
    "wind along y": {"v": ("m s-1",)},
    "vertical motion": {"w": ("m s-1", "Pa s-1")},
    "heating": {"theta_heating": ("K s-1",), "temperature_heating": ("K s-1",)},
    "pressure": {"pressure": ("Pa",)},
}
_WRF_BASE_THETA = 300
_COLDEST = 100  # K


class _About(NamedTuple):
    dimensions: int
    attributes: dict


class _Variable(NamedTuple):
    """One variable in one file."""

    path: Path
    name: str
    axes: dict[str, axes.Axis]
    units: str
    factor: float
    offset: float


class Simulation:
    """One run's files. `mapped` gives their names for the keys of `_NAMES` and for axes; "a+b" is a sum.

    `bottom` and `top` are a height or pressure with its units, and the first `skip` times are left out.
    """

    def __init__(
        self, paths: list[Path], mapped: Mapping[str, str], bottom: str | None, top: str | None, skip: int
    ) -> None:
        for key in mapped:
            if key not in (*_NAMES, *axes.AXES):
                raise InputError(f"--map: {unknown('quantity', key, [*_NAMES, *axes.AXES])}")
        self.where = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        present: dict[str, _About] = {}
        for path in paths:
            with open_file(path) as dataset:
                check_whole(path, dataset)
                present |= {str(name): _About(v.ndim, v.attrs) for name, v in dataset.data_vars.items() if v.ndim > 1}
        with naming(self.where):
            self.names = _choose(present, mapped)
        self._steps: dict[str, dict[float, tuple[_Variable, int]]] = {
            name: {} for names in self.names.values() for name in names
        }
        meshes = {}
        for path in paths:
            with open_file(path) as dataset, naming(path):
                for form, names in self.names.items():
                    for name in filter(dataset.__contains__, names):
                        self._add(variable := _locate(path, dataset, form, name, mapped))
                        if form in _NEEDS["temperature"]:
                            meshes[path], self._centres = axes.mesh_of(variable.axes, dataset.attrs), variable.axes
        first, mesh = next(iter(meshes.items()))
        for path, other in meshes.items():
            if not other.matches(mesh):
                raise InputError(f"the files of one run must share a grid: {first} has {mesh}, and {path} {other}.")
        self._faces: dict[tuple[Path, str], list[bool]] = {}
        for steps in self._steps.values():
            for stored in {variable.path: variable for variable, _ in steps.values()}.values():
                with naming(stored.path):
                    faces = [axes.is_staggered(stored.name, stored.axes[a], self._centres[a]) for a in axes.SPACE]
                self._faces[stored.path, stored.name] = faces
        self.staggered = sorted({name for (_, name), faces in self._faces.items() if any(faces)})
        with naming(self.where):
            self.times = self._shared_times(skip)
            self._layer = _layer(mesh.levels, bottom, top)
        self.mesh = mesh._replace(levels=mesh.levels._replace(values=mesh.levels.values[self._layer]))

    def read(self, time: float) -> State:
        steps = {name: by_time[time] for name, by_time in self._steps.items()}
        values: dict[str, np.ndarray] = {}
        for path in {variable.path for variable, _ in steps.values()}:
            with open_file(path) as dataset:
                values |= {name: self._read(dataset, *step) for name, step in steps.items() if step[0].path == path}
        fields = {
            form: functools.reduce(np.add, [values[name] for name in names]) for form, names in self.names.items()
        }
        return self._as_state(fields, steps[self.names["w"][0]][0].units == "Pa s-1")

    def _add(self, variable: _Variable) -> None:
        steps, axis = self._steps[variable.name], variable.axes.get("time")
        # Times without a coordinate are numbered in the order of the files.
        times = len(steps) + np.arange(axis.size if axis else 1) if not axis or axis.values is None else axis.values
        for index, time in enumerate(np.round(times, 3).tolist()):
            if time in steps:
                raise InputError(
                    f"step {index + 1} of '{variable.name}' has the same time as one in {steps[time][0].path}. "
                    "Give each time once, and another run with --against, in quotes if it is a pattern."
                )
            steps[time] = variable, index

    def _shared_times(self, skip: int) -> list[float]:
        times = sorted(set().union(*self._steps.values()))
        if not 0 <= skip < len(times):
            raise InputError(f"there are {len(times)} times, so --skip {skip} leaves none to analyse.")
        for name, steps in self._steps.items():
            if lacking := [number for number, time in enumerate(times, 1) if number > skip and time not in steps]:
                raise InputError(f"'{name}' lacks {len(lacking)} of the {len(times)} times, first number {lacking[0]}.")
        return times[skip:]

    def _read(self, dataset: xr.Dataset, variable: _Variable, index: int) -> np.ndarray:
        """Read one time of a variable, destaggered to the temperature's points, with the axes level, y and x."""
        level, y, x = space = [variable.axes[axis] for axis in axes.SPACE]
        faces = self._faces[variable.path, variable.name]
        wanted = level.order[self._layer.start : self._layer.stop + faces[0]]
        stored = dataset.variables[variable.name]
        at: dict = {d: 0 for d in stored.dims if d not in [axis.dimension for axis in space]}
        at |= {axis.dimension: index for name, axis in variable.axes.items() if name == "time"}
        box = stored.isel(at | {level.dimension: slice(wanted.min(), wanted.max() + 1)}).load()
        values = box.transpose(*(axis.dimension for axis in space)).values[wanted - wanted.min()]
        values = values.take(y.order, 1).take(x.order, 2).astype(float, copy=False)
        gaps = np.isnan(without_fills(values))
        if gaps.any():
            ends = np.unique(np.flatnonzero(gaps.any(axis=(1, 2)))[[0, -1]].clip(max=len(self.mesh.levels.values) - 1))
            raise InputError(
                f"{variable.path}: step {index + 1} of '{variable.name}' lacks {gaps.sum()} values, at "
                f"{' to '.join(map(self.mesh.levels.label, ends))}, and a spectrum needs whole levels. "
                "Leave out those that meet the ground with --bottom."
            )
        for axis in np.flatnonzero(faces):
            values, upper = np.moveaxis(values, axis, 0), np.array(0.5)
            if axis == 0 and level.values is not None:
                heights = level.values[wanted]
                upper = ((self.mesh.levels.values - heights[:-1]) / np.diff(heights))[:, None, None]
            values = np.moveaxis(values[:-1] + upper * np.diff(values, axis=0), 0, axis)
        return values * variable.factor + variable.offset

    def _as_state(self, fields: dict, is_omega: bool) -> State:
        levels, form = self.mesh.levels, "theta" if "theta" in fields else "temperature"
        if (coldest := fields[form].min()) < _COLDEST:
            raise InputError(
                f"{self.where}: '{'+'.join(self.names[form])}' falls to {coldest:.4g} K, so its units are wrong or it "
                "is a perturbation. Add its base state, as in --map theta=th0+thpert."
            )
        if "pressure" in fields and not levels.is_pressure:
            exner = (fields["pressure"] / REFERENCE_PRESSURE) ** KAPPA
        else:
            exner = levels.exner(fields[form].mean(axis=(1, 2)), form == "theta")[:, None, None]
        theta = fields["theta"] if form == "theta" else fields["temperature"] / exner
        heating = fields["theta_heating"] if "theta_heating" in fields else fields["temperature_heating"] / exner
        w = fields["w"]
        if is_omega != levels.is_pressure:
            profile = theta.mean(axis=(1, 2))
            pascals_a_metre = (-GRAVITY * levels.density(profile))[:, None, None]
            w = w / pascals_a_metre if is_omega else w * pascals_a_metre
        return State(fields["u"], fields["v"], w, theta, heating)


def _choose(present: Mapping[str, _About], mapped: Mapping[str, str]) -> dict[str, list[str]]:
    """Choose a form for each of `_NEEDS`, and return the file's variables whose sum gives that form."""
    # Fields at the surface share their standard names with those aloft.
    most = min(len(axes.AXES), max((about.dimensions for about in present.values()), default=0))
    aloft = {name: about.attributes for name, about in present.items() if about.dimensions >= most}
    chosen = {}
    for need, forms in _NEEDS.items():
        if asked := [form for form in forms if form in mapped]:
            if len(asked) > 1:
                raise InputError(f"map only one of {' and '.join(asked)}.")
            text = mapped[asked[0]]
            chosen[asked[0]] = [text] if text in present else [name.strip() for name in text.split("+")]
            for name in chosen[asked[0]]:
                if name not in present:
                    raise InputError(f"--map: {unknown('variable', name, present)}")
        elif need == "pressure" and not {"temperature", "temperature_heating"} & set(chosen):
            continue
        elif found := _recognised(need, aloft):
            chosen[found[0]] = [found[1]]
        elif need != "pressure":
            raise InputError(
                f"found no {need} among {', '.join(present) or 'its variables'}. Name it with "
                f"{' or '.join(f'--map {form}=NAME' for form in forms)}."
            )
    return chosen


def _recognised(need: str, present: Mapping[str, dict]) -> tuple[str, str] | None:
    for form in _NEEDS[need]:
        for known in _NAMES[form]:
            names = [name for name, about in present.items() if known in (name.lower(), about.get("standard_name"))]
            if len(names) > 1:
                raise InputError(f"the {need} may be {' or '.join(names)}. Choose with --map {form}=NAME.")
            if names:
                is_theta = form == "temperature" and "potential" in _description(present[names[0]])
                return "theta" if is_theta else form, names[0]
    return None


def _description(attributes: Mapping[str, str]) -> str:
    return " ".join(str(attributes.get(key, "")) for key in ("standard_name", "long_name", "description")).lower()


def _locate(path: Path, dataset: xr.Dataset, form: str, name: str, mapped: Mapping[str, str]) -> _Variable:
    attributes = dataset.variables[name].attrs
    units = str(attributes.get("units", ""))
    targets = next(forms[form] for forms in _NEEDS.values() if form in forms)
    for target in targets:
        if found := conversion(units, target):
            is_wrf = name == "T" and "theta-t0" in _description(attributes)
            offset = found[1] + _WRF_BASE_THETA * is_wrf
            return _Variable(path, name, axes.find(dataset, name, mapped), target, found[0], offset)
    raise InputError(f"'{name}' stands for {form}, but its units '{units}' do not convert to {' or '.join(targets)}.")


def _layer(levels: Levels, bottom: str | None, top: str | None) -> slice:
    units, example, upward = ("Pa", "400hPa", -1) if levels.is_pressure else ("m", "7km", 1)
    inside = np.ones(len(levels.values), bool)
    for option, text, sign in (("--bottom", bottom, upward), ("--top", top, -upward)):
        if text is not None:
            parts = re.fullmatch(r"\s*(\d*\.?\d+)\s*([A-Za-z]+)\s*", str(text))
            if not parts or not (found := conversion(parts[2], units)):
                raise InputError(f"{option} {text} must be like the levels, and have units, as in {example}.")
            limit = float(parts[1]) * found[0]
            inside &= sign * (levels.values - limit) >= -1e-5 * limit
    if inside.sum() < 2:
        raise InputError(
            f"the budget needs two levels, and has {inside.sum()} from {levels.label(0)} to {levels.label(-1)}."
        )
    return slice(inside.argmax(), inside.argmax() + inside.sum())
