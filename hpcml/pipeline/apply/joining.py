"""From a scenario's runs of days to a file for each model, and the monthly means that the report reads."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from safetensors.numpy import load_file

from hpcml.data import days
from hpcml.data.files import output
from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.predictors.new_files import NewDays
from hpcml.store.arrays import write_arrays
from hpcml.tasks.common import monthly, new_inputs
from hpcml.tasks.common.daily_task import DailyTask
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.results import SCENARIO_MAPS, SCENARIO_MONTHLY, write_table
from hpcml.tasks.common.trained import TrainedModels


def keep_run(folder: Path, inputs: new_inputs.Inputs, forecasts: Iterable[tuple[str, Forecast]]) -> None:
    write_arrays(folder / "inputs", {"days": inputs.days, "means": inputs.means, "outside": inputs.outside})
    for name, forecast in forecasts:
        arrays = {"mean": forecast.mean} | {str(number): member.mean for number, member in forecast.members.items()}
        if forecast.draws is not None:  # one for each member; all of them would fill a disk
            arrays["draws"] = forecast.draws[:, :: forecast.draws.shape[1] // len(forecast.members)]
        write_arrays(folder / f"{name}.safetensors", arrays)


def join(
    name: str, runs: list[Path], source: NewDays, trained: TrainedModels, gaps: Counter[str], adjust: str, folder: Path
) -> dict[str, Any]:
    """Write the files into `folder`, and return what the scenario's summary says of them."""
    calendar, climate = source.source.calendar, TrainingClimate(trained.schema)
    inputs = [load_file(run / "inputs") for run in runs]
    notes = new_inputs.account(source, climate, [own["outside"] for own in inputs], gaps)

    everyday, means, outside = (np.concatenate([own[key] for own in inputs]) for key in ("days", "means", "outside"))
    months = days.stamps(everyday, calendar) // 100
    rows: list[tuple] = []
    for number, channel in enumerate(climate.channels):
        for statistic, values in {"mean": means, "outside": 100 * outside}.items():
            key = (monthly.INPUTS, "ensemble", name, channel.name, statistic)
            rows += [(*key, *row) for row in monthly.by_month(months, values[:, number], np.ones(len(months)))]
    for model in trained.names:
        is_mapped = trained.schema.has_points and model == trained.names[0]
        gathered = _Gathered(trained, model, calendar, folder / SCENARIO_MAPS if is_mapped else None)
        title = {
            "title": f"{model} under the scenario {name}",
            "adjustment": adjust,
            "comment": " ".join(notes),
        }
        output.write(folder / f"{model}.nc", gathered.datasets(runs, inputs), title.copy)
        rows += [(model, member, name, *row) for member, sums in gathered.sums.items() for row in sums.rows(months)]
    write_table(folder / SCENARIO_MONTHLY, pd.DataFrame(rows, columns=monthly.COLUMNS))
    return {"models": trained.names, "calendar": calendar, "notes": notes}


class _Gathered:
    """The sums of one model, taken while its file is written."""

    def __init__(self, trained: TrainedModels, model: str, calendar: str, maps: Path | None) -> None:
        self.trained, self.model, self.calendar, self.maps = trained, model, calendar, maps
        self.sums: dict[str, monthly.DailySums] = {}
        self._year, self._of_year = 0, dict[str, np.ndarray]()

    def datasets(self, runs: list[Path], inputs: list[dict[str, np.ndarray]]) -> Iterator[xr.Dataset]:
        task, schema = self.trained.task, self.trained.schema
        assert isinstance(task, DailyTask)
        as_dataset, start = task.writer(self.trained.stored, self.model), 0
        labelled = schema.constants.get("labelled", slice(None)) if schema.has_points else slice(None)
        length = sum(len(own["days"]) for own in inputs)
        for run, own in zip(runs, inputs, strict=True):
            arrays = load_file(run / f"{self.model}.safetensors")
            members = {number: Forecast(arrays[str(number)]) for number in self.trained.members.get(self.model, ())}
            forecast = Forecast(arrays["mean"], arrays.get("draws"), members)
            for member, values in [("ensemble", forecast), *members.items()]:
                sums = self.sums.get(str(member)) or monthly.DailySums(length, list(task.units(schema)), schema)
                self.sums[str(member)] = sums
                sums.add(values.mean[..., labelled], slice(start, start + len(own["days"])))
            if self.maps:
                self._add_to_maps(self.maps, days.stamps(own["days"], self.calendar) // 100, forecast.mean)
            start += len(own["days"])
            yield as_dataset(own["days"], self.calendar, forecast)

    def _add_to_maps(self, folder: Path, months: np.ndarray, values: np.ndarray) -> None:
        """A file for each year, with each month's `days` and its `total` as variables x points."""
        variables = len(self.trained.task.units(self.trained.schema))  # several labels of a day are one variable
        values = values.reshape(len(values), variables, -1, values.shape[-1]).mean(axis=2)
        if self._year != months[0] // 100:
            self._year, self._of_year = (
                months[0] // 100,
                {"days": np.zeros(12), "total": np.zeros((12, *values.shape[1:]))},
            )
        for month in np.unique(months):
            self._of_year["days"][month % 100 - 1] += (months == month).sum()
            self._of_year["total"][month % 100 - 1] += values[months == month].sum(axis=0, dtype=float)
        write_arrays(
            folder / f"{self._year}.safetensors", {name: own.astype("f4") for name, own in self._of_year.items()}
        )
