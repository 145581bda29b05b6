"""Making a ladder's shards."""

import math
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hpcml.chunks import cut
from hpcml.data import days
from hpcml.data.files.netcdf import find_files
from hpcml.data.shards import blocks, hdf5, schema
from hpcml.data.shards.manifest import ClimateSummary, Manifest, Part, SplitSummary, StepGrid
from hpcml.errors import InputError, naming
from hpcml.experiment.ladder import LadderExperiment
from hpcml.store import atomic
from hpcml.tasks.common.sources import MOST_BYTES_A_PART, SPLITS, Extent, ShardWriter, Sources
from hpcml.tasks.ladder.data.rungs import Rungs, same_hours
from hpcml.tasks.ladder.data.shards import dataset_of

FEWEST_TRAINING_SAMPLES = 20


class _Stretch(NamedTuple):
    """The samples for one shard file."""

    number: int
    climate: str
    split: str
    samples: np.ndarray


class RungSources(Sources):
    def __init__(self, experiment: LadderExperiment, paths: dict[str, list[Path]]) -> None:
        self.experiment, self.climates = experiment, {name: _open(experiment, name) for name in experiment.files}
        if {name: find_files(patterns) for name, patterns in experiment.inputs.items()} != paths:
            raise InputError("files came or went while the run was opening them. Run it again.")
        climates = self.climates
        same_hours({name: rungs.hours for name, rungs in climates.items()})
        *others, held_out = climates
        finest = {name: set(paths[f"{name} {experiment.spacings[-1]:g} km".strip()]) for name in climates}
        tested = climates[held_out].seconds[climates[held_out].splits == "test"]
        for name in (name for name in others if finest[name] & finest[held_out]):
            if np.isin(climates[name].seconds[climates[name].splits == "train"], tested).any():
                raise InputError(f"climates: {name} would train on the test period of {held_out}, in the same files.")

    def extent(self) -> Extent:
        stretches, shape = _divide(self.climates), (1, *list(self.climates.values())[-1].grids[-1].shape)
        training, test = (sum(len(s.samples) for s in stretches if s.split == split) for split in SPLITS)
        cells = sum(
            len(s.samples) * math.prod(grid.shape) for s in stretches for grid in self.climates[s.climate].grids
        )
        return Extent(Manifest(shape=shape, target_shape=shape), training, test, 4 * cells)

    def write(self, writer: ShardWriter) -> Manifest:
        climates, stretches = self.climates, _divide(self.climates)
        size = self.extent().shard_bytes
        writer.check_disk(size)

        def write(stretch: _Stretch) -> dict[str, Any]:
            return writer.part(stretch.number, partial(_write_part, climates[stretch.climate], stretch.samples))

        summaries, described = writer.spread(stretches, write, size), {}
        for name, rungs in climates.items():
            splits = {}
            for split in SPLITS:
                of_split = [summaries[s.number] for s in stretches if (s.climate, s.split) == (name, split)]
                splits[split] = summary = _summarise(of_split, int((rungs.splits == split).sum()))
                text = f"{name} {split}: {summary.samples} samples of {summary.groups} simulations or rain days".strip()
                writer.on_leader(partial(_check, text, split, summary))
                writer.note(f"{text}, {summary.mean:.3g} mm/h on average")
            described[name] = _describe(rungs, splits)
            if rungs.hours:
                writer.note(f"{name} rain is taken to be a mean over {rungs.hours:g} h".strip())
            if rungs.unpaired:
                writer.note(f"{name} {rungs.unpaired} samples are left out, since a rung lacks them".strip())

        held_out, variables = list(climates.values())[-1], self.experiment.target.variables
        writer.on_leader(lambda: _write_coordinates(writer.folder, held_out))
        return Manifest(
            name=variables[0] if len(variables) == 1 else "pr",
            rungs=self.experiment.spacings,
            shape=(1, *held_out.grids[-1].shape),
            dimensions=list(held_out.grids[-1].dimensions),
            climates=described,
            hours=held_out.hours,
            # One scale for all climates, so that their networks differ in nothing but their samples.
            mean=float(np.mean([climate.splits["train"].mean for climate in described.values()])),
            parts=[
                Part(file=hdf5.part_name(s.number), climate=s.climate, split=s.split, samples=summary["samples"])
                for s, summary in zip(stretches, summaries, strict=True)
                if summary["samples"]
            ],
        )


def _open(experiment: LadderExperiment, climate: str) -> Rungs:
    with naming(f"climates.{climate}") if climate else nullcontext():
        rungs = Rungs(experiment, climate)
        groups = len(set(rungs.groups[rungs.splits == "train"]))
        needed = max(2, min(experiment.train.members, blocks.FOLDS))
        if experiment.train.validation == "folds" and groups < needed:
            raise InputError(
                f"split.train holds {groups} simulations or rain days, and the members' validation folds need "
                f'{needed}. Give more, train fewer members, or set train.validation = "none".'
            )
    return rungs


def _divide(climates: dict[str, Rungs]) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    for name, rungs in climates.items():
        length = max(1, MOST_BYTES_A_PART // (8 * int(np.prod(rungs.grids[-1].shape))))
        for split in SPLITS:
            for samples in cut(np.flatnonzero(rungs.splits == split), length):
                stretches.append(_Stretch(len(stretches), name, split, samples))
    return stretches


def _write_part(rungs: Rungs, samples: np.ndarray, path: Path) -> None:
    fields = rungs.read(samples)
    keep = ~np.isnan(fields[-1]).all(axis=(1, 2))
    fields, samples = [rain[keep] for rain in fields], samples[keep]
    day, second = np.divmod(rungs.seconds[samples], days.DAY)
    others = {dataset_of(rung): rain for rung, rain in enumerate(fields) if rung}
    others |= {"second": second, "twin": rungs.twin[samples], "group": rungs.groups[samples]}
    summary = {
        "samples": len(samples),
        "groups": np.unique(rungs.groups[samples]).tolist(),
        "cells": int((~np.isnan(fields[-1])).sum()),
        "total": float(np.nansum(fields[-1], dtype=float)),
    }
    hdf5.write_part(path, fields[:1], fields[0].shape[1:], others, day, summary)


def _describe(rungs: Rungs, splits: dict[str, SplitSummary]) -> ClimateSummary:
    steps = [
        StepGrid(
            shape=step.shape, ratio=step.ratio, conserves=step.conserves, rows=rows.tolist(), columns=columns.tolist()
        )
        for step in rungs.steps
        for rows, columns in [step.positions]
    ]
    outlines = [grid.outline for grid in rungs.grids]
    return ClimateSummary(
        calendar=rungs.calendar, outlines=outlines, steps=steps, unpaired=rungs.unpaired, splits=splits
    )


def _summarise(summaries: list[dict[str, Any]], offered: int) -> SplitSummary:
    samples, cells, total = (sum(summary[key] for summary in summaries) for key in ("samples", "cells", "total"))
    groups = len({group for summary in summaries for group in summary["groups"]})
    return SplitSummary(samples=samples, groups=groups, mean=total / max(1, cells), missing=offered - samples)


def _check(text: str, split: str, summary: SplitSummary) -> None:
    if summary.samples < (fewest := FEWEST_TRAINING_SAMPLES if split == "train" else 2):
        raise InputError(f"{text} have values, and {fewest} samples are needed.")
    if not summary.mean:
        raise InputError(f"{text} are all dry.")


def _write_coordinates(staging: Path, rungs: Rungs) -> None:
    with atomic.writing(staging / schema.COORDINATES) as temporary:
        rungs.grids[-1].coordinates.to_netcdf(temporary, engine="netcdf4")
