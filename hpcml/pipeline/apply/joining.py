"""From a scenario's runs of days to a file for each model, and the monthly means that the report reads."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from safetensors.numpy import load_file

from hpcml.data import days
from hpcml.data.files import output
from hpcml.data.predictors.climate import TrainingClimate
from hpcml.store.arrays import write_arrays
from hpcml.tasks.common import monthly
from hpcml.tasks.common.daily_task import DailyTask, Writer
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.new_inputs import Inputs
from hpcml.tasks.common.results import SCENARIO_MONTHLY, write_table
from hpcml.tasks.common.trained import TrainedModels


def keep_run(folder: Path, inputs: Inputs, forecasts: Iterable[tuple[str, Forecast]]) -> None:
    write_arrays(folder / "inputs", {"days": inputs.days, "means": inputs.means, "outside": inputs.outside})
    for name, forecast in forecasts:
        arrays = {"mean": forecast.mean} | {str(number): member.mean for number, member in forecast.members.items()}
        if forecast.warming is not None:
            arrays["warming"] = forecast.warming
        if forecast.draws is not None:  # as many as one member has, from all members
            arrays["draws"] = forecast.draws[:, :: len(forecast.members)]
        write_arrays(folder / f"{name}.safetensors", arrays)


class Joiner:
    """Writes a scenario's files into `folder`. Its methods take the global attributes of a file as `about`."""

    def __init__(self, name: str, runs: list[Path], calendar: str, trained: TrainedModels, folder: Path) -> None:
        self.name, self.runs, self.calendar, self.trained, self.folder = name, runs, calendar, trained, folder
        self.inputs = [load_file(run / "inputs") for run in runs]
        self.days, self.means, self.outside = (
            np.concatenate([arrays[key] for arrays in self.inputs]) for key in ("days", "means", "outside")
        )
        self.months, self._rows = days.stamps(self.days, calendar) // 100, list[tuple]()

    def write_trained(self, model: str, task: DailyTask, about: dict[str, str]) -> None:
        def forecast_of(number: int) -> Forecast:
            arrays = load_file(self.runs[number] / f"{model}.safetensors")
            members = {member: Forecast(arrays[str(member)]) for member in self.trained.members.get(model, ())}
            return Forecast(arrays["mean"], arrays.get("draws"), members, arrays.get("warming"))

        self._write(model, forecast_of, task.writer(self.trained.stored, model, is_weather=True), about)

    def write_baseline(
        self, name: str, read: Callable[[np.ndarray], np.ndarray], writer: Writer, about: dict[str, str]
    ) -> None:
        self._write(name, lambda number: Forecast(read(self.inputs[number]["days"])), writer, about)

    def write_monthly(self) -> None:
        rows: list[tuple] = []
        for number, channel in enumerate(TrainingClimate(self.trained.schema).channels):
            for statistic, values in {"mean": self.means, "outside": 100 * self.outside}.items():
                key = (monthly.INPUTS, ENSEMBLE, self.name, channel.name, statistic)
                rows += [(*key, *row) for row in monthly.by_month(self.months, values[:, number], np.ones(len(values)))]
        write_table(self.folder / SCENARIO_MONTHLY, pd.DataFrame(rows + self._rows, columns=monthly.COLUMNS))

    def _write(self, model: str, forecast_of: Callable[[int], Forecast], writer: Writer, about: dict[str, str]) -> None:
        schema, sums = self.trained.schema, dict[str, monthly.DailySums]()
        variables = list(self.trained.task.units(schema))
        labelled = schema.constants.get("labelled", slice(None)) if schema.has_points else slice(None)

        def datasets() -> Iterator[xr.Dataset]:
            start = 0
            for number, inputs in enumerate(self.inputs):
                forecast, rows = forecast_of(number), slice(start, start := start + len(inputs["days"]))
                for member, values in [(ENSEMBLE, forecast), *forecast.members.items()]:
                    if str(member) not in sums:
                        sums[str(member)] = monthly.DailySums(len(self.days), variables, schema)
                    sums[str(member)].add(values.mean[..., labelled], rows)
                yield writer(inputs["days"], self.calendar, forecast)

        title = {"title": f"{model} under the scenario {self.name}"}
        output.write(self.folder / f"{model}.nc", datasets(), lambda: title | about)
        for member, of_member in sums.items():
            self._rows += [(model, member, self.name, *row) for row in of_member.rows(self.months)]
