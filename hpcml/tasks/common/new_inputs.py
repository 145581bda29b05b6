"""From files that a run was not trained on to its inputs. Predictions and scenarios share this."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hpcml.data.days import stamps
from hpcml.data.predictors.adjustment import (
    FEWEST_YEARS_OF_A_CLIMATE,
    LEAST_SHARED,
    Adjustment,
    RunningClimate,
    Sums,
    monthly_sums,
)
from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.predictors.likeness import Likeness
from hpcml.data.predictors.new_files import NewDays
from hpcml.data.predictors.warming import Warming, needs_the_warmth
from hpcml.data.shards.schema import has_history
from hpcml.errors import InputError
from hpcml.verify.trends import climate_periods


@dataclass(frozen=True)
class Inputs:
    """A run of whole days. `means` and `outside` are days x changing predictors, over the cells."""

    days: np.ndarray
    x: np.ndarray  # as in the shards
    means: np.ndarray
    outside: np.ndarray
    cooled: np.ndarray | None = None  # `x` without the slow warming
    warming: np.ndarray | None = None  # days x points, in K


def sums_of_year(source: NewDays, year: int) -> Sums:
    return monthly_sums((months, x) for _, months, x, _ in source.of_year(year))


def adjustment_to_training(method: str, source: NewDays, climate: TrainingClimate, why: str = "") -> Adjustment:
    """The adjustment whose reference period is the training period. `why` it is made begins a refusal."""
    reference = climate.stored["reference"]
    if np.isin(reference, source.months).mean() < LEAST_SHARED:
        raise InputError(
            f"{why}an adjustment compares the files with the training period, {reference[0] // 100} to "
            f"{reference[-1] // 100}, so they must cover it: {source.source.spans()}. Add the historical run"
            + (", or take the files as they are with --adjust none." if why else ".")
        )
    observed = {name: climate.stored[name] for name in ("count", "total", "squares")}
    running = RunningClimate(partial(sums_of_year, source), source.years)
    return Adjustment(method, observed, reference, running, climate.is_never_negative)


def inputs_of(
    source: NewDays,
    years: Iterable[int],
    climate: TrainingClimate,
    adjust: Adjustment | None,
    running: RunningClimate | None,
    most: int,
    gaps: Counter[str],
) -> Iterator[Inputs]:
    """With the files' `running` climate, the inputs also come without its warming.

    Days that lack a value are left out, and counted in `gaps` under their variable. A year that has nothing in common
    with the training climate is refused at its end.
    """
    before, calendar, variables = climate.schema.days_before, source.source.calendar, climate.schema.manifest.variables
    for year in years:
        likeness = Likeness(climate, source.source)
        for days, months, x, earlier in source.of_year(year, most, before):
            has_gap, is_wanted = np.isnan(x).any(axis=(2, 3)), np.arange(len(days)) >= earlier
            gaps += Counter(dict(zip(source.source.names, has_gap[is_wanted].sum(axis=0).tolist(), strict=True)))
            keep = ~has_gap.any(axis=1)
            if not len(rows := np.flatnonzero(has_history(days[keep], before) & is_wanted[keep])):
                continue
            days, months, x = days[keep], months[keep], x if keep.all() else x[keep]
            likeness.add(months, x)  # before an adjustment, which would hide wrong units
            x = np.minimum(adjust(year, months, x), climate.ceilings) if adjust else x
            ready = climate.as_in_shards(x, days, calendar)
            samples = np.concatenate([ready[rows - back] for back in range(before, -1, -1)], axis=2)
            means = x[rows].mean(axis=(2, 3))
            if running is None:
                yield Inputs(days[rows], samples, means, climate.share_outside(x[rows]))
            else:
                cooled, kelvin = _without_warming(x, year, months, climate, adjust, running)
                outside = climate.share_outside(x if any(map(needs_the_warmth, variables)) else cooled)
                yield Inputs(days, samples, means, outside, climate.as_in_shards(cooled, days, calendar), kelvin)
        likeness.check(year)


def _without_warming(
    x: np.ndarray,
    year: int,
    months: np.ndarray,
    climate: TrainingClimate,
    adjust: Adjustment | None,
    running: RunningClimate,
) -> tuple[np.ndarray, np.ndarray]:
    present, month = np.unique(months, return_inverse=True)
    changed = adjust.climate_of(year, present) if adjust else running(year)[present]
    counts = climate.stored["count"][present, None, None, None]
    usual = climate.stored["total"][present] / counts.clip(1)
    # A few years that nothing has been adjusted to may differ from the training period by their weather alone.
    is_measured = (counts > 0) & (adjust is not None or len(running.around(year)) >= FEWEST_YEARS_OF_A_CLIMATE)
    usual, warming = np.where(is_measured, usual, changed)[month], Warming(climate.channels)
    kelvin = climate.schema.geometry.interpolate(warming.kelvin(changed[month], usual)[:, None])[:, 0]
    return warming.removed(x, changed[month], usual), kelvin.astype(np.float32)


def account(
    source: NewDays, climate: TrainingClimate, days: np.ndarray, outside: np.ndarray, gaps: Counter[str]
) -> list[str]:
    """Notes on what was left out or stretched, from the `days` and `outside` of all inputs."""
    notes = list(source.source.notes)
    if source.other_months:
        notes.append(
            f"{source.other_months} days are left out, since the run knows only the months {source.known_months}."
        )
    if len(days) < len(source.days):
        notes.append(
            f"{len(source.days) - len(days)} days are left out, since values are missing for {_lacking(climate, gaps)}."
        )
    years = stamps(days, source.source.calendar) // 10000
    for period in climate_periods(np.unique(years)) if outside.any() else ():
        shares = zip(climate.channels, outside[np.isin(years, period)].mean(axis=0), strict=True)
        listed = ", ".join(f"{channel.name} {share:.2%}" for channel, share in shares)
        notes.append(
            f"Inputs of {period[0]} to {period[-1]} outside their cell's range in the training period: {listed}."
        )
    return notes


def no_whole_day(climate: TrainingClimate, gaps: Counter[str]) -> InputError:
    return InputError(
        f"no day is whole: steps or cells are missing for {_lacking(climate, gaps)}. "
        "Fill cells below the ground first, as with 'cdo setmisstonn'."
    )


def _lacking(climate: TrainingClimate, gaps: Counter[str]) -> str:
    before = climate.schema.days_before
    return ", ".join(
        [*(f"'{name}' on {count} days" for name, count in gaps.items()), *[f"the {before} days before"] * bool(before)]
    )
