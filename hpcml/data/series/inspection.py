"""What hpcml sees in data files, found with the reader that preprocessing uses."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hpcml.data import days, limits
from hpcml.data.days import DAY, HOUR
from hpcml.data.files import formats, netcdf, places
from hpcml.data.files.netcdf import Layout, Times
from hpcml.data.files.places import Places
from hpcml.data.quantities import units
from hpcml.data.series import running, stations
from hpcml.data.series.daily import DailyVariable
from hpcml.data.series.steps import step_of
from hpcml.errors import InputError
from hpcml.experiment.sections import GriddedInput

_STEPS_SAMPLED = 8
_MOST_LISTED = 6
_STATIONS = "stations"  # those of all files are described together


@dataclass
class Seen:
    """A variable, or one of its levels, in all the files that have it in the same places."""

    name: str
    units: str
    title: str
    where: str
    times: list[Times] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)
    network: stations.StationNetwork | None = None
    refusal: str | None = None


@dataclass
class Inspection:
    """Printed, it is what `hpcml inspect` shows."""

    formats: dict[Path, str]
    variables: list[Seen]

    def __str__(self) -> str:
        paths, kinds = list(self.formats), ", ".join(dict.fromkeys(self.formats.values()))
        lines = [f"{paths[0]}{f' and {len(paths) - 1} more' * (len(paths) > 1)} ({kinds})"]
        groups: dict[tuple[str, ...], list[Seen]] = {}
        for seen in self.variables:
            groups.setdefault((f"places: {seen.where}", *_time_lines(seen.times)), []).append(seen)
        for heading, group in groups.items():
            lines += ["", *heading, *_table(group)]
        return "\n".join(lines if groups else [*lines, "no variables"])


def survey(paths: list[Path]) -> Inspection:
    found: dict[tuple[str, str], Seen] = {}
    for path in paths:
        with formats.open_parts(path) as parts:
            for part, dataset in enumerate(parts):
                netcdf.check_whole(path, dataset)
                _add(found, netcdf.Locator(path, dataset, None, part))
    for seen in found.values():
        if seen.where == _STATIONS:
            seen.network = stations.unite({seen.name: seen.layouts})
            seen.where = _where((seen.network or seen.layouts[0]).places) if seen.layouts else _STATIONS
    return Inspection({path: formats.format_of(path) or "" for path in paths}, list(found.values()))


def _add(found: dict[tuple[str, str], Seen], locator: netcdf.Locator) -> None:
    dataset = locator.dataset
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
    for key, (name, level, hectopascals) in netcdf.variables_in(dataset).items():
        variable = dataset.variables[name]
        if name in bounds or not variable.ndim or (hectopascals is not None and "@" not in key):
            continue
        times, layout, where, refusal = None, None, "unknown", None
        try:
            if mesh := places.mesh_dimension(dataset, dataset[name]):
                where = f"an unstructured mesh of {dataset.sizes[mesh]:,} along '{mesh}'"
                times = netcdf.times_of(locator.path, dataset, dataset[name])
            times, located = locator.axes(name, level)
            where = _STATIONS if located.is_stations else _where(located)
            layout = locator.locate(name, level, hectopascals)
        except InputError as error:
            refusal = _cause(error, locator.path, name)
        about = [str(variable.attrs.get(word, "")) for word in ("units", "long_name")]
        seen = found.setdefault((key, where), Seen(key, about[0], about[1], where))
        seen.times += [times] if times and times.dimension else []
        seen.layouts += [layout] if layout else []
        seen.refusal = seen.refusal or refusal


def _cause(error: InputError, path: Path, name: str) -> str:
    return str(error).removeprefix(f"{path}: ").removeprefix(f"'{name}' ")


def _where(located: Places) -> str:
    if located.grid is None:
        return "no latitudes and longitudes"
    lat, lon = located.grid.axes or (located.grid.lat, located.grid.lon)
    extent = f"latitudes {lat.min():g} to {lat.max():g}, longitudes {lon.min():g} to {lon.max():g}"
    if located.is_stations:
        return f"{lat.size} stations{_listed(list(next(iter(located.labels.values()), [])), ' ({})')}; {extent}"
    size = " x ".join(map(str, located.grid.shape))
    if located.grid.axes:
        steps = " x ".join(f"{np.median(np.diff(axis)):.3g}" if len(axis) > 1 else "?" for axis in (lat, lon))
        return f"{size} cells of {steps} degrees; {extent}"
    km = units.KM_A_DEGREE * located.grid.steps.mean()
    return f"{size} cells of about {km:.3g} km on a rotated or projected grid; {extent}"


def _time_lines(times: list[Times]) -> list[str]:
    if not times:
        return ["time:   none"]
    calendar, every = times[0].calendar, np.concatenate([axis.seconds for axis in times])
    seconds = np.unique(every)

    def spell(time: int) -> str:
        return f"{days.spell(time // DAY, calendar)} {time % DAY // HOUR:02d}:{time % HOUR // 60:02d}"

    step = step_of(seconds) if len(seconds) > 1 else int(times[0].bound_seconds or 0)
    is_monthly = 28 * DAY <= step <= 31 * DAY
    length = "a month" if is_monthly else _length(step)
    count = f"{len(seconds):,} step{'s' * (len(seconds) > 1)}{f' of {length}' * (step > 0)}"
    calendars = ", ".join(dict.fromkeys(axis.calendar for axis in times))
    lines = [f"time:   {spell(seconds[0])} to {spell(seconds[-1])}; {count}; calendar {calendars}"]
    after = np.flatnonzero(np.diff(seconds) > 1.5 * step)
    gaps = [f"between {spell(seconds[n])} and {spell(seconds[n + 1])}" for n in after[: _MOST_LISTED + 1]]
    twice = f"; {len(every) - len(seconds):,} steps occur again, in or across files" * (len(every) > len(seconds))
    return [*lines, f"gaps:   {len(after) or 'none'}{_listed(gaps, ', {}')}{twice}"]


def _length(seconds: int) -> str:
    size, unit = next(pair for pair in ((DAY, "d"), (HOUR, "h"), (60, "min")) if seconds % pair[0] == 0)
    return f"{seconds // size} {unit}"


def _listed(texts: list[str], form: str) -> str:
    return form.format(", ".join([*texts[:_MOST_LISTED], *["..."] * (len(texts) > _MOST_LISTED)])) if texts else ""


def _table(variables: list[Seen]) -> list[str]:
    rows = [("variable", "units", "sampled values", "missing", "a day is", "")]
    refused: dict[str, list[str]] = {}
    with formats.keeping_open():
        for seen in variables:
            daily, refusal = _daily(seen)
            rows.append((seen.name, seen.units, *_sample(seen.layouts), daily, seen.title[:50]))
            if refusal:
                refused.setdefault(refusal, []).append(seen.name)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return table + [f"  refused, {_listed(names, '{}')}: {cause}" for cause, names in refused.items()]


def _daily(seen: Seen) -> tuple[str, str | None]:
    """How a daily value comes about with default settings, or else why there is none."""
    if seen.refusal:
        return "refused", seen.refusal
    if all(layout.time_dimension is None for layout in seen.layouts):
        return "static", None
    try:
        variable = DailyVariable(seen.name, seen.layouts, GriddedInput(), 0, network=seen.network)
    except InputError as error:
        return "refused", _cause(error, min(seen.layouts, key=lambda layout: layout.seconds.min()).path, seen.name)
    is_running = variable.pattern != running.STEP
    how = "the increase" if is_running else "as given" if variable.steps_a_day == 1 else f"the {variable.statistic}"
    return how + f", in {variable.units}" * (variable.units != seen.units), None


def _sample(layouts: list[Layout]) -> tuple[str, str]:
    """The range and the missing share of a few steps from all over the files."""
    if not layouts or max(layout.bytes_a_step for layout in layouts) > 8 * limits.FIELD_CELLS:
        return "", ""
    starts = np.cumsum([0, *(len(layout.seconds) for layout in layouts)])
    lows, highs, missing = [], [], []
    for step in np.unique(np.linspace(0, starts[-1] - 1, _STEPS_SAMPLED).astype(int)):
        number = int(np.searchsorted(starts, step, "right")) - 1
        values = layouts[number].read_as_stored(np.array([step - starts[number]]))
        lows.append(np.fmin.reduce(values, axis=None))
        highs.append(np.fmax.reduce(values, axis=None))
        missing.append(np.isnan(values).mean())
    share = float(np.mean(missing))
    span = f"{np.nanmin(lows):.6g} to {np.nanmax(highs):.6g}" if share < 1 else ""
    return span, f"{100 * share:.3g}%"
