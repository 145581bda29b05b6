"""A variable spread over many files, read as one value a day."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from hpcml.chunks import cut
from hpcml.data import days, limits
from hpcml.data.days import DAY, HOUR
from hpcml.data.files import choosing, formats, netcdf, places
from hpcml.data.files.netcdf import Layout
from hpcml.data.grids import latlon, regrid
from hpcml.data.quantities import kinds, units
from hpcml.data.quantities.names import RUNNING_SINCE, STATED_TOTALS
from hpcml.data.series import running, stations, totals
from hpcml.data.series.steps import File, Steps, shared_step
from hpcml.data.shards.manifest import Channel
from hpcml.errors import InputError, unknown
from hpcml.experiment.sections import GriddedInput, Region

BYTES_A_READ = 64 * 2**20

_LEAST_RAIN = -0.5  # mm; packing makes zeros slightly negative, and anything lower marks a gap
_TRACE_OF_RAIN = 0.1  # mm


class DailyVariable:
    """Days that lack a step are NaN. Precipitation is in mm a day; all else has its earliest file's units.

    `like` describes a trained predictor, whose units it then has. A `network` has the stations of all files.
    Daily values move to the same dates in another `calendar`, if both have those of the real world.
    """

    def __init__(
        self,
        name: str,
        layouts: list[Layout],
        section: GriddedInput,
        day_start: int,
        like: Channel | None = None,
        periods: int = 1,
        network: stations.StationNetwork | None = None,
        calendar: str | None = None,
    ) -> None:
        self.name, self.is_united, self.valid = name, network is not None, section.valid.get(name)
        self._is_screened = True
        order = _in_order(layouts)
        self.layouts = [
            replace(layouts[n], attributes=kinds.as_stated(name, layouts[n].attributes, section)) for n in order
        ]
        self._check_agreement()
        self.step_seconds = step = shared_step(name, self.layouts)
        self.steps_a_day, self.periods = DAY // step, periods
        if step == DAY:
            self.layouts = [_by_date(layout, calendar) for layout in self.layouts]
        first = self.layouts[0]
        self.places = network.places if network else first.places
        self.calendar, self.grid, self.shape = first.calendar, self.places.grid, self.places.shape
        where = f"{first.path}: '{name}'"
        if self.steps_a_day % periods:
            raise InputError(
                f"{where} has a step of {step / HOUR:g} h, which does not divide "
                f"the experiment's step of {24 // periods} h."
            )
        self.bytes_a_day = self.steps_a_day * max(8 * math.prod(self.shape), *(one.bytes_a_step for one in layouts))
        limits.check(where, self.bytes_a_day / 8, limits.VALUES_A_DAY, "values a day", "Set a smaller region.")

        columns = [network.columns[name][number] if network else None for number in order]
        self._interpret(section, day_start, like, columns)
        if like:
            self._convert_to(like)

    def read(self, wanted: np.ndarray) -> np.ndarray:
        """Days x space, for rising days; with several `periods`, days x periods x space.

        Memory follows the result, not the files.
        """
        result = np.full((len(wanted), self.periods, *self.shape), np.nan)
        present = np.flatnonzero(days.among(wanted, self.days))
        # Units that all files share are converted after the steps are combined, when there are fewer values.
        conversions = {file.conversion for file in self.steps.files}
        is_late = not self.valid and len(conversions) == 1
        with formats.keeping_open():
            for rows in cut(present, BYTES_A_READ // self.bytes_a_day):
                steps = self._read_steps(wanted[rows], is_late)
                result[rows] = self._combined(steps.reshape(len(rows), self.periods, -1, *self.shape))
        if is_late and conversions != {(1, 0)}:
            factor, offset = conversions.pop()
            result = result * factor + offset * (self.steps_a_day // self.periods if self.statistic == "sum" else 1)
        result = result if self.periods > 1 else result[:, 0]
        return result.clip(0) if self.is_rain else result

    @contextmanager
    def unscreened(self) -> Iterator[None]:
        """Meanwhile `read` lets pass what is outside `valid`, or impossible."""
        valid, self.valid, self._is_screened = self.valid, None, False
        try:
            yield
        finally:
            self.valid, self._is_screened = valid, True

    @property
    def label(self) -> str:
        length = "daily" if self.periods == 1 else f"{24 // self.periods}-hour"
        return self.name if self.steps_a_day == self.periods else f"the {length} {self.statistic} of {self.name}"

    def span(self) -> str:
        return f"{days.spell(self.days[0], self.calendar)} to {days.spell(self.days[-1], self.calendar)}"

    def _combined(self, steps: np.ndarray) -> np.ndarray:
        if steps.shape[2] == 1:
            return steps[:, :, 0]
        precision = {"dtype": np.float64} if self.statistic in ("mean", "sum") else {}
        return getattr(steps, self.statistic)(axis=2, **precision)

    def _read_steps(self, wanted: np.ndarray, as_stored: bool) -> np.ndarray:
        """The steps of these days x space."""
        slots = (wanted[:, None] * self.steps_a_day + np.arange(self.steps_a_day)).ravel()
        low, high = self.valid or (-np.inf, np.inf)
        least = _LEAST_RAIN / (self.steps.files[0].conversion[0] if as_stored else 1) if self.is_rain else -np.inf
        if self.pattern == running.STEP:
            values = self.steps.read(slots, as_stored, (low, high) if self._is_screened else None)
        else:
            values = self._increases(slots, as_stored, least)
        if self.valid or (self.is_rain and np.fmin.reduce(values, axis=None) < least):
            return np.where((values < max(low, least)) | (values > high), np.nan, values)
        return values

    def _increases(self, slots: np.ndarray, as_stored: bool, least: float) -> np.ndarray:
        midnight = self._midnight if self.pattern == running.SINCE_MIDNIGHT else None
        values = running.increases(self.steps, slots, midnight, as_stored)
        if self.is_rain and RUNNING_SINCE not in self.layouts[0].attributes:
            falls = np.fmin.reduce(values.reshape(len(slots), -1), axis=1) < least
            if falls.any():
                raise InputError(
                    f"'{self.name}' is taken as a running total ({self.pattern}), but it falls on "
                    f"{self.steps.date(slots[falls.argmax()])}. Give files of one kind and one simulation or, if each "
                    f'value is the total of its step, set totals = {{ "{self.name}" = "step" }}.'
                )
        return values

    def _interpret(
        self, section: GriddedInput, day_start: int, like: Channel | None, columns: list[np.ndarray | None]
    ) -> None:
        """Decide what the values are, and from that their statistic, their units and the day of each step."""
        name, first, step = self.name, self.layouts[0], self.step_seconds
        # Thousands of files tend to say the same.
        unlike = {(one.name, one.bound_seconds, *one.attributes.items()): one for one in self.layouts[::-1]}.values()
        is_named_rain = any(units.is_rain(one.name, one.attributes) for one in unlike)
        self.is_rain = is_named_rain or bool(like and like.units == units.RAIN_UNITS)
        amounts = [one for one in unlike if self._is_total(one)]
        chosen, is_total = section.statistic.get(name), bool(amounts)
        self.statistic = chosen or ("sum" if is_total else self._usual_statistic(like))
        self.units = first.units
        if self.is_rain:
            is_daily = self.statistic == "sum" or self.steps_a_day == self.periods
            self.units = "mm" if is_total and not is_daily else units.RAIN_UNITS

        ends_its_step = is_total or self.statistic == "sum"
        ends_its_step |= any(kinds.is_of_the_step_before(one.name, one.attributes) for one in unlike)
        files = [
            File(layout, self._slots_of(layout, ends_its_step, day_start), self._conversion(layout, is_total), where)
            for layout, where in zip(self.layouts, columns, strict=True)
            if len(layout.seconds)
        ]
        self.steps = Steps(name, files, self.shape, self.steps_a_day)
        self.days, self._midnight = self.steps.days, self._slot_from_midnight()

        self.pattern, covered = running.STEP, step
        if is_total:
            self.pattern = totals.pattern(name, self.steps, self._midnight, _TRACE_OF_RAIN * self.is_rain)
        elif self.is_rain:
            totals.check_rate(name, self.steps, self._midnight, _TRACE_OF_RAIN * self.steps_a_day)
        elif not chosen:
            totals.check_other(name, first, step)
        if is_total and self.pattern == running.STEP:
            for layout in amounts:
                totals.check_cover(name, layout, step, chosen)
            covered = totals.seconds_covered(first, step)
        # The time that a value is the total of, if it is one.
        is_amount = is_total and self.units != units.RAIN_UNITS
        self.seconds = (DAY // self.periods if self.statistic == "sum" else covered) if is_amount else None

    def _is_total(self, layout: Layout) -> bool:
        if not self.is_rain:
            return kinds.is_accumulation(layout.name, layout.attributes, self.step_seconds < DAY)
        where, stated = f"{layout.path}: '{layout.name}'", f'units = {{ "{self.name}" = "mm" }}'
        if not layout.units:
            in_table = f", write '{layout.name} [mm]' as its header, or the line '# units: mm' above the header"
            raise InputError(
                f"{where} has no units. Set them, as in {stated}{in_table * (formats.format_of(layout.path) == 'CSV')}."
            )
        try:
            return units.rain_factor(layout.units, where)[1]
        except InputError as refusal:
            raise InputError(
                f'{refusal} Set them, as in {stated}, or else kind = {{ "{self.name}" = "other" }}.'
            ) from None

    def _usual_statistic(self, like: Channel | None) -> str:
        if self.steps_a_day == self.periods:
            return "mean"
        trained = like.statistic if like and like.statistic in ("min", "max") else None
        return trained or kinds.extreme(self.layouts[0].name, self.layouts[0].attributes) or "mean"

    def _slots_of(self, layout: Layout, ends_its_step: bool, day_start: int) -> np.ndarray:
        if self.steps_a_day == 1:
            runs_on = RUNNING_SINCE in layout.attributes or layout.attributes.get(STATED_TOTALS, "").startswith("since")
            return (layout.seconds - (runs_on and not layout.is_bounded) * DAY // 2) // DAY
        shift = day_start * HOUR + int(ends_its_step and not layout.is_bounded)
        return (layout.seconds - shift) // self.step_seconds

    def _slot_from_midnight(self) -> int | None:
        """A slot whose total begins at 00 UTC, if any does."""
        layout, slots, *_ = self.steps.files[0]
        before, rest = divmod(int(layout.seconds[0]) + layout.is_bounded * self.step_seconds // 2, self.step_seconds)
        return None if rest else int(slots[0]) + 1 - before

    def _conversion(self, layout: Layout, is_total: bool) -> tuple[float, float]:
        if self.is_rain:
            factor, is_amount = units.rain_factor(layout.units, str(layout.path))
            is_summed = is_total or self.statistic == "sum"
            as_rate = self.periods if is_summed and self.units == units.RAIN_UNITS else 1  # a period's sum, per day
            return as_rate * factor / (self.steps_a_day if is_summed and not is_amount else 1), 0.0
        if found := units.conversion(layout.units, self.units):
            return found
        raise InputError(
            f"'{self.name}' is in '{layout.units}' in {layout.path}, which cannot be converted to "
            f"the '{self.units}' of {self.layouts[0].path}. Mend the units in one of them."
        )

    def _convert_to(self, like: Channel) -> None:
        is_summed_flux = self.statistic == "sum" and not (self.seconds or self.is_rain) and like.seconds
        steps = self.steps_a_day // self.periods if is_summed_flux else 1
        if not (found := units.conversion_of_kind(self.units, like.units, self.seconds, like.seconds)):
            raise InputError(
                f"'{self.name}' is in '{self.units}' in {self.layouts[0].path}, which cannot be converted to "
                f"the '{like.units}' of the training data. If they are misspelt, state them with "
                f'units = {{ "{self.name}" = "..." }}.'
            )
        factor, offset = found[0] / steps, found[1]
        self.steps.files = [
            file._replace(conversion=(file.conversion[0] * factor, file.conversion[1] * factor + offset))
            for file in self.steps.files
        ]
        self.units = like.units

    def _check_agreement(self) -> None:
        first = self.layouts[0]
        for layout in self.layouts:
            if layout.time_dimension is None:
                raise InputError(netcdf.no_time_axis(layout.path, layout.name))
            if layout.calendar != first.calendar:
                raise InputError(f"{layout.path} has the calendar {layout.calendar}, {first.path} {first.calendar}.")
            if first.level and layout.level and not math.isclose(first.level, layout.level, rel_tol=netcdf.SAME_LEVEL):
                raise InputError(
                    f"'{self.name}' is at {first.level:g} hPa in {first.path} and at {layout.level:g} hPa in "
                    f"{layout.path}. Name the level, as in '{self.name}@{first.level:g}'."
                )
            if not (self.is_united or first.places.equals(layout.places)):
                raise InputError(f"'{self.name}' is on different grids or stations in {first.path} and {layout.path}.")


def _in_order(layouts: list[Layout]) -> list[int]:
    """Without a file that holds nothing but CESM's first record, which has no length."""
    has_length = any(layout.bound_seconds for layout in layouts)
    order = np.argsort([layout.seconds.min() for layout in layouts], kind="stable")
    return [number for number in order if not (has_length and layouts[number].bound_seconds == 0)]


def _by_date(layout: Layout, calendar: str | None) -> Layout:
    """Daily values keep the date that their file gives them, whatever its zone and calendar."""
    if layout.zone and (layout.seconds % DAY).any():
        layout = replace(layout, seconds=layout.seconds + layout.zone, zone=0)
    if calendar and calendar != layout.calendar and days.share_dates(layout.calendar, calendar):
        moved, exists = days.on_same_dates(layout.seconds // DAY, layout.calendar, calendar)
        layout = replace(layout, calendar=calendar, seconds=moved * DAY + layout.seconds % DAY).only(exists)
    return layout


def open_variables(
    paths: list[Path],
    names: list[str],
    section: GriddedInput,
    day_start: int,
    periods: int = 1,
    calendar: str | None = None,
) -> Mapping[str, DailyVariable]:
    """Find the variables in the files, and check that they share a grid and a calendar."""
    layouts = find_variables(paths, names, section.region, section.select)
    variables = join_files(layouts, section, day_start, periods, calendar)
    check_cover(variables[names[0]], section, "target.region")
    return variables


def check_cover(variable: DailyVariable, section: GriddedInput, setting: str) -> None:
    """Refuse a region that reaches beyond a grid. Stations may lie anywhere in it."""
    grid, path, region = variable.grid, variable.layouts[0].path, section.region
    if region is None or grid is None or len(grid.shape) != 2:
        return
    if grid.axes:
        is_covered = latlon.covers(grid.axes[0], grid.axes[1], region)
    else:
        whole = uncut(variable.name, variable.layouts[0], section.select).places.grid or grid
        box = regrid.Grid.from_axes(*latlon.samples(region))
        is_covered = min(whole.shape) < 2 or regrid.cells_beyond(regrid.positions(whole, box), whole.shape).max() <= 1
    if not is_covered:
        raise InputError(
            f"{path}: '{variable.name}' does not cover {setting} ({region}; lon runs from west to east). "
            f"Within it: {places.extent(grid.lat, grid.lon)}"
        )


def uncut(name: str, layout: Layout, select: choosing.Select) -> Layout:
    """The same variable in the same file, outside the region too."""
    return find_variables([layout.path], [name], None, optional=select)[name][0]


def _same_name(name: str, present: Mapping[str, float | None]) -> list[str]:
    # The letter case differs between producers, but WRF and others use it to tell variables apart.
    return [name] if name in present else [key for key in present if key.lower() == name.lower()]


def find_variables(
    paths: list[Path],
    names: list[str],
    region: Region | None,
    select: choosing.Select | None = None,
    *,
    optional: choosing.Select | None = None,
    matches: Callable[[str, Mapping[str, float | None]], list[str]] = _same_name,
    advice: str = "",
) -> dict[str, list[Layout]]:
    """`matches` chooses among a file's names, each of which comes with its level if it has one.

    `optional` is like `select`, but the files need not have its dimensions.
    """
    chosen, selectable = {**(optional or {}), **(select or {})}, set[str]()
    layouts: dict[str, list[Layout]] = {name: [] for name in names}
    available: dict[str, float | None] = {}
    elsewhere: dict[str, InputError] = {}
    for path in paths:
        with formats.open_parts(path) as parts:
            for part, dataset in enumerate(parts):
                netcdf.check_whole(path, dataset)
                present, locator = netcdf.variables_in(dataset), netcdf.Locator(path, dataset, region, part, chosen)
                levels = {key: level for key, (_, _, level) in present.items()}
                available |= levels
                for name, match in [(wanted, key) for wanted in names for key in matches(wanted, levels)]:
                    selectable |= choosing.keys_of(dataset[present[match][0]]) if select else set()
                    try:
                        layouts[name].append(_sharing_places(locator.locate(*present[match]), layouts[name]))
                    except (places.StationsElsewhereError, choosing.NotHereError) as refusal:
                        elsewhere[name] = refusal
    for name in names:
        if not layouts[name]:
            if name in elsewhere:
                raise elsewhere[name]
            others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
            raise InputError(f"{paths[0]}{others}: {unknown('variable', name, available)}{advice}")
    for key in set(select or ()) - selectable:
        raise InputError(f"select: {unknown('dimension', key, selectable)}")
    return layouts


def _sharing_places(layout: Layout, earlier: list[Layout]) -> Layout:
    """Let files on the same projected grid share one copy of its positions, which saves memory."""
    new, grid = layout.places.grid, earlier[-1].places.grid if earlier else None
    is_same = new and grid and new.axes is None and len(new.shape) == 2 and new.equals(grid)
    return replace(layout, places=replace(layout.places, grid=grid)) if is_same else layout


def join_files(
    layouts: dict[str, list[Layout]], section: GriddedInput, day_start: int, periods: int, calendar: str | None = None
) -> dict[str, DailyVariable]:
    network = stations.unite(layouts)
    variables = {
        name: DailyVariable(name, found, section, day_start, None, periods, network, calendar)
        for name, found in layouts.items()
    }
    first, *rest = variables.values()
    for variable in rest:
        if variable.calendar != first.calendar or not first.places.equals(variable.places):
            raise InputError(
                f"'{first.name}' in {first.layouts[0].path} and '{variable.name}' in {variable.layouts[0].path} "
                "differ in grid or calendar. Bring them to one first, for example with 'cdo remapbil'."
            )
    return variables
