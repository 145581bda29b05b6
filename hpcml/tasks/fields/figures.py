"""The report's pictures of fields."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hpcml.data.shards.manifest import Variable
from hpcml.plots import rain
from hpcml.plots.maps import MapRow, map_rows
from hpcml.tasks.common.ensembles import REFERENCES
from hpcml.tasks.common.monthly import OBSERVED
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.target_grid import TargetGrid
from hpcml.tasks.common.task import Picture
from hpcml.verify.indices import INDICES

MOST_MODELS_MAPPED = 4

_MAPPED_INDICES = ("wet_days", "sdii", "rx1day", "dry_spell", "spread", "txx", "tnn")


def figures(stored: StoredRun, date: str | None) -> list[Picture]:
    models = [name for name in stored.models if name not in REFERENCES][:MOST_MODELS_MAPPED]
    if not models:
        return []
    day, maps = stored.table("day"), stored.table("maps")
    pictures = [
        picture(stored, variable, models, table[table.variable == variable.name])
        for variable in stored.schema.manifest.variables
        for picture, table in ((_day, day), (_skill, maps))
    ]
    return pictures + [
        picture for variable in stored.schema.manifest.variables for picture in _of_draws(stored, variable, models)
    ]


def on_map(stored: StoredRun, table: pd.DataFrame, column: str) -> dict[str, np.ndarray]:
    return {str(name): stored.schema.on_target(rows[column].to_numpy()) for name, rows in table.groupby("model")}


def draw(stored: StoredRun, rows: list[MapRow]) -> Figure:
    return map_rows(stored.schema.constants["lat"], stored.schema.constants["lon"], rows)


def _day(stored: StoredRun, variable: Variable, models: list[str], table: pd.DataFrame) -> Picture:
    means, draws = (on_map(stored, table, column) for column in ("value", "draw"))
    truth, label = means[OBSERVED], f"{variable.name}, {variable.units}"
    colours = "YlGnBu" if variable.is_rain else "plasma"
    errors = {f"{name}, mean less truth": means[name] - truth for name in models}
    rows = [
        MapRow({"observed": truth, **{f"{name}, one draw": draws[name] for name in models}}, label, colours),
        MapRow({"observed": truth, **{f"{name}, mean": means[name] for name in models}}, label, colours),
        MapRow({"": None, **errors}, f"residual, {variable.units}", is_wetness=variable.is_rain),
    ]
    caption = (
        "The models are in validation's order. A draw is one possible weather, and need not match the truth in place. "
        "Unless report.date chooses it, the day exceeds 95% of the test days in the first variable."
    )
    return Picture(f"{variable.name} on {table.date.iloc[0]}", caption, draw(stored, rows), table)


def _skill(stored: StoredRun, variable: Variable, models: list[str], table: pd.DataFrame) -> Picture:
    styles = {
        "skill": ("MSE skill", "viridis"),
        "pearson": ("Pearson", "viridis"),
        "rmse": (f"RMSE, {variable.units}", "magma_r"),
        "bias": (f"bias, {variable.units}", None),
    }
    rows = [
        MapRow({name: fields[name] for name in models}, *style, is_wetness=variable.is_rain)
        for metric, style in styles.items()
        for fields in [on_map(stored, table, metric)]
    ]
    caption = (
        "Of the mean, at each point over the test period. Skill is against its monthly means in the training period."
    )
    return Picture(f"Skill for {variable.name}", caption, draw(stored, rows), table)


def _of_draws(stored: StoredRun, variable: Variable, models: list[str]) -> Iterator[Picture]:
    name, units, grid, path = variable.name, variable.units, TargetGrid(stored.schema), stored.folder.maps("test")
    indices, rows, numbers = stored.table("indices"), [], dict[str, np.ndarray]()
    for index in (index for index in _MAPPED_INDICES if index in set(indices["index"][indices.variable == name])):
        biases = {model: grid.read_map(path, f"{name}_{index}_bias", model=model) for model in models}
        heading, fields = INDICES[index], {model: stored.schema.on_target(bias) for model, bias in biases.items()}
        rows.append(
            MapRow(fields, f"{heading[0]}, {heading[1] or units}", is_wetness=variable.is_rain and index != "dry_spell")
        )
        numbers |= {f"{index} of {model}": bias for model, bias in biases.items()}
    places = {axis: stored.schema.constants[axis].ravel()[stored.schema.points] for axis in ("lat", "lon")}
    caption = "Single draws less the observations, in the test period. maps/test.nc has every index and model."
    yield Picture(f"Biases of the indices of {name}", caption, draw(stored, rows), pd.DataFrame(places | numbers))

    charts = {
        "quantiles": ("Quantiles", f"Observed quantile, {units}", f"Predicted quantile, {units}", ""),
        "spectra": ("Power spectra", "Wavelength, km", f"Power, ({units})²", "xy"),
    }
    for kind, (title, *axes) in charts.items():
        if stored.product.checksum(stored.folder.table(kind)) is not None:
            table = (table := stored.table(kind))[(table.variable == name) & table.model.isin(models)]
            lines = {
                model: {
                    str(source): rain.Curve(line.x.to_numpy(), line.y.to_numpy())
                    for source, line in of_model.groupby("source", sort=False)
                }
                for model in models
                if len(of_model := table[table.model == model])
            }
            caption = "All points in the test period. Draws should follow the truth, and a mean is smoother."
            if lines:
                yield Picture(
                    f"{title} of {name}", caption, rain.curves(lines, axes[0], axes[1], axes[2], from_zero=False), table
                )
