"""The unit that makes the shards of a task whose samples are days."""

import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcml.chunks import cut
from hpcml.data import days
from hpcml.data.predictors.source import PredictorSource
from hpcml.data.shards import blocks, hdf5, moments, schema
from hpcml.data.shards.files import ShardFiles
from hpcml.data.shards.tally import Tally
from hpcml.errors import InputError
from hpcml.experiment import Experiment, periods
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.preprocess.sharding import MOST_BYTES_A_PART, SPLITS, Preprocess
from hpcml.store import atomic
from hpcml.store.arrays import read_arrays, write_arrays
from hpcml.tasks import DAILY_TASKS
from hpcml.tasks.common.task import Arrays, Extras
from hpcml.workers.worker import Seat

MOST_DAYS_A_PART = 128
FEWEST_TRAINING_DAYS = 4 * blocks.FOLDS
_DAYS_SAMPLED = 8

NOT_IN_FILES = "not in the predictor files"
NO_RECORD = "no record of the target"
NO_HISTORY = "the days before are missing"
INCOMPLETE = "predictors incomplete or invalid"


class Sources:
    def __init__(self, experiment: Experiment, predictor_paths: list[Path], target_paths: list[Path]) -> None:
        self.predictors = PredictorSource(predictor_paths, experiment.predictors)
        self.target = DAILY_TASKS[experiment.task].open_target(experiment, target_paths, self.predictors)


class Part(NamedTuple):
    number: int
    split: str
    days: np.ndarray


class PreprocessDays(Preprocess[Sources]):
    @staticmethod
    def open(experiment: Experiment, paths: dict[str, list[Path]]) -> Sources:
        return Sources(experiment, paths["predictor"], paths["target"])

    def check_model_sizes(self) -> None:
        plan = self.plan
        models = {member.model.name: member.model for member in members_of(plan) if not member.files.has_work()}
        if self.sources:
            shape, target = self.sources.predictors.shape, self.sources.target
            DAILY_TASKS[plan.experiment.task].check_sizes(
                list(models.values()), shape, target.shape, partial(self._count_points, self.sources)
            )
        elif files := ShardFiles(plan.folder, SOURCE_GRID).manifest:
            stored = schema.Schema(files, plan.folder.shards(SOURCE_GRID))
            DAILY_TASKS[plan.experiment.task].check_sizes(
                list(models.values()), files["shape"], files.get("target_shape", ()), lambda: len(stored.points)
            )

    def _count_points(self, sources: Sources) -> int:
        """Those with a value on a few of the training days, so no more than models will predict."""
        training = np.concatenate([part.days for part in self._divide(sources)[0] if part.split == "train"])
        y = sources.target.read(np.unique(training[np.linspace(0, len(training) - 1, _DAYS_SAMPLED).astype(int)]))
        return int((~np.isnan(y)).any(axis=(0, 1)).sum())

    def _from_sources(self, staging: Path, seat: Seat) -> dict[str, Any]:
        plan = self.plan
        sources = seat.replicas.on_leader(self._open_sources)
        parts, absent = self._divide(sources)
        lead, count = plan.experiment.target.lead_days, sum(len(part.days) for part in parts)
        seat.replicas.on_leader(lambda: self._check_disk(staging, count * self._bytes_a_day(sources)))

        def look(part: Part) -> np.ndarray:
            y = sources.target.read(part.days)
            earlier = {"earlier": sources.target.read(part.days - lead)} if lead else {}
            has_record = ~np.isnan(y).reshape(len(y), -1).all(axis=1)
            targets = {name: values[has_record].astype("f4") for name, values in {"y": y, **earlier}.items()}
            write_arrays(_targets_path(staging, part), targets)
            return has_record

        def write(part: Part) -> dict[str, Any]:
            wanted = part.days[recorded[part.number]]
            return self._part(
                part.number,
                staging,
                lambda path: _write_part(path, sources.predictors, wanted, lead, _read_targets(staging, part)),
            )

        def tally(split: str, usable: list[np.ndarray]) -> Tally:
            own = (part for part in parts if part.split == split)
            return Tally(_read_targets(staging, p)["y"][usable[p.number][recorded[p.number]]] for p in own)

        def check(usable: list[np.ndarray], gaps: Counter[str] | None = None) -> tuple[dict[str, Tally], Extras]:
            tallies = {split: tally(split, usable) for split in SPLITS}
            self._check(sources, tallies, gaps)
            return tallies, sources.target.extras(tallies["train"])

        recorded = self._spread(seat, parts, look, 4 * count * math.prod(sources.target.shape))
        seat.replicas.on_leader(lambda: check(recorded))  # before the predictors, which can take hours to read
        described = sources.predictors.describe()  # here, so that the forks need not each find the missing cells
        summaries = self._spread(seat, parts, write, count * sources.predictors.bytes_read_a_day)
        kept = [np.isin(part.days, summary["days"]) for part, summary in zip(parts, summaries, strict=True)]
        gaps = sum((Counter(summary["gaps"]) for summary in summaries), Counter[str]())
        before = schema.days_before(sources.target.manifest, sources.predictors.steps)
        used = _with_history(parts, kept, before)
        tallies, extras = seat.replicas.on_leader(lambda: check(used, gaps))
        seat.replicas.on_leader(lambda: _write_extras(staging, sources.predictors, extras))

        account = {}
        for split in SPLITS:
            own = [part.number for part in parts if part.split == split]
            y = tallies[split]
            unrecorded = sum(int((~recorded[n]).sum()) for n in own)
            incomplete = sum(int((recorded[n] & ~kept[n]).sum()) for n in own)
            left_out = {NOT_IN_FILES: absent[split], NO_RECORD: unrecorded, INCOMPLETE: incomplete}
            left_out |= {NO_HISTORY: sum(int((kept[n] & ~used[n]).sum()) for n in own)} if before else {}
            account[split] = {
                "samples": y.days,
                "target": DAILY_TASKS[plan.experiment.task].summarise(y),
                "left_out": left_out,
            }
            reasons = "".join(f"; {count} left out: {reason}" for reason, count in left_out.items() if count)
            seat.progress.note(f"{split}: {y.days} days, {account[split]['target']}{reasons}")
        mended = sum((Counter(summary.get("filled")) for summary in summaries), Counter[str]())
        notes = sources.predictors.notes(mended)
        for note in [sources.target.description, *notes]:
            seat.progress.note(note)

        filled = [part for part in parts if kept[part.number].any()]
        return {
            "shape": sources.predictors.shape,
            **described,
            "target": sources.target.description,
            **sources.target.manifest,
            "splits": account,
            "notes": notes,
            "statistics": moments.merge([summaries[p.number]["moments"] for p in filled if p.split == "train"]),
            "parts": [
                {"file": hdf5.part_name(p.number), "split": p.split, "samples": int(kept[p.number].sum())}
                for p in filled
            ],
        }

    def _bytes_a_day(self, sources: Sources) -> int:
        """In the shards of all resolutions. The targets are kept once more until the shards are whole."""
        shape, copies = sources.predictors.shape, 4 if self.plan.experiment.target.lead_days else 2
        resized = sum(shape[0] * int(size) ** 2 for size in self.resolutions[1:])
        return 4 * (math.prod(shape) + resized + copies * math.prod(sources.target.shape))

    def _divide(self, sources: Sources) -> tuple[list[Part], dict[str, int]]:
        """Parts in the order of time, each within one split; and how many days of each split the files lack."""
        experiment, predictors = self.plan.experiment, sources.predictors
        lead, day_bytes = experiment.target.lead_days, 4 * (np.prod(predictors.shape) + np.prod(sources.target.shape))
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
            for stretch in np.split(present, interruptions):
                pieces += [(split, piece) for piece in cut(stretch, length)]
        pieces.sort(key=lambda piece: piece[1][0])
        return [Part(number, *piece) for number, piece in enumerate(pieces)], absent

    def _check(self, sources: Sources, tallies: dict[str, Tally], gaps: Counter[str] | None) -> None:
        """Refuse a split that is empty, or that nothing can be learned from."""
        hint = f"Target: {sources.target.description}."
        if gaps:
            counts = ", ".join(f"'{name}' on {count} days" for name, count in gaps.items())
            hint = f"Steps or cells are missing or invalid for {counts}, and a day needs them all. {hint}"
        for split, fewest in zip(SPLITS, (FEWEST_TRAINING_DAYS, 1), strict=True):
            y = tallies[split]
            if y.days < fewest:
                raise InputError(f"{self._period(split)} has {y.days} usable days and needs {fewest}. {hint}")
            if split == "train" and (problem := self.plan.task.check_learnable(y)):
                raise InputError(f"in {self._period(split)}, {problem}. {hint}")

    def _period(self, split: str) -> str:
        experiment = self.plan.experiment
        months = "" if len(experiment.predictors.months) == 12 else f", months {experiment.predictors.months}"
        return f"split.{split} ({periods.describe(getattr(experiment.split, split))}{months})"


def _with_history(parts: list[Part], kept: list[np.ndarray], before: int) -> list[np.ndarray]:
    whole = {}
    for split in SPLITS:
        own = np.concatenate([part.days[kept[part.number]] for part in parts if part.split == split])
        whole[split] = own[schema.has_history(own, before)]
    return [np.isin(part.days, whole[part.split]) for part in parts]


def _targets_path(staging: Path, part: Part) -> Path:
    return staging / f"targets-{part.number}.safetensors"


def _read_targets(staging: Path, part: Part) -> Arrays:
    return read_arrays(_targets_path(staging, part))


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
        "filled": {name: int(own[keep].sum()) for name, own in filled.items()},
        "moments": moments.of(x) if len(x) else None,
    }
    hdf5.write_part(path, [x], predictors.shape, {name: y[keep] for name, y in targets.items()}, wanted[keep], summary)
