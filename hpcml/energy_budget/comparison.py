"""The spectral energy budget of one simulation or of several, from their files to NetCDF and a figure."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from PIL import Image

import hpcml
from hpcml.data.files.netcdf import find_files
from hpcml.energy_budget.simulation import Simulation
from hpcml.errors import InputError, naming, unknown
from hpcml.physics import budget as physics
from hpcml.physics.bands import SMALL_SCALES, Bands, is_periodic, roughness
from hpcml.store import atomic
from hpcml.workers.progress import Progress, showing

Files = str | Path | Sequence[str | Path]

_TITLE = "Spectral energy budget"
_PERIODIC = {"xy": (True, True), "x": (False, True), "y": (True, False), "none": (False, False)}
_TERMS = {
    "K": ("kinetic energy of the horizontal wind", "J kg-1"),
    "A": ("available potential energy", "J kg-1"),
    "G": ("generation of available potential energy by heating", "W kg-1"),
    "C": ("conversion of available potential energy to kinetic energy", "W kg-1"),
}
_MOST_EDGES = 100


def budget(
    files: Files,
    against: Files | Sequence[Files] = (),
    *,
    out: str | Path | None = None,
    variables: Mapping[str, str] | None = None,
    bottom: str | None = None,
    top: str | None = None,
    skip: int = 0,
    edges: Sequence[float] | None = None,
    periodic: str = "auto",
) -> xr.Dataset:
    """G, C, the energies and the transfer T_K by band of wavelength, as means over time and mass.

    `files` hold one run. `against` is a control run, or a list of runs that starts with the control and leads up to
    `files` in steps. `variables` maps quantities to their names in the files. `bottom` and `top` are like "7km" or
    "400hPa", `skip` counts times of spin-up, and `edges` are wavelengths in km. `periodic` is "auto", "xy", "x", "y"
    or "none". With `out`, the result is written there, with a figure beside it.
    """
    if periodic not in ("auto", *_PERIODIC):
        raise InputError(f"--periodic: {unknown('choice', periodic, ['auto', *_PERIODIC])}")
    if edges is not None and not (0 < len(edges) <= _MOST_EDGES and all(0 < edge < np.inf for edge in edges)):
        raise InputError(f"--edge takes 1 to {_MOST_EDGES} wavelengths in km, all above zero.")
    patterns = [[os.path.expanduser(file) for file in _listed(run)] for run in (*_listed(against), files)]
    if not all(patterns):
        raise InputError("give at least one file for each run.")
    path = None if out is None else Path(os.path.expanduser(out))
    if path:
        _check_replaceable(path)
    runs = [Simulation(find_files(globs), variables or {}, bottom, top, skip) for globs in patterns]
    mesh = runs[0].mesh
    for run in runs:
        if not run.mesh.matches(mesh):
            raise InputError(f"the runs must share a grid: {runs[0].where} has {mesh}, and {run.where} {run.mesh}.")
    wraps = _PERIODIC.get(periodic) or tuple(np.all([_periodic_axes(run) for run in runs], axis=0))
    bands = Bands(mesh.shape, mesh.spacing, wraps, None if edges is None else [1e3 * edge for edge in edges])
    names = _run_names([globs[0] for globs in patterns])
    with showing(True) as progress:
        means = [_time_mean(run, name, bands, progress) for run, name in zip(runs, names, strict=True)]
    result = _as_dataset(physics.Budget(*map(np.stack, zip(*means, strict=True))), bands, names)
    result["times"] = "run", np.array([len(run.times) for run in runs], "i4"), {"long_name": "number of times"}
    result.attrs = {
        "title": _TITLE,
        "Conventions": "CF-1.8",
        "source": f"hpcml {hpcml.__version__}",
        "grid": str(mesh),
        "periodic": next(name for name, flags in _PERIODIC.items() if flags == wraps),
        "comment": "\n".join(_notes(runs, bands)),
    }
    if path:
        _write(result, path)
    return result


def summary(result: xr.Dataset) -> str:
    """Return the table that `hpcml budget` prints."""
    waves = result[["G", "C"]].isel(band=slice(1, None))
    table = waves.sum("band").to_pandas()
    small = waves.longest <= SMALL_SCALES / 1e3
    if small.any() and (waves.shortest == SMALL_SCALES / 1e3).any():
        for term in ("G", "C"):
            table[f"{term} < {SMALL_SCALES / 1e3:g} km"] = waves[term].where(small).sum("band").values
    if result.periodic != "xy":
        for term in ("G", "C"):
            table[f"{term} residual"] = result[f"{term}_residual"].values
    table *= 1e3
    table["C/G"] = table.C / table.G.where(table.G != 0)
    if len(table) > 1:
        table.loc["last minus first"] = table.iloc[-1] - table.iloc[0]
    lines = [f"{result.grid}.", result.comment, "", "In 0.001 W/kg:"]
    lines.append(table.rename_axis(None).to_string(float_format="%.3g", na_rep=""))
    if "T_K_steady" in result:
        lines.append(f"\nPairs of bands whose exchange changes steadily: {int((result.T_K_steady > 0).sum())}")
    return "\n".join(lines)


def _listed(given: Files | Sequence[Files]) -> Sequence:
    return [given] if isinstance(given, str | Path) else given


def _run_names(patterns: list[str]) -> list[str]:
    """Name the runs by their paths, without the folder that they share."""
    paths = [Path(pattern).absolute() for pattern in patterns]
    if len(set(paths)) < len(paths):
        raise InputError(f"{max(paths, key=paths.count)} is given as two runs.")
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]


def _periodic_axes(run: Simulation) -> np.ndarray:
    """Tell whether y and x are periodic, from the middle and last times, since an idealised run starts uniform."""
    times = {run.times[len(run.times) // 2], run.times[-1]}
    sums = np.sum([[roughness(field) for field in run.read(time)] for time in sorted(times)], axis=0)
    return np.logical_and.reduce(is_periodic(sums))


def _time_mean(run: Simulation, name: str, bands: Bands, progress: Progress) -> physics.Budget:
    sums = physics.Budget(*np.zeros(3))
    for number, time in enumerate(run.times, 1):
        state = run.read(time)
        with naming(f"{run.where}, time {number} of {len(run.times)}"):
            sums = physics.Budget(*map(np.add, sums, physics.budget(state, run.mesh.levels, bands)))
        del state  # or two times would be in memory during the next read
        progress.advance(name, number, len(run.times))
    return physics.Budget(*(total / len(run.times) for total in sums))


def _as_dataset(means: physics.Budget, bands: Bands, names: list[str]) -> xr.Dataset:
    numbers, edges = np.arange(bands.count, dtype="i4"), bands.edges / 1e3
    about = {"long_name": "band of wavelength; 0 is the horizontal mean"}
    result = xr.Dataset(
        coords={"run": names} | {name: (name, numbers, about) for name in ("band", "receiver", "giver")}
    )
    for name, values in (("longest", np.r_[np.inf, edges[:-1]]), ("shortest", np.r_[np.inf, edges[1:]])):
        result.coords[name] = "band", values, {"long_name": f"{name} wavelength of the band", "units": "km"}
    for number, (term, (meaning, units)) in enumerate(_TERMS.items()):
        result[term] = ("run", "band"), means.bands[:, number], {"long_name": meaning, "units": units}
        about = {"long_name": f"{term} of the untapered fields minus the sum over the bands", "units": units}
        result[f"{term}_residual"] = "run", means.totals[:, number] - means.bands[:, number].sum(axis=1), about
    about = {"long_name": "transfer of kinetic energy to the receiver from the giver", "units": "W kg-1"}
    result["T_K"] = ("run", "receiver", "giver"), means.transfer, about
    for term in (*_TERMS, "T_K") if len(names) > 1 else ():
        variable = result[term].variable
        about = variable.attrs | {"long_name": f"{term} minus that of the first run"}
        result[f"{term}_difference"] = variable.dims, variable.values - variable.values[0], about
        if len(names) > 2:
            about = {"long_name": f"1 where {term} rises from each run to the next, -1 where it falls, otherwise 0"}
            result[f"{term}_steady"] = variable.dims[1:], physics.steady_changes(variable.values), about
    return result


def _notes(runs: list[Simulation], bands: Bands) -> list[str]:
    notes = []
    for run in runs:
        notes.append("Read " + ", ".join(f"{form}={'+'.join(names)}" for form, names in run.names.items()) + ".")
        if run.staggered:
            notes.append(f"Averaged from the cells' faces to their centres: {', '.join(run.staggered)}.")
        if len(steps := np.diff(run.times)) and np.ptp(steps) > 0.01 * steps.mean():
            notes.append(f"The times of {run.where} are unevenly spaced, and each counts alike.")
    if len({len(run.times) for run in runs}) > 1:
        notes.append(f"The runs have different numbers of times: {', '.join(str(len(run.times)) for run in runs)}.")
    tapered = " and ".join(axis for axis, wraps in zip("xy", bands.periodic[::-1], strict=True) if not wraps)
    notes.append(f"Detrended and tapered along {tapered}." if tapered else "Periodic along x and y.")
    return list(dict.fromkeys(notes))


def _check_replaceable(path: Path) -> None:
    if path.suffix.lower() not in (".nc", ".nc4"):
        raise InputError(f"--out {path} must end in .nc.")
    for target in filter(Path.exists, (path, path.with_suffix(".png"))):
        try:
            with netCDF4.Dataset(target) if target == path else Image.open(target) as file:
                attributes = vars(file) if target == path else file.info
                about = {str(key).lower(): str(text) for key, text in attributes.items()}
        except OSError:
            about = {}
        if about.get("title") != _TITLE or not about.get("source", "").startswith("hpcml"):
            raise InputError(f"{target} exists, and is no earlier budget. Choose another file with --out.")
    folder = next(filter(Path.exists, path.absolute().parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write {path}: {folder} is no folder that you may write to.")


def _write(result: xr.Dataset, path: Path) -> None:
    from hpcml.plots.budget import Panel, budget_figure

    def panel(title: str, run: int, suffix: str = "") -> Panel:
        return Panel(title, *(result[term + suffix].values[run] for term in ("T_K", "G", "C")))

    names, difference = result.run.values, None
    if len(names) > 1:
        difference = panel(f"{names[-1]} minus {names[0]}", -1, "_difference")
    if difference and "T_K_steady" in result:
        title = f"{difference.title}\ndots: changes steadily over the {len(names)} runs"
        difference = difference._replace(title=title, dotted=result.T_K_steady.values)
    edges = np.r_[result.longest[1:], result.shortest[-1]]
    shown = [panel(names[run], run) for run in sorted({0, len(names) - 1})]
    figure = budget_figure(shown, difference, edges, SMALL_SCALES / 1e3)
    with atomic.writing(path) as numbers, atomic.writing(path.with_suffix(".png")) as picture:
        result.to_netcdf(numbers, engine="netcdf4", encoding={name: {"_FillValue": None} for name in result.variables})
        figure.savefig(picture, format="png", dpi=130, metadata={"Title": _TITLE, "Source": result.source})
