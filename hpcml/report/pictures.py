"""The pictures of training and skill that all tasks have."""

import calendar
from collections.abc import Iterator

import pandas as pd

from hpcml.plots.curves import Curve, learning_curves
from hpcml.plots.ranking import interval_chart
from hpcml.plots.series import Line, annual_cycle, annual_panels
from hpcml.report.contents import Contents
from hpcml.report.tables import PARTS
from hpcml.tasks.common import seasons
from hpcml.tasks.common.monthly import OBSERVED
from hpcml.tasks.common.task import Picture

MOST_PANELS = 6

_CHARTED_METRICS = 3


def ranking(contents: Contents, variable: str) -> Picture:
    by_split = {split: tables[variable] for split, tables in reversed(contents.tables.items()) if variable in tables}
    charted = {
        contents.heading(metric, variable): {
            split: t.xs(metric, axis=1, level=1).to_numpy().T for split, t in by_split.items()
        }
        for metric in by_split["test"]["value"].columns[:_CHARTED_METRICS]
    }
    scores = contents.stored.scores.query("member == 'ensemble' and split in ['validation', 'test']")
    chart = interval_chart(contents.stored.models, charted)
    return Picture(f"Scores for {variable}", "", chart, scores[scores.variable == variable])


def without_predictors(contents: Contents) -> Iterator[Picture]:
    """Each model beside a variant that differs from it only in lacking some predictors."""
    models = [contents.stored.model(name) for name in contents.results.members]
    pairs = [
        (full.name, fewer.name, [name for name in full.variables if name not in fewer.variables])
        for full in models
        for fewer in models
        if set(fewer.variables) < set(full.variables) and full.settings == fewer.settings
    ]
    if not pairs:
        return
    variable, table = next(iter(contents.tables["test"].items()))
    metric = list(contents.task.metrics)[1]
    scores = table.xs(metric, axis=1, level=1)[PARTS]
    sides = {label: scores.loc[[pair[side] for pair in pairs]] for side, label in enumerate(["with", "without"])}
    labels = [f"{full}: {', '.join(lacking)}" for full, _, lacking in pairs]
    chart = interval_chart(labels, {contents.heading(metric, variable): {k: v.to_numpy().T for k, v in sides.items()}})
    numbers = pd.concat(sides, names=["predictors", "model"]).reset_index()
    yield Picture("With and without a predictor", "Ensembles in the test period, with 95% intervals.", chart, numbers)


def importance(contents: Contents) -> Iterator[Picture]:
    table = contents.stored.table("importance")
    if len(table):
        rises = table.groupby("variable").rise.agg(["mean", "min", "max"]).sort_values("mean", ascending=False)
        values = {"Rise of the squared error, %": {"mean and range of the members": rises.to_numpy().T}}
        caption = (
            f"How much worse {table.model.iloc[0]} predicts its members' held-out days once a predictor is shuffled "
            "among them. Predictors that carry the same information hide each other."
        )
        yield Picture(
            "Importance of the predictors", caption, interval_chart(list(rises.index), values, zero=True), table
        )


def annual_values(contents: Contents) -> Iterator[Picture]:
    correlations = contents.correlations.set_index(["model", "variable"]).value
    for variable, units in contents.units.items():
        observed, lines = contents.series(contents.annual, OBSERVED, variable), {}
        for model in contents.trained[:MOST_PANELS] if len(observed) > 2 else ():
            if len(series := contents.series(contents.annual, model, variable)):
                r = correlations.get((model, variable))
                lines[model if r is None else f"{model}, r = {r:.2f}"] = [
                    line(series, "ensemble"),
                    line(observed, "observed", "observed"),
                ]
        if lines:
            caption = "Means over the target and the season. In the training years, each day is predicted out of fold."
            annual = contents.annual.query("member == 'ensemble' and statistic == 'mean'")
            figure = annual_panels(lines, contents.year_label, f"{variable}, {units}")
            yield Picture(f"Annual values of {variable}", caption, figure, annual[annual.variable == variable])


def annual_cycles(contents: Contents) -> Iterator[Picture]:
    table = contents.stored.table("monthly").query("split == 'test' and member == 'ensemble' and statistic == 'mean'")
    names = {"observed": OBSERVED} | {name: name for name in contents.trained[:4]}
    for variable in contents.units:
        rows = table[table.variable == variable]
        sources = {label: rows[rows.model == name] for label, name in names.items()}
        yield from cycle(contents, variable, sources, f"Annual cycle of {variable}", "Test period.")


def cycle(
    contents: Contents, variable: str, sources: dict[str, pd.DataFrame], title: str, caption: str
) -> Iterator[Picture]:
    """From rows of monthly means for each line."""
    table = pd.DataFrame({label: seasons.cycle(rows, contents.months) for label, rows in sources.items()})
    if len(table.dropna(how="all")) > 2:
        lines = {str(label): values.to_numpy() for label, values in table.items()}
        figure = annual_cycle(
            [calendar.month_abbr[month] for month in table.index], lines, f"{variable}, {contents.units[variable]}"
        )
        yield Picture(title, caption, figure, table.reset_index(names="month"))


def curves(contents: Contents) -> Iterator[Picture]:
    lines: dict[str, list[Curve]] = {}
    tables = {}
    for model in (name for name in contents.trained if name in contents.provenance):
        for ((number, part), files), record in zip(
            contents.members[model].items(), contents.provenance[model], strict=True
        ):
            if files.is_whole(files.curve):
                tables[f"{model} {part}".strip(), number] = table = pd.read_csv(files.curve)
                columns = {name: column.to_numpy() for name, column in table.items()}
                curve = Curve(columns["step"], columns["train"], columns.get("validation"), record["kept_step"])
                lines.setdefault(f"{model} {part}".strip(), []).append(curve)
    if lines:
        caption = "One line for each member. The training loss is the mean since the point before, with any dropout on."
        numbers = pd.concat(tables, names=["model", "member"]).reset_index(level=[0, 1])
        yield Picture("Learning curves", caption, learning_curves(lines), numbers)


def line(series: pd.DataFrame, label: str, style: str = "model", band: bool = False) -> Line:
    """From years x members."""
    members = series.drop(columns="ensemble")
    spread = members.agg(["min", "max"], axis=1).to_numpy().T if band and members.shape[1] > 1 else None
    return Line(label, style, series.index.to_numpy(), series["ensemble"].to_numpy(), spread)  # type: ignore[arg-type]
