"""The unit that makes a ladder's shards."""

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
from hpcml.errors import InputError, naming
from hpcml.experiment.ladder import LadderExperiment
from hpcml.pipeline.preprocess.sharding import MOST_BYTES_A_PART, SPLITS, Preprocess
from hpcml.store import atomic
from hpcml.tasks.ladder.data.rungs import Rungs, same_hours
from hpcml.tasks.ladder.data.shards import dataset_of
from hpcml.workers.worker import Seat

FEWEST_TRAINING_SAMPLES = 20


class Part(NamedTuple):
    number: int
    climate: str
    split: str
    samples: np.ndarray


class PreprocessRungs(Preprocess[dict[str, Rungs]]):
    @staticmethod
    def open(experiment: LadderExperiment, paths: dict[str, list[Path]]) -> dict[str, Rungs]:
        climates = {}
        for name in experiment.files:
            with naming(f"climates.{name}") if name else nullcontext():
                climates[name] = rungs = Rungs(experiment, name)
                groups, folds = (
                    len(set(rungs.groups[rungs.splits == "train"])),
                    min(experiment.train.members, blocks.FOLDS),
                )
                if experiment.train.validation == "folds" and groups < max(2, folds):
                    raise InputError(
                        f"split.train holds {groups} simulations or rain days, and the members' validation folds need "
                        f'{max(2, folds)}. Give more, train fewer members, or set train.validation = "none".'
                    )
        if {name: find_files(patterns) for name, patterns in experiment.inputs.items()} != paths:
            raise InputError("files came or went while the run was opening them. Run it again.")
        same_hours({name: rungs.hours for name, rungs in climates.items()})
        *others, held_out = climates
        finest = {name: set(paths[f"{name} {experiment.spacings[-1]:g} km".strip()]) for name in climates}
        tested = climates[held_out].seconds[climates[held_out].splits == "test"]
        for name in (name for name in others if finest[name] & finest[held_out]):
            if np.isin(climates[name].seconds[climates[name].splits == "train"], tested).any():
                raise InputError(f"climates: {name} would train on the test period of {held_out}, in the same files.")
        return climates

    def _from_sources(self, staging: Path, seat: Seat) -> dict[str, Any]:
        plan = self.plan
        assert isinstance(plan.experiment, LadderExperiment)
        climates = seat.replicas.on_leader(self._open_sources)
        parts = _divide(climates)
        size = sum(
            4 * len(part.samples) * math.prod(own.shape) for part in parts for own in climates[part.climate].frames
        )
        seat.replicas.on_leader(lambda: self._check_disk(staging, size))

        def write(part: Part) -> dict[str, Any]:
            return self._part(
                part.number, staging, lambda path: _write_part(path, climates[part.climate], part.samples)
            )

        summaries = self._spread(seat, parts, write, size)
        described = {name: _describe(rungs) for name, rungs in climates.items()}
        for name, rungs in climates.items():
            for split in SPLITS:
                own = [summaries[part.number] for part in parts if (part.climate, part.split) == (name, split)]
                described[name]["splits"][split] = account = _account(own, int((rungs.splits == split).sum()))
                text = f"{name} {split}: {account['samples']} samples of {account['groups']} simulations or rain days"
                seat.replicas.on_leader(partial(_check, text.strip(), split, account))
                seat.progress.note(f"{text}, {account['mean']:.3g} mm/h on average".strip())
            if rungs.hours:
                seat.progress.note(f"{name} rain is taken to be a mean over {rungs.hours:g} h".strip())
            if rungs.unpaired:
                seat.progress.note(f"{name} {rungs.unpaired} samples are left out, since a rung lacks them".strip())

        held_out = list(climates.values())[-1]
        seat.replicas.on_leader(lambda: _write_coordinates(staging, held_out))
        variables = plan.experiment.target.variables
        return {
            "name": variables[0] if len(variables) == 1 else "pr",
            "rungs": plan.experiment.spacings,
            "shape": [1, *held_out.frames[-1].shape],
            "dimensions": held_out.frames[-1].dimensions,
            "climates": described,
            "hours": held_out.hours,
            # One scale for all climates, so that their networks differ in nothing but their samples.
            "mean": float(np.mean([own["splits"]["train"]["mean"] for own in described.values()])),
            "parts": [
                {"file": hdf5.part_name(p.number), "climate": p.climate, "split": p.split, "samples": own["samples"]}
                for p, own in zip(parts, summaries, strict=True)
                if own["samples"]
            ],
        }


def _divide(climates: dict[str, Rungs]) -> list[Part]:
    parts: list[Part] = []
    for name, rungs in climates.items():
        length = max(1, MOST_BYTES_A_PART // (8 * int(np.prod(rungs.frames[-1].shape))))
        for split in SPLITS:
            for samples in cut(np.flatnonzero(rungs.splits == split), length):
                parts.append(Part(len(parts), name, split, samples))
    return parts


def _write_part(path: Path, rungs: Rungs, samples: np.ndarray) -> None:
    fields = rungs.read(samples)
    keep = ~np.isnan(fields[-1]).all(axis=(1, 2))
    fields, samples = [own[keep] for own in fields], samples[keep]
    day, second = np.divmod(rungs.seconds[samples], days.DAY)
    others = {dataset_of(rung): own for rung, own in enumerate(fields) if rung}
    others |= {"second": second, "twin": rungs.twin[samples], "group": rungs.groups[samples]}
    summary = {
        "samples": len(samples),
        "groups": np.unique(rungs.groups[samples]).tolist(),
        "cells": int((~np.isnan(fields[-1])).sum()),
        "total": float(np.nansum(fields[-1], dtype=float)),
    }
    hdf5.write_part(path, fields[:1], fields[0].shape[1:], others, day, summary)


def _describe(rungs: Rungs) -> dict[str, Any]:
    steps = [
        {"shape": step.shape, "ratio": step.ratio, "conserves": step.conserves}
        | {"rows": step.positions[0].tolist(), "columns": step.positions[1].tolist()}
        for step in rungs.steps
    ]
    outlines = [frame.outline for frame in rungs.frames]
    return {"calendar": rungs.calendar, "outlines": outlines, "steps": steps, "unpaired": rungs.unpaired, "splits": {}}


def _account(summaries: list[dict[str, Any]], offered: int) -> dict[str, Any]:
    samples, cells, total = (sum(own[key] for own in summaries) for key in ("samples", "cells", "total"))
    groups = len({group for own in summaries for group in own["groups"]})
    return {"samples": samples, "groups": groups, "mean": total / max(1, cells), "missing": offered - samples}


def _check(text: str, split: str, account: dict[str, Any]) -> None:
    if account["samples"] < (fewest := FEWEST_TRAINING_SAMPLES if split == "train" else 2):
        raise InputError(f"{text} have values, and {fewest} samples are needed.")
    if not account["mean"]:
        raise InputError(f"{text} are all dry.")


def _write_coordinates(staging: Path, rungs: Rungs) -> None:
    with atomic.writing(staging / schema.COORDINATES) as temporary:
        rungs.frames[-1].coordinates.to_netcdf(temporary, engine="netcdf4")
