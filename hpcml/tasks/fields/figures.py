"""The report's pictures of fields."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hpcml.data.shards.manifest import Variable
from hpcml.plots.maps import MapRow, map_rows
from hpcml.tasks.common.ensembles import REFERENCES
from hpcml.tasks.common.monthly import OBSERVED
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import Picture

MOST_MODELS_MAPPED = 4


def figures(stored: StoredRun, date: str | None) -> list[Picture]:
    models = [name for name in stored.models if name not in REFERENCES][:MOST_MODELS_MAPPED]
    if not models:
        return []
    day, maps = stored.table("day"), stored.table("maps")
    return [
        picture(stored, variable, models, table[table.variable == variable.name])
        for variable in stored.schema.manifest.variables
        for picture, table in ((_day, day), (_skill, maps))
    ]


def on_map(stored: StoredRun, table: pd.DataFrame, column: str) -> dict[str, np.ndarray]:
    return {str(name): stored.schema.on_target(own[column].to_numpy()) for name, own in table.groupby("model")}


def draw(stored: StoredRun, rows: list[MapRow]) -> Figure:
    return map_rows(stored.schema.constants["lat"], stored.schema.constants["lon"], rows)


def _day(stored: StoredRun, variable: Variable, models: list[str], table: pd.DataFrame) -> Picture:
    fields = on_map(stored, table, "value")
    rows = [
        MapRow(
            {"observed": fields[OBSERVED], **{name: fields[name] for name in models}},
            f"{variable.name}, {variable.units}",
            "YlGnBu" if variable.is_rain else "plasma",
        ),
        MapRow(
            {"": None, **{name: fields[name] - fields[OBSERVED] for name in models}},
            f"residual, {variable.units}",
            is_wetness=variable.is_rain,
        ),
    ]
    caption = (
        "The truth, the ensembles in validation's order, and each less the truth. Unless report.date chooses the day, "
        "it is one that exceeds 95% of the test days in the first variable; a mean tends to fall short on such a day."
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
    caption = "Each point over the test period. Skill is against its monthly means in the training period."
    return Picture(f"Skill for {variable.name}", caption, draw(stored, rows), table)
