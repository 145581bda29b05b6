"""From files that a run was not trained on to its inputs. Predictions and scenarios share this."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from hpcml.data.predictors.adjustment import LEAST_SHARED, Adjustment, Sums, monthly_sums
from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.predictors.likeness import Likeness
from hpcml.data.predictors.new_files import NewDays
from hpcml.data.shards.schema import has_history
from hpcml.errors import InputError


@dataclass(frozen=True)
class Inputs:
    """A run of whole days. `means` and `outside` are days x changing predictors, over the cells."""

    days: np.ndarray
    x: np.ndarray  # as in the shards
    means: np.ndarray
    outside: np.ndarray


def sums_of_year(source: NewDays, year: int) -> Sums:
    return monthly_sums((months, x) for _, months, x, _ in source.of_year(year))


def adjustment_to_training(method: str, source: NewDays, climate: TrainingClimate) -> Adjustment | None:
    """The adjustment whose reference period is the training period."""
    if method == "none":
        return None
    reference = climate.stored["reference"]
    if np.isin(reference, source.months).mean() < LEAST_SHARED:
        raise InputError(
            f"an adjustment compares the files with the training period, {reference[0] // 100} to "
            f"{reference[-1] // 100}, so they must cover it: {source.source.spans()}. Add the historical run."
        )
    observed = {name: climate.stored[name] for name in ("count", "total", "squares")}
    return Adjustment(
        method, observed, reference, partial(sums_of_year, source), source.years, climate.is_never_negative
    )


def inputs_of(
    source: NewDays,
    years: Iterable[int],
    climate: TrainingClimate,
    adjust: Adjustment | None,
    most: int,
    gaps: Counter[str],
) -> Iterator[Inputs]:
    """Days that lack a value are left out, and counted in `gaps` under their variable.

    A year that has nothing in common with the training climate is refused at its end.
    """
    before = climate.schema.days_before
    for year in years:
        likeness = Likeness(climate, source.source)
        for days, months, x, earlier in source.of_year(year, most, before):
            has_gap, is_own = np.isnan(x).any(axis=(2, 3)), np.arange(len(days)) >= earlier
            gaps += Counter(dict(zip(source.source.names, has_gap[is_own].sum(axis=0).tolist(), strict=True)))
            keep = ~has_gap.any(axis=1)
            rows = np.flatnonzero(has_history(days[keep], before) & is_own[keep])
            if len(rows):
                likeness.add(months[keep], x if keep.all() else x[keep])  # an adjustment would hide wrong units
                days, x = (
                    days[keep],
                    np.minimum(adjust(year, months[keep], x[keep]), climate.ceilings) if adjust else x[keep],
                )
                ready = climate.as_in_shards(x, days, source.source.calendar)
                samples = np.concatenate([ready[rows - back] for back in range(before, -1, -1)], axis=2)
                yield Inputs(days[rows], samples, x[rows].mean(axis=(2, 3)), climate.share_outside(x[rows]))
        likeness.check(year)


def account(source: NewDays, climate: TrainingClimate, outside: list[np.ndarray], gaps: Counter[str]) -> list[str]:
    """What was left out or stretched, from the `outside` of all inputs. Refuses files without a whole day."""
    lacks = [f"'{name}' on {count} days" for name, count in gaps.items()]
    lacking = ", ".join(lacks + [f"the {climate.schema.days_before} days before"] * bool(climate.schema.days_before))
    if not outside:
        raise InputError(
            f"no day is whole: steps or cells are missing for {lacking}. "
            "Fill cells below the ground first, as with 'cdo setmisstonn'."
        )
    shares, notes = np.concatenate(outside), list(source.source.notes)
    if source.other_months:
        notes.append(
            f"{source.other_months} days are left out, since the run knows only the months {source.known_months}."
        )
    if len(shares) < len(source.days):
        notes.append(f"{len(source.days) - len(shares)} days are left out, since values are missing for {lacking}.")
    if shares.any():
        listed = (f"{c.name} {share:.2%}" for c, share in zip(climate.channels, shares.mean(axis=0), strict=True))
        notes.append(f"Inputs outside their cell's range in the training period: {', '.join(listed)}.")
    return notes
