"""The test of climate invariance: each climate's models on the held-out input of the last climate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.ladder import tables
from hpcml.tasks.ladder.data.shards import RungShards
from hpcml.tasks.ladder.verification import Team, Verification, Way
from hpcml.verify import invariance
from hpcml.verify.draws import FieldSums
from hpcml.verify.invariance import FEWEST_DAYS, FEWEST_MEMBERS, DaySums

BREAKS, HOLDS = "breaks", "no break found"


def compare(
    own: Verification, teams: Mapping[str, Team], draws: Mapping[str, int]
) -> tuple[list[dict[str, Any]], pd.DataFrame]:
    """From the last climate's own trial: a verdict for each model, other climate and way; and their eigenspectra."""
    shards, (*others, held_out), km = own.shards, teams, own.shards.manifest.rungs
    trials = {name: Verification(shards, held_out, own.rows, True).run(teams[name], draws) for name in others}
    training = {name: _training_sums(shards, name) for name in teams}
    days, verdicts, spectra = int(own.groups.max()) + 1, [], []
    for model, members in teams[held_out].items():
        for way in own.ways:
            place = {"model": model, "start": km[way.start], "end": km[way.end]}
            true_variance = own.truth[way].by_day.variance(np.ones(days))
            for climate, trial in trials.items():
                sides = [[one.of_member(way, model, k).by_day for k in members] for one in (trial, own)]
                learned = [(training[name][way.end], training[name][way.start]) for name in (climate, held_out)]
                found = invariance.compare(sides[0], sides[1], learned)
                shares = [DaySums.pooled(side).variance(np.ones(days)) / true_variance for side in sides]
                fewest = min(len(fine.samples) for fine, _ in learned)
                numbers = found._asdict() | {"share": shares[0], "own_share": shares[1]}
                verdicts.append(
                    place
                    | {"climate": climate, "against": held_out, "verdict": _verdict(found, days, fewest, len(members))}
                    | {key: float(value) if np.isfinite(value) else None for key, value in numbers.items()}
                )
            if way == Way(len(km) - 2, len(km) - 1):
                fields: dict[str, FieldSums] = {tables.TRUTH: own.truth[way]}
                for name, trial in (trials | {held_out: own}).items():
                    fields[f"trained in {name}"] = trial.models[way][model, ENSEMBLE]
                spectra += [tables.eigen(sums, True).assign(source=name, **place) for name, sums in fields.items()]
    return verdicts, pd.concat(spectra) if spectra else pd.DataFrame(columns=["model"])


def notes(verdicts: list[dict[str, Any]]) -> list[str]:
    lines: dict[str, list[str]] = {}
    for own in verdicts:
        who = f"Climate invariance of {own['model']}, {own['climate']} against {own['against']}: {own['verdict']}"
        lines.setdefault(who, []).append(f"{own['start']:g} to {own['end']:g} km")
    return [f"{who} ({', '.join(ways)})." for who, ways in lines.items()]


def _verdict(found: invariance.Comparison, days: int, training_days: int, members: int) -> str:
    if days < FEWEST_DAYS:
        return f"no verdict from {days} held-out simulations or rain days, since {FEWEST_DAYS} are needed"
    if training_days < FEWEST_DAYS:
        return f"no verdict from {training_days} simulations or rain days to train on, since {FEWEST_DAYS} are needed"
    if members < FEWEST_MEMBERS:
        return f"no verdict from {members} members, since {FEWEST_MEMBERS} are needed"
    return BREAKS if found.p < 0.05 else HOLDS if found.p >= 0.05 else "no verdict, since too few days have rain"


def _training_sums(shards: RungShards, climate: str) -> list[DaySums]:
    """Of each rung."""
    trial = Verification(shards, climate, shards.rows_of(climate, "train"))
    shapes = [trial.steps[0].shape, *(step.fine_shape for step in trial.steps)]
    sums = [FieldSums(trial.groups, (np.zeros(rows), np.zeros(columns))) for rows, columns in shapes]
    for samples in trial.pieces(np.arange(len(trial.rows)), 1):
        for rung, own in enumerate(sums):
            own.add(samples, shards.rung(rung, trial.rows[samples])[:, None])
    return [own.by_day for own in sums]
