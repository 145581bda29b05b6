"""The test of climate invariance: the models trained in each climate, applied to the last climate's test period."""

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
    native: Verification, teams: Mapping[str, Team], draws: Mapping[str, int]
) -> tuple[list[dict[str, Any]], pd.DataFrame]:
    """Return a verdict for each model, other climate and pair of rungs, and a table of the eigenspectra.

    `native` has verified the last climate's models on that climate's test period.
    """
    shards, (*others, held_out), km = native.shards, teams, native.shards.manifest.rungs
    transferred = {name: Verification(shards, held_out, native.rows, True).run(teams[name], draws) for name in others}
    training = {name: _training_sums(shards, name) for name in teams}
    days, verdicts, spectra = int(native.groups.max()) + 1, [], []
    for model, members in teams[held_out].items():
        for way in native.ways:
            place = {"model": model, "start": km[way.start], "end": km[way.end]}
            true_variance = native.truth[way].by_day.variance(np.ones(days))
            for climate, verification in transferred.items():
                sides = [[side.of_member(way, model, k).by_day for k in members] for side in (verification, native)]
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
                fields: dict[str, FieldSums] = {tables.TRUTH: native.truth[way]}
                for name, verification in (transferred | {held_out: native}).items():
                    fields[f"trained in {name}"] = verification.models[way][model, ENSEMBLE]
                spectra += [tables.eigen(sums, True).assign(source=name, **place) for name, sums in fields.items()]
    return verdicts, pd.concat(spectra) if spectra else pd.DataFrame(columns=["model"])


def notes(verdicts: list[dict[str, Any]]) -> list[str]:
    lines: dict[str, list[str]] = {}
    for entry in verdicts:
        who = "Climate invariance of {model}, {climate} against {against}: {verdict}".format_map(entry)
        size = f" by {entry['ratio'] - 1:+.1%} of the variance" if entry["verdict"] == BREAKS else ""
        lines.setdefault(who, []).append(f"{entry['start']:g} to {entry['end']:g} km{size}")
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
    """Return the sums of the true rain over a climate's training period, for each rung."""
    verification = Verification(shards, climate, shards.rows_of(climate, "train"))
    shapes = [verification.steps[0].shape, *(step.fine_shape for step in verification.steps)]
    sums = [FieldSums(verification.groups, (np.zeros(rows), np.zeros(columns))) for rows, columns in shapes]
    for samples in verification.pieces(np.arange(len(verification.rows)), 1):
        for rung, of_rung in enumerate(sums):
            of_rung.add(samples, shards.rung(rung, verification.rows[samples])[:, None])
    return [of_rung.by_day for of_rung in sums]
