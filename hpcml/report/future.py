"""The pictures of scenarios."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hpcml.data.shards import blocks
from hpcml.data.shards.schema import Schema
from hpcml.plots.maps import MapRow, map_rows
from hpcml.plots.ranking import interval_chart
from hpcml.plots.series import Line, annual_panels
from hpcml.report.contents import Contents
from hpcml.report.pictures import MOST_PANELS, cycle, line
from hpcml.tasks.common import seasons
from hpcml.tasks.common.changes import ScenarioChanges
from hpcml.tasks.common.ensembles import ALL_VARIABLES, CLIMATE_MODEL
from hpcml.tasks.common.groups import Group
from hpcml.tasks.common.monthly import INPUTS, OBSERVED
from hpcml.tasks.common.target_grid import TargetGrid
from hpcml.tasks.common.task import Picture

SIGNIFICANT = 0.05

_AGREEMENT = 80  # per cent


def of_scenario(contents: Contents, projection: ScenarioChanges) -> Iterator[Picture]:
    if len(projection.years):
        for variable in contents.units:
            yield _course(contents, projection, variable)
            yield from _cycles(contents, projection, variable)
        yield from _change_maps(contents, projection)
        yield from _inputs(contents, projection)


def across_scenarios(contents: Contents) -> Iterator[Picture]:
    for variable, rows in contents.headline_changes.groupby("variable", sort=False):
        values = {
            "with its 95% interval": rows[["value", "low", "high"]].to_numpy(float).T,
            "with the range of the members": rows[["value", "least", "most"]].to_numpy(float).T,
        }
        heading = f"Change of {variable}, {contents.units[variable]}"
        chart = interval_chart(list(rows.scenario + ", " + rows.period), {heading: values}, zero=True)
        yield Picture(f"Change of {variable} in each scenario", f"The mean, by {contents.trained[0]}.", chart, rows)


def of_group(contents: Contents, group: Group) -> Iterator[Picture]:
    schema, rows, tables = contents.stored.schema, [], []
    if not schema.has_points:
        return
    grid, path = TargetGrid(schema), contents.stored.folder.maps(f"groups/{group.name}")
    for number, (variable, units) in enumerate(contents.units.items()):
        maps = {
            kind: grid.read_map(path, f"{variable}_mean_change_{kind}")
            for kind in ("least", "median", "most", "agreement")
        }
        fields, is_rain = {kind: schema.on_target(values) for kind, values in maps.items()}, schema.is_wetness(number)
        agreement = fields.pop("agreement")
        label = f"change of {variable}, {'%' if is_rain else units}"
        rows.append(MapRow(fields, label, is_wetness=is_rain, dotted={"median": agreement >= _AGREEMENT}))
        tables.append(pd.DataFrame({"variable": variable, **_places(schema), **maps}))
    caption = f"The mean, by {group.model}. Dots mark where at least {_AGREEMENT}% of the scenarios agree on the sign."
    figure = map_rows(schema.constants["lat"], schema.constants["lon"], rows)
    yield Picture(f"Agreement in the group {group.name}", caption, figure, pd.concat(tables))


def violations(contents: Contents) -> Iterator[Picture]:
    sources = {"the predictors": contents.annual} | {p.name: p.annual for p in contents.projections}
    numbers = pd.concat({k: v[v.statistic == "violations"] for k, v in sources.items()}, names=["source"]).reset_index(
        0
    )
    lines = {}
    for model in [name for name in contents.trained if numbers.value[numbers.model == name].any()]:
        for source, annual in sources.items():
            if len(series := contents.series(annual, model, ALL_VARIABLES, "violations")):
                # Averaging hides what single networks do.
                series["ensemble"] = series.drop(columns="ensemble").mean(axis=1).fillna(series["ensemble"])
                lines[f"{model}, from {source}"] = [line(series, "mean of the members", band=True)]
    if lines:
        caption = "The share of days and points whose variables are out of order. Models that are not shown have none."
        yield Picture(
            "Violations by year", caption, annual_panels(lines, contents.year_label, "Violations, %"), numbers
        )


def _course(contents: Contents, projection: ScenarioChanges, variable: str) -> Picture:
    observed = contents.series(contents.annual, OBSERVED, variable)
    lines = {}
    for model in contents.trained[:MOST_PANELS]:
        series = contents.series(projection.annual, model, variable)
        lines[model] = [
            line(series, "ensemble", band=True),
            *_trend_lines(projection, model, variable, series["ensemble"]),
        ]
        lines[model] += [line(observed, "observed", "observed")] if len(observed) else []
    caption = (
        "Means over the target and the season. A free-running climate model has its own weather, so compare its "
        "level with the observations, and not its single years."
    )
    figure = annual_panels(lines, contents.year_label, f"{variable}, {contents.units[variable]}")
    annual = projection.annual[(projection.annual.variable == variable) & (projection.annual.model != INPUTS)]
    return Picture(f"{variable} under {projection.name}", caption, figure, annual)


def _cycles(contents: Contents, projection: ScenarioChanges, variable: str) -> Iterator[Picture]:
    table, model = projection.monthly, contents.trained[0]
    rows = table[(table.model == model) & (table.member == "ensemble") & (table.variable == variable)]
    season = blocks.seasons_of(rows.month.to_numpy(int), contents.months)
    if projection.change_periods:
        chosen = [projection.reference, *projection.change_periods[-4:]]
        sources = {seasons.spell(years): rows[np.isin(season, years)] for years in chosen}
        yield from cycle(
            contents, variable, sources, f"Annual cycle of {variable} under {projection.name}", f"By {model}."
        )


def _trend_lines(projection: ScenarioChanges, model: str, variable: str, series: pd.Series) -> Iterator[Line]:
    table = projection.trends
    rows = table[(table.model == model) & (table.variable == variable) & (table.member == "ensemble")]
    for years in projection.trend_periods:
        for trend in rows[rows.period == seasons.spell(years)].itertuples():
            ends = years[[0, -1]]
            values = series.reindex(years).mean() + trend.value / 100 * (ends - years.mean())
            if trend.p < SIGNIFICANT:
                yield Line("significant trend", "significant", ends, values)
            else:
                yield Line("insignificant trend", "insignificant", ends, values)


def _change_maps(contents: Contents, projection: ScenarioChanges) -> Iterator[Picture]:
    schema = contents.stored.schema
    if not (schema.has_points and projection.change_periods):
        return
    grid, path, model = TargetGrid(schema), contents.stored.folder.maps(projection.name), contents.trained[0]
    periods = [seasons.spell(years) for years in projection.change_periods[-3:]]
    panels = {f"{model}, {period}": (model, period) for period in periods}
    panels |= (
        {f"{CLIMATE_MODEL}, {periods[-1]}": (CLIMATE_MODEL, periods[-1])} if CLIMATE_MODEL in projection.models else {}
    )
    rows, tables = [], []
    for number, (variable, units) in enumerate(contents.units.items()):
        is_rain, fields, dotted = schema.is_wetness(number), {}, {}
        for title, (source, period) in panels.items():
            maps = {
                kind: grid.read_map(path, f"{variable}_mean_{kind}", model=source, period=period)
                for kind in ("change", "significant")
            }
            fields[title], dotted[title] = map(schema.on_target, maps.values())
            tables.append(
                pd.DataFrame({"variable": variable, **_places(schema), "model": source, "period": period, **maps})
            )
        rows.append(MapRow(fields, f"change of {variable}, {'%' if is_rain else units}", None, is_rain, dotted))
    caption = (
        f"The mean, against {seasons.spell(projection.reference)}. Dots mark a significant change, at a false "
        f"discovery rate of 10%. maps/{projection.name}.nc has every index and model."
    )
    figure = map_rows(schema.constants["lat"], schema.constants["lon"], rows)
    yield Picture(f"Map of the change under {projection.name}", caption, figure, pd.concat(tables))


def _places(schema: Schema) -> dict[str, np.ndarray]:
    return {axis: schema.constants[axis].flat[schema.points] for axis in ("lat", "lon")}


def _inputs(contents: Contents, projection: ScenarioChanges) -> Iterator[Picture]:
    annual = projection.annual[projection.annual.model == INPUTS]
    means, outside = {}, {}
    for variable in annual.variable.unique():
        series = contents.series(annual, INPUTS, variable)
        title = f"{variable}, {contents.input_units[variable]}"
        means[title] = [
            line(series, "after any adjustment"),
            *_trend_lines(projection, INPUTS, variable, series["ensemble"]),
        ]
        outside[variable] = [line(contents.series(annual, INPUTS, variable, "outside"), "of cells and days")]
    yield Picture(
        f"Predictors under {projection.name}",
        "With their warming.",
        annual_panels(means, contents.year_label, "Mean over the cells", share=False),
        annual[annual.statistic == "mean"],
    )
    yield Picture(
        f"Inputs outside the training range under {projection.name}",
        "Values that the models get above or below all that their cell had in training. There they extrapolate.",
        annual_panels(outside, contents.year_label, "Share, %"),
        annual[annual.statistic == "outside"],
    )
