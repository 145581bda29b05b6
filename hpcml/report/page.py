"""report.html: one page that needs no other file."""

import base64
import io
from typing import Any

import jinja2
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import hpcml
from hpcml.plots.curves import Curve, learning_curves
from hpcml.plots.ranking import ranking_chart
from hpcml.report.tables import rankings
from hpcml.store import atomic
from hpcml.store.folder import RunFolder
from hpcml.tasks import TASKS

_CHARTED_METRICS = 3


def render(folder: RunFolder) -> str:
    results = atomic.read_json(folder.results)
    task, models, tables = TASKS[results["task"]], results["models"], rankings(folder)
    charted = {
        heading: {split: table.xs(metric, axis=1, level=1).to_numpy().T for split, table in tables.items()}
        for metric, heading in list(task.metrics.items())[:_CHARTED_METRICS]
    }
    figures = task.figures({name: xr.load_dataset(folder.predictions(name)) for name in models})
    if curves := _curves(folder, {name: results["members"].get(name, []) for name in models}):
        caption = "One line for each member. The training loss is the mean since the point before, with dropout on."
        figures.insert(0, ("Learning curves", caption, learning_curves(curves)))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"image": _data_address, "number": _number}
    return environment.get_template("report.html.j2").render(
        name=folder.path.name,
        version=hpcml.__version__,
        task=task,
        results=results,
        models=models,
        tables=tables,
        chart=ranking_chart(models, charted),
        figures=figures,
        settings=folder.settings.read_text(encoding="utf-8"),
    )


def _curves(folder: RunFolder, members: dict[str, list[int]]) -> dict[str, list[Curve]]:
    curves: dict[str, list[Curve]] = {}
    for model, numbers in members.items():
        for files in (folder.member(model, number) for number in numbers):
            if files.curve.exists():
                columns = {name: column.to_numpy() for name, column in pd.read_csv(files.curve).items()}
                kept = atomic.read_json(files.provenance)["kept_step"]
                curve = Curve(columns["step"], columns["train"], columns.get("validation"), kept)
                curves.setdefault(model, []).append(curve)
    return curves


def _data_address(figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=150)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


def _number(value: Any) -> str:
    return "n/a" if pd.isna(value) else f"{value:z.2f}".replace("-", "\u2212")
