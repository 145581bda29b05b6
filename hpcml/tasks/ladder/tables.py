"""The numbers behind a ladder's figures."""

from itertools import product

import numpy as np
import pandas as pd

from hpcml.data import days
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.ladder.verification import REFERENCE, Team, Verification, Way
from hpcml.verify import spatial
from hpcml.verify.draws import QUANTILES, THRESHOLDS, WINDOWS, FieldSums

TRUTH = "truth"


def details(trial: Verification, way: Way, km: float) -> dict[str, pd.DataFrame]:
    """Each has the columns `source`, `x` and `y`."""
    models = {name: own for (name, member), own in trial.models[way].items() if member == ENSEMBLE and name != "blend"}
    fields: dict[str, FieldSums] = {TRUTH: trial.truth[way], **models}
    whole = np.ones((1, trial.groups.max() + 1))
    lines = {
        "spectra": {name: {"x": own.wavelengths * km, "y": own.power} for name, own in fields.items()},
        "quantiles": {name: {"x": QUANTILES, "y": own.quantiles(QUANTILES, whole)[0]} for name, own in fields.items()},
        "eigenspectra": {name: eigen(own, name == TRUTH) for name, own in fields.items()},
        "fractions": {
            name: [
                {"threshold": threshold, "x": window * km, "y": own.fractions_skill(threshold, window, whole)[0]}
                for threshold, window in product(THRESHOLDS, WINDOWS)
            ]
            for name, own in models.items()
        },
        "ranks": {
            name: {"x": np.arange(len(ranks)), "y": ranks / max(ranks.sum(), 1)}
            for name, own in models.items()
            if (ranks := own.sums["ranks"]).ndim
        },
    }
    return {
        kind: pd.concat(pd.DataFrame(line).assign(source=name) for name, line in own.items())
        for kind, own in lines.items()
        if own
    }


def eigen(sums: FieldSums, with_band: bool) -> pd.DataFrame:
    variances, spread = spatial.eigenspectrum(np.array(sums.kept), resamples=200 * with_band)
    return pd.DataFrame({"x": np.arange(len(variances)) + 1, "y": variances, "band": 1.5 * spread})


def example(trial: Verification, team: Team, date: str | None) -> pd.DataFrame:
    """One wet sample, by default or from `date` on: the truth, and each model's chain from the coarsest rung."""
    shards, rows, manifest = trial.shards, trial.rows, trial.shards.manifest
    calendar = list(manifest.climates.values())[-1].calendar
    if date:
        known = np.unique(shards.days[rows])
        rows = rows[shards.days[rows] == known[days.nearest(known, date, calendar)]]
    amounts = np.nansum(shards.rung(0, rows), axis=(1, 2))
    row = rows[np.argsort(amounts)[[int(0.95 * len(rows))]]]
    rungs = [shards.rung(rung, row) for rung in range(len(trial.steps) + 1)]
    chains = {TRUTH: [own[0] for own in rungs]}
    for name, members in team.items():
        climb = next(iter(members.values())).climb(0, trial.steps, rungs[0], shards.keys[row], 1)
        chains[name] = [rungs[0][0], *(own[0, 0] for own in climb)]
    chains[REFERENCE] = [rungs[0][0], *(trial.ways[Way(0, end)].bilinear(rungs[0])[0] for end in range(1, len(rungs)))]
    return pd.concat(
        pd.DataFrame(field).rename_axis("row").reset_index().melt("row", var_name="column").assign(source=name, km=km)
        for name, fields in chains.items()
        for km, field in zip(manifest.rungs, fields, strict=True)
    ).assign(date=days.spell(shards.days[row[0]], calendar))
