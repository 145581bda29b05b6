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


def details(verification: Verification, way: Way, km: float) -> dict[str, pd.DataFrame]:
    """Return the spectra, quantiles, fractions skill and ranks as tables with the columns `source`, `x` and `y`."""
    of_way = verification.models[way]
    models = {name: sums for (name, member), sums in of_way.items() if member == ENSEMBLE and name != "blend"}
    fields: dict[str, FieldSums] = {TRUTH: verification.truth[way], **models}
    whole = np.ones((1, verification.groups.max() + 1))
    lines = {
        "spectra": {name: {"x": sums.wavelengths * km, "y": sums.power} for name, sums in fields.items()},
        "quantiles": {name: {"x": QUANTILES, "y": fields[name].quantiles(QUANTILES, whole)[0]} for name in fields},
        "eigenspectra": {name: eigen(sums, name == TRUTH) for name, sums in fields.items()},
        "fractions": {
            name: [
                {"threshold": threshold, "x": window * km, "y": sums.fractions_skill(threshold, window, whole)[0]}
                for threshold, window in product(THRESHOLDS, WINDOWS)
            ]
            for name, sums in models.items()
        },
        "ranks": {
            name: {"x": np.arange(len(ranks)), "y": ranks / max(ranks.sum(), 1)}
            for name, sums in models.items()
            if (ranks := sums.sums["ranks"]).ndim
        },
    }
    return {
        kind: pd.concat(pd.DataFrame(line).assign(source=name) for name, line in by_source.items())
        for kind, by_source in lines.items()
        if by_source
    }


def eigen(sums: FieldSums, with_band: bool) -> pd.DataFrame:
    variances, spread = spatial.eigenspectrum(np.array(sums.kept), resamples=200 * with_band)
    return pd.DataFrame({"x": np.arange(len(variances)) + 1, "y": variances, "band": 1.5 * spread})


def example(verification: Verification, team: Team, date: str | None) -> pd.DataFrame:
    """Tabulate one wet sample, near `date` if given: the truth, and each model's draw from the coarsest rung."""
    shards, rows, manifest = verification.shards, verification.rows, verification.shards.manifest
    calendar = list(manifest.climates.values())[-1].calendar
    if date:
        known = np.unique(shards.days[rows])
        rows = rows[shards.days[rows] == known[days.nearest(known, date, calendar)]]
    amounts = np.nansum(shards.rung(0, rows), axis=(1, 2))
    row = rows[np.argsort(amounts)[[int(0.95 * len(rows))]]]
    rungs = [shards.rung(rung, row) for rung in range(len(verification.steps) + 1)]
    chains = {TRUTH: [rain[0] for rain in rungs]}
    for name, members in team.items():
        climb = next(iter(members.values())).climb(0, verification.steps, rungs[0], shards.keys[row], 1)
        chains[name] = [rungs[0][0], *(rain[0, 0] for rain in climb)]
    interpolated = (verification.ways[Way(0, end)].bilinear(rungs[0])[0] for end in range(1, len(rungs)))
    chains[REFERENCE] = [rungs[0][0], *interpolated]
    return pd.concat(
        pd.DataFrame(field).rename_axis("row").reset_index().melt("row", var_name="column").assign(source=name, km=km)
        for name, fields in chains.items()
        for km, field in zip(manifest.rungs, fields, strict=True)
    ).assign(date=days.spell(shards.days[row[0]], calendar))
