"""Making the shards of a task whose samples are days."""

from __future__ import annotations

import math
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hpcml.chunks import cut
from hpcml.data import days
from hpcml.data.predictors.source import PredictorSource
from hpcml.data.shards import blocks, hdf5, moments, schema
from hpcml.data.shards.manifest import Manifest, Part, SplitSummary, Statistics
from hpcml.data.shards.tally import Tally
from hpcml.errors import InputError
from hpcml.experiment import Experiment, periods
from hpcml.store import atomic
from hpcml.store.arrays import read_arrays, write_arrays
from hpcml.tasks.common.sources import MOST_BYTES_A_PART, SPLITS, Extent, ShardWriter, Sources
from hpcml.tasks.common.task import Arrays, Task

MOST_DAYS_A_PART = 128
FEWEST_TRAINING_DAYS = 4 * blocks.FOLDS
_DAYS_SAMPLED = 8

NOT_IN_FILES = "not in the predictor files"
NO_RECORD = "no record of the target"
NO_HISTORY = "the days before are missing"
INCOMPLETE = "predictors incomplete or invalid"


class Extras(NamedTuple):
    """What the shards keep of a target beside its values."""

    constants: Arrays
    coordinates: xr.Dataset | None = None


class TargetSource:
    description: str
    shape: tuple[int, ...] = ()  # of one day
    manifest = Manifest()  # what it adds to that of the shards

    def read(self, days: np.ndarray) -> np.ndarray:
        """The target of each of rising `days`, with NaN where there is no record."""
        raise NotImplementedError

    def summarise(self, y: Tally) -> str:
        return f"{int(y.total)} events"

    def extras(self, training: Tally) -> Extras:
        """Refuses a target that does not go with the predictors."""
        return Extras({})


class _Stretch(NamedTuple):
    """The days that one part is meant to hold."""

    number: int
    split: str
    days: np.ndarray


class DaySources(Sources):
    def __init__(self, experiment: Experiment, task: Task, predictors: PredictorSource, target: TargetSource) -> None:
        self.experiment, self.task, self.predictors, self.target = experiment, task, predictors, target

    def describe(self) -> Manifest:
        return self.predictors.describe().changed(target=self.target.description, **self.target.manifest.given())

    def extent(self) -> Extent:
        stretches = self._divide()[0]
        training, test = (sum(len(s.days) for s in stretches if s.split == split) for split in SPLITS)
        return Extent(self.describe(), training, test, (training + test) * self._bytes_a_day())

    def count_points(self) -> int:
        training = np.concatenate([stretch.days for stretch in self._divide()[0] if stretch.split == "train"])
        y = self.target.read(np.unique(training[np.linspace(0, len(training) - 1, _DAYS_SAMPLED).astype(int)]))
        return int((~np.isnan(y)).any(axis=(0, 1)).sum())

    def write(self, writer: ShardWriter) -> Manifest:
        stretches, absent = self._divide()
        lead, count = self.experiment.target.lead_days, sum(len(stretch.days) for stretch in stretches)
        writer.check_disk(count * self._bytes_a_day())

        def targets_path(stretch: _Stretch) -> Path:
            return writer.folder / f"targets-{stretch.number}.safetensors"

        def read_target(stretch: _Stretch) -> np.ndarray:
            y = self.target.read(stretch.days)
            earlier = {"earlier": self.target.read(stretch.days - lead)} if lead else {}
            has_record = ~np.isnan(y).reshape(len(y), -1).all(axis=1)
            targets = {name: values[has_record].astype("f4") for name, values in {"y": y, **earlier}.items()}
            write_arrays(targets_path(stretch), targets)
            return has_record

        def write(stretch: _Stretch) -> dict[str, Any]:
            wanted, targets = stretch.days[recorded[stretch.number]], targets_path(stretch)
            return writer.part(
                stretch.number, lambda path: _write_part(path, self.predictors, wanted, lead, read_arrays(targets))
            )

        def tally(split: str, usable: list[np.ndarray]) -> Tally:
            of_split = (stretch for stretch in stretches if stretch.split == split)
            return Tally(read_arrays(targets_path(s))["y"][usable[s.number][recorded[s.number]]] for s in of_split)

        def check(usable: list[np.ndarray], gaps: Counter[str] | None = None) -> tuple[dict[str, Tally], Extras]:
            tallies = {split: tally(split, usable) for split in SPLITS}
            self._check(tallies, gaps)
            return tallies, self.target.extras(tallies["train"])

        recorded = writer.spread(stretches, read_target, 4 * count * math.prod(self.target.shape))
        writer.on_leader(lambda: check(recorded))  # before the predictors, which can take hours to read
        manifest = self.describe()  # here, so that the forks need not each find the missing cells
        summaries = writer.spread(stretches, write, count * self.predictors.bytes_read_a_day)
        kept = [np.isin(s.days, summary["days"]) for s, summary in zip(stretches, summaries, strict=True)]
        gaps = sum((Counter(summary["gaps"]) for summary in summaries), Counter[str]())
        used = _with_history(stretches, kept, manifest.days_before)
        tallies, extras = writer.on_leader(lambda: check(used, gaps))
        writer.on_leader(lambda: _write_extras(writer.folder, self.predictors, extras))

        splits = {}
        for split, y in tallies.items():
            numbers = [stretch.number for stretch in stretches if stretch.split == split]
            unrecorded = sum(int((~recorded[n]).sum()) for n in numbers)
            incomplete = sum(int((recorded[n] & ~kept[n]).sum()) for n in numbers)
            left_out = {NOT_IN_FILES: absent[split], NO_RECORD: unrecorded, INCOMPLETE: incomplete}
            if manifest.days_before:
                left_out[NO_HISTORY] = sum(int((kept[n] & ~used[n]).sum()) for n in numbers)
            splits[split] = SplitSummary(samples=y.days, target=self.target.summarise(y), left_out=left_out)
            reasons = "".join(f"; {count} left out: {reason}" for reason, count in left_out.items() if count)
            writer.note(f"{split}: {y.days} days, {splits[split].target}{reasons}")
        notes = self.predictors.notes(sum((Counter(summary.get("filled")) for summary in summaries), Counter[str]()))
        for note in [self.target.description, *notes]:
            writer.note(note)

        filled = [stretch for stretch in stretches if kept[stretch.number].any()]
        statistics = moments.merge([summaries[s.number]["moments"] for s in filled if s.split == "train"])
        parts = [Part(file=hdf5.part_name(s.number), split=s.split, samples=int(kept[s.number].sum())) for s in filled]
        return manifest.changed(splits=splits, notes=notes, statistics=Statistics(**statistics), parts=parts)

    def _bytes_a_day(self) -> int:
        """In the shards of all resolutions. The targets are kept once more until the shards are whole."""
        shape, copies = self.predictors.shape, 4 if self.experiment.target.lead_days else 2
        resized = sum(shape[0] * int(size) ** 2 for size in self.experiment.resolutions[1:])
        return 4 * (math.prod(shape) + resized + copies * math.prod(self.target.shape))

    def _divide(self) -> tuple[list[_Stretch], dict[str, int]]:
        """Stretches in the order of time, each within one split; and how many days of each split the files lack."""
        experiment, predictors = self.experiment, self.predictors
        lead, day_bytes = experiment.target.lead_days, 4 * (np.prod(predictors.shape) + np.prod(self.target.shape))
        length = int(np.clip(MOST_BYTES_A_PART // day_bytes, 1, MOST_DAYS_A_PART))
        wanted = {}
        for split in SPLITS:
            period = days.within(getattr(experiment.split, split), predictors.calendar)
            paired = period[np.isin(period - lead, period)]  # no pair reaches from one split into the other
            wanted[split] = days.in_months(paired, experiment.predictors.months, predictors.calendar)
        pieces, absent, everyday = [], {}, np.sort(np.concatenate(list(wanted.values())))
        held_months = days.stamps(everyday[predictors.has(everyday - lead)], predictors.calendar) // 100 % 100
        for split, other in zip(SPLITS, SPLITS[::-1], strict=True):
            present = wanted[split][predictors.has(wanted[split] - lead)]
            # Files of a season lack the rest of the year by design.
            months = days.stamps(wanted[split], predictors.calendar) // 100 % 100
            absent[split] = int(np.isin(months, held_months).sum()) - len(present)
            if not len(present):
                raise InputError(f"{self._period(split)} has no day in the predictor files: {predictors.spans()}.")
            interruptions = np.flatnonzero(np.diff(np.searchsorted(wanted[other], present))) + 1
            for unbroken in np.split(present, interruptions):
                pieces += [(split, piece) for piece in cut(unbroken, length)]
        pieces.sort(key=lambda piece: piece[1][0])
        return [_Stretch(number, *piece) for number, piece in enumerate(pieces)], absent

    def _check(self, tallies: dict[str, Tally], gaps: Counter[str] | None) -> None:
        """Refuse a split that is empty, or that nothing can be learned from."""
        hint = f"Target: {self.target.description}."
        if gaps:
            counts = ", ".join(f"'{name}' on {count} days" for name, count in gaps.items())
            hint = f"Steps or cells are missing or invalid for {counts}, and a day needs them all. {hint}"
        for split, fewest in zip(SPLITS, (FEWEST_TRAINING_DAYS, 1), strict=True):
            y = tallies[split]
            if y.days < fewest:
                raise InputError(f"{self._period(split)} has {y.days} usable days and needs {fewest}. {hint}")
            if split == "train" and (problem := self.task.check_learnable(y)):
                raise InputError(f"in {self._period(split)}, {problem}. {hint}")

    def _period(self, split: str) -> str:
        months = self.experiment.predictors.months
        chosen = "" if len(months) == 12 else f", months {months}"
        return f"split.{split} ({periods.describe(getattr(self.experiment.split, split))}{chosen})"


def _with_history(stretches: list[_Stretch], kept: list[np.ndarray], before: int) -> list[np.ndarray]:
    whole = {}
    for split in SPLITS:
        present = np.concatenate([s.days[kept[s.number]] for s in stretches if s.split == split])
        whole[split] = present[schema.has_history(present, before)]
    return [np.isin(stretch.days, whole[stretch.split]) for stretch in stretches]


def _write_extras(staging: Path, predictors: PredictorSource, extras: Extras) -> None:
    static = {f"static.{name}": field.values for name, field in predictors.static.items()}
    if static or extras.constants:
        write_arrays(staging / schema.CONSTANTS, static | extras.constants)
    if extras.coordinates is not None:
        with atomic.writing(staging / schema.COORDINATES) as temporary:
            extras.coordinates.to_netcdf(temporary, engine="netcdf4")


def _write_part(path: Path, predictors: PredictorSource, wanted: np.ndarray, lead: int, targets: Arrays) -> None:
    filled: dict[str, np.ndarray] = {}
    x = predictors.read(wanted - lead, filled)
    has_gap = ~np.isfinite(x).all(axis=tuple(range(2, x.ndim)))
    keep = ~has_gap.any(axis=1)
    x = x if keep.all() else x[keep]
    summary = {
        "days": wanted[keep].tolist(),
        "gaps": dict(zip(predictors.names, has_gap.sum(axis=0).tolist(), strict=True)),
        "filled": {name: int(was_filled[keep].sum()) for name, was_filled in filled.items()},
        "moments": moments.of(x) if len(x) else None,
    }
    hdf5.write_part(path, [x], predictors.shape, {name: y[keep] for name, y in targets.items()}, wanted[keep], summary)
