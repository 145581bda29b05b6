"""The report's pictures of events."""

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data import days
from hpcml.plots.members import member_scatter
from hpcml.plots.reliability import reliability_diagrams
from hpcml.plots.series import probability_series
from hpcml.tasks.common.monthly import OBSERVED
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import Picture
from hpcml.verify.events import reliability

_DAYS_AROUND = 15


def figures(stored: StoredRun, date: str | None) -> list[Picture]:
    names = [name for name in stored.models if name != "climatology"]
    tests = {name: xr.load_dataset(stored.folder.predictions(name), decode_times=False) for name in names}
    return [_members(stored, names), reliability_of(tests), _around(tests, date)] if tests else []


def _members(stored: StoredRun, names: list[str]) -> Picture:
    scores = stored.scores.query("split == 'test' and metric in ['cross_entropy', 'ets']")
    table = scores.pivot(index=["model", "member"], columns="metric", values="value").sort_index()
    points = {
        name: (table.loc[name].drop("ensemble").to_numpy(), table.loc[name, "ensemble"].to_numpy())
        for name in names
        if name in stored.results.members
    }
    figure = member_scatter(points, "Cross-entropy", "ETS")
    return Picture("ETS against cross-entropy", "Test period. The upper left is best.", figure, table.reset_index())


def _around(tests: dict[str, xr.Dataset], date: str | None) -> Picture:
    first = next(iter(tests.values()))
    everyday, calendar = first["time"].values, first["time"].calendar
    middle = everyday[days.nearest(everyday, date, calendar) if date else len(everyday) // 2]
    wanted = np.arange(middle - _DAYS_AROUND, middle + _DAYS_AROUND + 1)
    dates = [days.spell(day, calendar) for day in wanted]
    models = {name: test["probability"].reindex(time=wanted).values for name, test in list(tests.items())[:3]}
    events = first["event"].reindex(time=wanted).values
    caption = "The first ensembles in validation's order. The setting report.date chooses the day."
    figure = probability_series(dates, models, events, _DAYS_AROUND)
    numbers = pd.DataFrame({"date": dates, OBSERVED: events, **models})
    return Picture(f"Probabilities around {dates[_DAYS_AROUND]}", caption, figure, numbers)


def reliability_of(tests: dict[str, xr.Dataset]) -> Picture:
    bins = {name: reliability(*_known_pairs(test)) for name, test in tests.items()}
    caption = (
        "Test period, in ten bins of the ensemble's probability. A reliable model lies on the diagonal. "
        "The bars give each bin's share of the cases; a point that rests on few is drawn small."
    )
    numbers = [(name, *row) for name, columns in bins.items() for row in zip(*columns, strict=True)]
    table = pd.DataFrame(numbers, columns=["model", "cases", "probability", "frequency"])
    return Picture("Reliability", caption, reliability_diagrams(bins), table)


def _known_pairs(test: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    known = test["event"].notnull().values
    return test["probability"].values[known], test["event"].values[known]
