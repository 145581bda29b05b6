"""A ladder's pictures, from its stored tables."""

import pandas as pd

from hpcml.plots import rain
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import Picture
from hpcml.tasks.ladder.tables import TRUTH
from hpcml.verify.draws import DRY, THRESHOLDS

_BAND = "A band is 1.5 standard deviations over 200 resamplings of the samples."
_EIGEN_AXES = ("Pattern", "Variance, (mm/h)²", "y")


def figures(stored: StoredRun, date: str | None) -> list[Picture]:
    def chart(table: pd.DataFrame, title: str, caption: str, *axes: str, by: str = "variable") -> Picture:
        lines = {
            _title(str(panel), stored): {
                str(source): rain.Curve(*(line[name].to_numpy() for name in ("x", "y", "band") if name in line))
                for source, line in of_panel.groupby("source", sort=False)
            }
            for panel, of_panel in table.groupby(by, sort=False)
        }
        return Picture(title, caption, rain.curves(lines, *axes), table)

    pictures = [_example(stored.table("example"))]
    if stored.results.fitted.invariance:
        caption = f"Single draws of the last step, all from the last climate's held-out input. {_BAND}"
        pictures.append(chart(stored.table("climates"), "Eigenspectra by climate", caption, *_EIGEN_AXES, by="model"))
    spectra, fractions = stored.table("spectra"), stored.table("fractions")
    extremes = stored.table("quantiles").assign(quantile=lambda rows: rows.x, x=lambda rows: 1 / (1 - rows.x))
    single = "Of single draws in the test period."
    pictures += [
        chart(spectra, "Power spectra", single, "Wavelength, km", "Power, (mm/h)²", "xy"),
        chart(stored.table("eigenspectra"), "Eigenspectra", f"{single} {_BAND}", *_EIGEN_AXES),
        chart(extremes, "Extremes", single, "Reached by one cell in so many", "Rain, mm/h", "x"),
    ]
    rarest = extremes[extremes.source == TRUTH].groupby("variable").y.max()
    for limit in THRESHOLDS:
        reached = fractions[(fractions.threshold == limit) & (fractions.variable.map(rarest) >= limit)]
        if len(reached):
            caption = f"{single} Shown where one true cell in {extremes.x.max():,.0f} or more has this much rain."
            pictures.append(chart(reached, f"Fractions skill at {limit:g} mm/h", caption, "Window, km", "FSS"))
    if any(stored.model(name).row.samples for name in stored.results.members):
        caption = f"Flat is right, and a U means too little spread. Rain under {DRY:g} mm/h counts as none."
        pictures.append(chart(stored.table("ranks"), "Rank histograms", caption, "Draws below the truth", "Share"))
    return pictures


def _title(variable: str, stored: StoredRun) -> str:
    if variable in stored.results.members:
        return variable
    climate, _, way = variable.removeprefix(stored.schema.manifest.name + "_").rpartition("_")
    return f"{climate}, {way.replace('to', ' to ')} km".removeprefix(", ")


def _example(table: pd.DataFrame) -> Picture:
    rows = {
        str(source): {
            f"{km:g} km": field.pivot(index="row", columns="column", values="value").to_numpy()
            for km, field in of_source.groupby("km", sort=False)
        }
        for source, of_source in table.groupby("source", sort=False)
    }
    caption = f"A wet test sample of {table.date.iloc[0]}. Each model climbs from the coarsest rung, in one draw."
    return Picture("The rungs side by side", caption, rain.side_by_side(rows, "Rain, mm/h"), table)
