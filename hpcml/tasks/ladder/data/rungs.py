"""The rungs of one climate: pairing their samples, aligning their grids, and grouping samples that belong together."""

import numpy as np

from hpcml.data import days
from hpcml.data.files.netcdf import find_files
from hpcml.data.shards.blocks import BLOCK_DAYS
from hpcml.errors import InputError, naming
from hpcml.experiment.ladder import LadderExperiment
from hpcml.models.steps import LadderStep, block_means, regular_positions
from hpcml.tasks.ladder.data.grid import RungGrid
from hpcml.tasks.ladder.data.rain import Rain

MOST_CELLS = 2**18  # of a sample to train on
SPACING_TOLERANCE = 1.2

_SAME_RAIN_WITHIN = 3 * days.HOUR


class Rungs:
    """`groups` numbers the simulation or rain day of each sample, and `splits` names its split or is empty."""

    def __init__(self, experiment: LadderExperiment, climate: str) -> None:
        target, spacings = experiment.target, experiment.spacings
        self.rain = {
            rung: Rain(find_files(patterns), target.variables, target.accumulated)
            for rung, patterns in enumerate(experiment.files[climate])
            if patterns
        }
        self.spacings, finest = spacings, self.rain[len(spacings) - 1]
        self.calendar = finest.calendar
        self.grids = [grid for rung in self.rain for grid in self._grids_from(rung)]
        self.steps = [self._step(rung) for rung in range(len(spacings) - 1)]

        self.hours = same_hours({f"{spacings[rung]:g} km": rain.hours for rung, rain in self.rain.items()})
        keys = {rung: _keys(rain) for rung, rain in self.rain.items()}
        shared = [key for key in keys[len(spacings) - 1] if all(key in of_rung for of_rung in keys.values())]
        if not shared:
            raise InputError(f"the rungs share no time: {self._spans()}.")
        self._samples = {rung: np.array([of_rung[key] for key in shared]) for rung, of_rung in keys.items()}
        self.unpaired = max(map(len, keys.values())) - len(shared)
        self.seconds, self.twin = np.array(shared)[:, :2].T
        begun = np.min([rain.begun[self._samples[rung]] for rung, rain in self.rain.items()], axis=0)
        periods = {name: days.within(period, self.calendar) for name, period in experiment.splits[climate]}
        self.groups, self.splits = group(begun, self.seconds, periods)
        for name in (name for name in periods if name not in self.splits):
            raise InputError(f"split.{name} holds no simulation or rain day: {self._spans()}.")

    def read(self, samples: np.ndarray) -> list[np.ndarray]:
        """Return the rain of each rung, the coarsest first. Fine cells under a missing coarse cell become missing."""
        fields: list[np.ndarray] = []
        for rung, grid in reversed(list(enumerate(self.grids))):
            if rung in self.rain:
                fields.insert(0, self.rain[rung].read(self._samples[rung][samples])[:, *map(slice, grid.shape)])
            else:
                fields.insert(0, block_means(fields[0], self.steps[rung].factor))
        for step, coarse, fine in zip(self.steps, fields, fields[1:], strict=False):
            fine[step.spread(np.isnan(coarse))] = np.nan
        return fields

    def _grids_from(self, rung: int) -> list[RungGrid]:
        """Return the grids of the rungs averaged from this one, and last this rung's, all cut to whole blocks."""
        grid, km, path = self.rain[rung].grid, self.spacings[rung], self.rain[rung].files[0].path
        if grid.km and not 1 / SPACING_TOLERANCE < grid.km / km < SPACING_TOLERANCE:
            raise InputError(f"{path} has rows {grid.km:.3g} km apart, but stands for the rung of {km:g} km.")
        if self.rain[rung].calendar != self.calendar:
            raise InputError(f"{path} has another calendar than the finest rung, which is {self.calendar}.")
        top = max((above + 1 for above in self.rain if above < rung), default=0)
        factors = [round(coarse / km) for coarse in self.spacings[top : rung + 1]]
        shape = [size - size % factors[0] for size in grid.shape]
        if min(shape) < 2 * factors[0] or np.prod(shape) > MOST_CELLS:
            raise InputError(
                f"{path} has {grid.shape[0]} x {grid.shape[1]} cells. Training needs two cells of "
                f"{self.spacings[top]:g} km along each side, and at most {MOST_CELLS:,} cells. "
                "Cut larger scenes into tiles."
            )
        return [grid.at(regular_positions(tuple(shape), 1 / factor)) for factor in factors]

    def _step(self, rung: int) -> LadderStep:
        coarse, fine = self.grids[rung : rung + 2]
        ratio = self.spacings[rung] / self.spacings[rung + 1]
        if rung not in self.rain:
            return LadderStep.regular(coarse.shape, round(ratio), True)
        with naming(f"{self.rain[rung].files[0].path} and the next rung do not go together"):
            return LadderStep(coarse.shape, coarse.positions_of(fine, ratio), ratio, False)

    def _spans(self) -> str:
        def span(rain: Rain) -> str:
            return " to ".join(days.spell(end(rain.seconds) // days.DAY, rain.calendar) for end in (np.min, np.max))

        return "; ".join(f"{self.spacings[rung]:g} km has {span(rain)}" for rung, rain in self.rain.items())


def same_hours(found: dict[str, float | None]) -> float | None:
    """Return the hours over which the rain is summed, if any source states them. Refuse sources that differ."""
    known = {name: hours for name, hours in found.items() if hours}
    if len(set(known.values())) > 1:
        listed = ", ".join(f"{hours:g} h in {name}" for name, hours in known.items())
        raise InputError(f"the rain is summed over different times, and longer ones are smoother: {listed}.")
    return next(iter(known.values()), None)


def group(begun: np.ndarray, seconds: np.ndarray, periods: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's group, and the name of the period that holds the day on which the group began.

    Samples go together if they share a simulation or a UTC day, or lie within three hours or one time step of up to a
    day. A record that runs on for more than a week is cut into weeks and at the ends of the periods, between its
    simulations if they are shorter. No sample of the test period shares its time with one of the training.
    """
    step = np.diff(np.unique(seconds)).min(initial=2 * days.DAY)
    within = step if _SAME_RAIN_WITHIN < step <= days.DAY else _SAME_RAIN_WITHIN
    order = np.lexsort([seconds, begun])
    starts, reach = begun[order], np.maximum.accumulate(seconds[order])
    is_apart = (starts[1:] - reach[:-1] > within) & (starts[1:] // days.DAY > reach[:-1] // days.DAY)
    run = np.empty(len(order), int)
    run[order] = np.cumsum([0, *is_apart])
    first, last = starts[np.flatnonzero([True, *is_apart])][run], reach[np.flatnonzero([*is_apart, True])][run]
    week, simulation = BLOCK_DAYS * days.DAY, np.unique(begun, return_inverse=True)[1]
    is_long = np.bincount(simulation, seconds - begun > week)[simulation] > 0
    day = np.where(last - first > week, np.where(is_long, seconds, begun), first) // days.DAY
    splits = np.select([np.isin(day, period) for period in periods.values()], list(periods), "")
    splits[(splits == "test") & np.isin(seconds, seconds[splits == "train"])] = ""
    keys = np.column_stack([run, (day - first // days.DAY) // BLOCK_DAYS, np.unique(splits, return_inverse=True)[1]])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel(), splits


def _keys(rain: Rain) -> dict[tuple[int, ...], int]:
    """Key each sample for pairing. Samples of one time pair up in order, and only if the rungs have equally many."""
    _, time, counts = np.unique(rain.seconds, return_inverse=True, return_counts=True)
    return {tuple(key): n for n, key in enumerate(np.column_stack([rain.seconds, rain.twin, counts[time]]).tolist())}
