"""Deciding what time a variable's totals cover, and refusing those that would give a wrong daily value."""

import re

from hpcml.data.days import DAY, HOUR
from hpcml.data.files.netcdf import Layout
from hpcml.data.quantities import kinds, names, units
from hpcml.data.series import running
from hpcml.data.series.steps import Steps
from hpcml.errors import InputError


def seconds_covered(layout: Layout, step: int) -> int:
    """Return the seconds that each value of a total covers. It does not apply to running totals."""
    name, attributes = layout.name, layout.attributes
    if names.STATED_TOTALS in attributes:
        return step
    if length := layout.bound_seconds:
        # CDO's bounds run from the first to the last stamp of what it has summed.
        return step if step / 2 + (step < DAY) <= length <= 1.5 * step else int(length)
    if step == DAY and "sum" in kinds.time_methods(attributes):
        return step
    described = kinds.seconds_covered(name, attributes)
    is_era5, text = kinds.may_be_era5(name, attributes), names.words(name, attributes)
    if step == DAY and re.search(r"\b(day|daily)\b", text):
        described = None  # as in "daily sum of hourly totals"
        is_era5 = kinds.is_era5_accumulation(name, attributes) or (is_era5 and bool(re.search("mean|average", text)))
    return described or (min(HOUR, step) if is_era5 else step)


def check_other(name: str, layout: Layout, step: int) -> None:
    """Refuse a variable that is not a known total and has no `statistic`, if its daily value could be wrong."""
    if step < DAY and kinds.is_unclear_depth(layout.name, layout.attributes):
        raise InputError(
            f"'{name}' is in {layout.units}, and may be a total for each step. If it is rain, set "
            f"{_set('kind', name, 'rain')}; for another total, {_set('statistic', name, 'sum')}; and for water that "
            f"is stored, {_set('statistic', name, 'mean')}."
        )
    extreme = kinds.extreme(layout.name, layout.attributes)
    if (
        extreme
        and HOUR < step < DAY
        and kinds.is_era5_extreme(layout.name, layout.attributes)
        and not layout.is_bounded
    ):
        raise InputError(
            f"'{name}' has a stamp every {step / HOUR:g} hours, and ERA5's extremes cover only the hour before theirs. "
            f"Download all 24 hours or, if each value covers its whole step, set {_set('statistic', name, extreme)}."
        )


def check_cover(name: str, layout: Layout, step: int, statistic: str | None) -> None:
    """Refuse totals that do not fill the time between their stamps. `statistic` is the user's choice, if any."""
    if names.STATED_TOTALS in layout.attributes:
        return
    covered, where = seconds_covered(layout, step), f"{layout.path}: '{name}'"
    as_step = _set("totals", name, running.STEP)
    as_rate = _set(
        "units", name, f"{layout.units}/h" if covered in (HOUR, step) else f"{layout.units}/{covered / HOUR:g}h"
    )
    described = kinds.seconds_covered(layout.name, layout.attributes) or step
    is_hourly = kinds.may_be_era5(layout.name, layout.attributes) or min(covered, described) < step
    is_mean = kinds.time_methods(layout.attributes)[-1:] == ["mean"] or (step == DAY and statistic == "mean")
    if step > HOUR and is_hourly and is_mean:
        raise InputError(
            f"{where} is a mean of totals, and does not say what time each of them covered. For ERA5's, which cover "
            f"an hour, set {as_rate}. If each value is the total of its whole step, set {as_step}."
        )
    if covered == step:
        return
    if step == DAY and statistic != "sum":
        raise InputError(
            f"{where} has one stamp a day, and its totals seem to cover {covered / HOUR:g} h, as ERA5's cover the hour "
            f"before their stamp. Download all 24 hours, or say what each value is: the total of the day of its stamp "
            f"({as_step}), a mean of such totals ({as_rate}), or ERA5-Land's total at 00 UTC of the day before "
            f"({_set('totals', name, running.SINCE_MIDNIGHT)})."
        )
    if step < DAY and statistic in (None, "sum"):
        harm = "miss most of the day. Download all 24 hours" if covered < step else "count hours twice. Thin it out"
        raise InputError(
            f"{where} seems to hold the total of {covered / HOUR:g} h every {step / HOUR:g} h, so its sum would "
            f"{harm}, or take the values as samples of a rate with {as_rate}. If each covers its whole step, "
            f"set {as_step}."
        )


def check_rate(name: str, steps: Steps, midnight: int | None, trace: float) -> None:
    """Refuse a running total of rain that has been given the units of a rate."""
    first = steps.files[0].layout
    found = {first.attributes.get(names.STATED_TOTALS)}
    is_open = found == {None} and steps.steps_a_day > 1 and not first.is_bounded
    if is_open and kinds.may_run_on(first.name, first.attributes):
        found = {*running.patterns(steps, midnight or 0, trace)}
    if found & {running.SINCE_MIDNIGHT, running.SINCE_START}:
        amount = "m" if units.powers(first.units).get("m") == 1 else "mm"
        raise InputError(
            f"{first.path}: '{name}' seems to be a running total, as in ERA5-Land, but '{first.units}' is a rate. "
            f"Give it the units of an amount, as in {_set('units', name, amount)}. If it is a rate, set "
            f"{_set('totals', name, running.STEP)}."
        )


def pattern(name: str, steps: Steps, midnight: int | None, trace: float) -> str:
    """Tell whether totals cover one step each or keep accumulating. `midnight` is a slot that begins at 00 UTC."""
    layouts = [file.layout for file in steps.files]
    first = layouts[0]
    if names.RUNNING_SINCE in first.attributes:
        _check_one_simulation(name, layouts)
        return running.SINCE_START
    found = first.attributes.get(names.STATED_TOTALS) or _pattern_in_values(name, steps, midnight or 0, trace)
    if found == running.SINCE_MIDNIGHT and midnight is None:
        raise InputError(f"{first.path}: '{name}' runs on from 00 UTC, and has no stamp at that hour. Download it too.")
    return found


def _pattern_in_values(name: str, steps: Steps, midnight: int, trace: float) -> str:
    first = steps.files[0].layout
    is_era5 = kinds.may_be_era5(first.name, first.attributes)
    if first.is_bounded or (steps.steps_a_day == 1 and not kinds.may_run_on(first.name, first.attributes)):
        return running.STEP
    found, *others = running.patterns(steps, midnight, trace)
    if others:
        raise InputError(
            f"'{name}' runs on from step to step at one end of its record and not at the other, as if {first.path} and "
            f"{steps.files[-1].layout.path} mixed ERA5 and ERA5-Land. Give files of one kind."
        )
    if found == running.STEP or (found == running.SINCE_MIDNIGHT and is_era5):
        return found
    seen, remedy = {
        running.SINCE_MIDNIGHT: ("grows through each UTC day", f"set {_set('totals', name, found)}"),
        running.SINCE_START: ("never falls", f"set {_set('totals', name, found)}"),
        running.SINCE_OTHER_HOURS: ("falls only at fixed hours", "take differences between its steps first"),
    }[found]
    raise InputError(
        f"{first.path}: '{name}' {seen}, so it looks like a running total, whose sum would count the same hours again. "
        f"If it is one, {remedy}; otherwise set {_set('totals', name, running.STEP)}."
    )


def _check_one_simulation(name: str, layouts: list[Layout]) -> None:
    for layout in layouts:
        if layout.attributes.get(names.RUNNING_SINCE) != layouts[0].attributes[names.RUNNING_SINCE]:
            raise InputError(
                f"'{name}' runs on from the start of a simulation, and {layouts[0].path} and {layout.path} are from "
                "different ones. Take differences between the steps of each first."
            )
        if bucket := layout.attributes.get("bucket"):
            raise InputError(
                f"{layout.path}: '{name}' is emptied into a bucket. Add {bucket} to it, and drop that variable."
            )


def _set(key: str, name: str, value: str) -> str:
    return f'{key} = {{ "{name}" = "{value}" }}'
