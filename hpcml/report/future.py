"""The pictures of scenarios."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from hpcml.data.shards import blocks
from hpcml.plots.maps import MapRow, map_rows
from hpcml.plots.ranking import interval_chart
from hpcml.plots.series import Line, annual_panels
from hpcml.report.contents import Contents
from hpcml.report.pictures import MOST_PANELS, cycle, line
from hpcml.tasks.common import seasons
from hpcml.tasks.common.changes import ScenarioChanges
from hpcml.tasks.common.ensembles import ALL_VARIABLES
from hpcml.tasks.common.monthly import INPUTS, OBSERVED
from hpcml.tasks.common.task import Picture

SIGNIFICANT = 0.05


def of_scenario(contents: Contents, projection: ScenarioChanges) -> Iterator[Picture]:
    if len(projection.years):
        for variable in contents.units:
            yield _course(contents, projection, variable)
            yield from _cycles(contents, projection, variable)
        yield from _change_maps(contents, projection)
        yield from _inputs(contents, projection)


def across_scenarios(contents: Contents) -> Iterator[Picture]:
    for variable in contents.across_scenarios.index:
        own = contents.headline_changes[contents.headline_changes.variable == variable]
        values = {
            "with its 95% interval": own[["value", "low", "high"]].to_numpy(float).T,
            "with the range of the members": own[["value", "least", "most"]].to_numpy(float).T,
        }
        heading = f"Change of {variable}, {contents.units[variable]}"
        chart = interval_chart(list(own.scenario + ", " + own.period), {heading: values}, zero=True)
        yield Picture(f"Change of {variable} in each scenario", f"By {contents.trained[0]}.", chart, own)


def violations(contents: Contents) -> Iterator[Picture]:
    sources = {"the predictors": contents.annual} | {p.name: p.annual for p in contents.projections}
    numbers = pd.concat({k: v[v.statistic == "violations"] for k, v in sources.items()}, names=["source"]).reset_index(
        0
    )
    lines = {}
    for model in [name for name in contents.trained if numbers.value[numbers.model == name].any()]:
        for source, annual in sources.items():
            if len(own := contents.series(annual, model, ALL_VARIABLES, "violations")):
                # Averaging hides what single networks do.
                own["ensemble"] = own.drop(columns="ensemble").mean(axis=1).fillna(own["ensemble"])
                lines[f"{model}, from {source}"] = [line(own, "mean of the members", band=True)]
    if lines:
        caption = "The share of days and points whose variables are out of order. Models that are not shown have none."
        yield Picture(
            "Violations by year", caption, annual_panels(lines, contents.year_label, "Violations, %"), numbers
        )


def _course(contents: Contents, projection: ScenarioChanges, variable: str) -> Picture:
    observed = contents.series(contents.annual, OBSERVED, variable)
    lines = {}
    for model in contents.trained[:MOST_PANELS]:
        own = contents.series(projection.annual, model, variable)
        lines[model] = [line(own, "ensemble", band=True), *_trend_lines(projection, model, variable, own["ensemble"])]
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
    own = table[(table.model == model) & (table.member == "ensemble") & (table.variable == variable)]
    season = blocks.seasons_of(own.month.to_numpy(int), contents.months)
    if projection.change_periods:
        chosen = [projection.reference, *projection.change_periods[-4:]]
        sources = {seasons.spell(years): own[np.isin(season, years)] for years in chosen}
        yield from cycle(
            contents, variable, sources, f"Annual cycle of {variable} under {projection.name}", f"By {model}."
        )


def _trend_lines(projection: ScenarioChanges, model: str, variable: str, series: pd.Series) -> Iterator[Line]:
    table = projection.trends
    own = table[(table.model == model) & (table.variable == variable) & (table.member == "ensemble")]
    for years in projection.trend_periods:
        for trend in own[own.period == seasons.spell(years)].itertuples():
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
    before = projection.mean_map(projection.reference)
    changes = {seasons.spell(years): projection.mean_map(years) - before for years in projection.change_periods[-4:]}
    lat, lon, rows, tables = schema.constants["lat"], schema.constants["lon"], [], []
    for number, (variable, units) in enumerate(contents.units.items()):
        fields = {period: schema.on_target(values[number]) for period, values in changes.items()}
        rows.append(MapRow(fields, f"change of {variable}, {units}", is_wetness=schema.is_wetness(number)))
        place = {"variable": variable, "lat": lat.flat[schema.points], "lon": lon.flat[schema.points]}
        tables += [pd.DataFrame(place | {"period": period, "change": own[number]}) for period, own in changes.items()]
    caption = f"By {contents.trained[0]}, against {seasons.spell(projection.reference)}."
    yield Picture(f"Map of the change under {projection.name}", caption, map_rows(lat, lon, rows), pd.concat(tables))


def _inputs(contents: Contents, projection: ScenarioChanges) -> Iterator[Picture]:
    annual = projection.annual[projection.annual.model == INPUTS]
    means, outside = {}, {}
    for variable in annual.variable.unique():
        own = contents.series(annual, INPUTS, variable)
        title = f"{variable}, {contents.input_units[variable]}"
        means[title] = [line(own, "as the models get it"), *_trend_lines(projection, INPUTS, variable, own["ensemble"])]
        outside[variable] = [line(contents.series(annual, INPUTS, variable, "outside"), "of cells and days")]
    yield Picture(
        f"Predictors under {projection.name}",
        "After any adjustment.",
        annual_panels(means, contents.year_label, "Mean over the cells", share=False),
        annual[annual.statistic == "mean"],
    )
    yield Picture(
        f"Inputs outside the training range under {projection.name}",
        "Values above or below all that their cell had in the training period. There the models extrapolate.",
        annual_panels(outside, contents.year_label, "Share, %"),
        annual[annual.statistic == "outside"],
    )
