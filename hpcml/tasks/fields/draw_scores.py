"""Judging the draws as climate: the biases of their indices, their quantiles and their spectra."""

from collections import defaultdict

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from hpcml.chunks import spans
from hpcml.data.grids.regrid import Grid
from hpcml.data.shards import blocks
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.common.target_grid import TargetGrid
from hpcml.tasks.fields.forecasts import Forecasts
from hpcml.tasks.fields.indices import Indexer
from hpcml.verify import bootstrap, spatial
from hpcml.verify.climates import PeriodClimate, difference
from hpcml.verify.indices import INDICES

_LEAST_DAYS = 0.8  # of a season, against the longest
_LEVELS = ndtr(np.linspace(-3.1, 3.1, 41))
_MOST_DAYS_FOR_SPECTRA, _MOST_VALUES = 128, 2**20
_FEWEST_CELLS_A_SIDE = 8
_KM_A_DEGREE = 111.2


class DrawScores:
    """The draws have the observations' gaps, so that both are judged on the same days."""

    def __init__(self, forecasts: Forecasts, indexer: Indexer) -> None:
        self.forecasts, self.shards, self.indexer = forecasts, forecasts.shards, indexer
        self.variables = self.shards.manifest.variables
        self.rows: list[tuple] = []
        self._maps: dict[tuple[int, str], dict[str, np.ndarray]] = defaultdict(dict)  # then by model
        self._curves: dict[str, list[pd.DataFrame]] = {"quantiles": [], "spectra": []}

    def add(self, name: str, split: str) -> None:
        forecasts, everywhere = self.forecasts, slice(None)
        days = self.shards.days[forecasts.rows[split]]
        is_known = forecasts.known.get(name, forecasts.days) if split == "validation" else np.ones(len(days), bool)
        seasons = blocks.seasons(days, self.shards.calendar)
        lengths = {year: is_known[seasons == year].sum() for year in np.unique(seasons)}
        climates = [(PeriodClimate(), PeriodClimate()) for _ in self.variables]
        for year in (year for year, length in lengths.items() if length >= _LEAST_DAYS * max(lengths.values())):
            span = slice(*np.searchsorted(seasons, [year, year + 1]).tolist())
            draws, used = forecasts.drawn(name, split, everywhere, span, self.indexer.most_draws).draws, is_known[span]
            assert draws is not None
            draws, truth = draws[used, : self.indexer.most_draws], forecasts.truth(split, everywhere, span)[used, None]
            sides = draws + 0 * truth, truth + 0 * draws[:, :1]
            for number, pair in enumerate(climates):
                for climate, values in zip(pair, sides, strict=True):
                    climate.add(self.indexer(number, days[span][used], self.shards.calendar, values[:, :, number]))
        for number, (drawn, observed) in enumerate(climates):
            truths, key = observed.resampled(), (name, split, self.variables[number].name)
            for index, values in drawn.resampled().items():
                self.rows.append(
                    (*key, index, truths[index][0], values[0], *difference(values, truths[index], len(drawn)))
                )
            for index, truth in observed.maps().items() if split == "test" else ():
                self._maps[number, index] |= {"": truth, name: drawn.maps()[index] - truth}
        if split == "test":
            self._add_curves(name)

    def table(self) -> pd.DataFrame:
        columns = ["model", "split", "variable", "index", "observed", "drawn", *bootstrap.Score._fields]
        return pd.DataFrame(self.rows, columns=columns)

    def scores(self) -> list[tuple]:
        return [
            (name, ENSEMBLE, split, variable, f"{index}_bias", *row[2:])
            for name, split, variable, index, *row in self.rows
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"indices": self.table()} | {kind: pd.concat(parts) for kind, parts in self._curves.items() if parts}

    def maps(self, models: list[str]) -> xr.Dataset:
        fields = {}
        for (number, index), maps in self._maps.items():
            variable, (heading, units) = self.variables[number], INDICES[index]
            units = variable.units if units is None else units or "1"
            name, title = f"{variable.name}_{index}", f"{heading} of {variable.name}"
            fields[f"{name}_observed"] = maps[""], {"long_name": f"{title}, observed", "units": units}
            about = {"long_name": f"{title}, single draws less the observations", "units": units}
            fields[f"{name}_bias"] = np.array([maps[model] for model in models]), about
        return TargetGrid(self.shards).maps("Climate indices in the test period", fields, model=models)

    def _add_curves(self, name: str) -> None:
        forecasts, total = self.forecasts, len(self.forecasts.rows["test"])
        # Weeks from all over the period, since a draw needs the noise of the days before it.
        weeks = spans(total, 7)
        weeks = weeks[:: -(-total * len(self.shards.points) // _MOST_VALUES)]
        pieces = [forecasts.drawn(name, "test", slice(None), week, 1) for week in _joined(weeks)]
        truth = np.concatenate([forecasts.truth("test", slice(None), week) for week in _joined(weeks)])
        mean = np.concatenate([piece.mean for piece in pieces])
        draws = np.concatenate([piece.draws[:, 0] for piece in pieces if piece.draws is not None])
        grid, gaps = Grid(self.shards.constants["lat"], self.shards.constants["lon"]), 0 * (truth + mean)
        for number, variable in enumerate(self.variables):
            for source, values in {"truth": truth, "one draw": draws, "the mean": mean}.items():
                values, key = (values + gaps)[:, number], {"model": name, "variable": variable.name, "source": source}
                if not np.isnan(values).all():
                    observed, found = (np.nanquantile(each, _LEVELS) for each in ((truth + gaps)[:, number], values))
                    self._curves["quantiles"].append(pd.DataFrame(key | {"level": _LEVELS, "x": observed, "y": found}))
                if len(grid.shape) == 2 and min(grid.shape) >= _FEWEST_CELLS_A_SIDE:
                    fields = self.shards.on_target(values[:: -(-len(values) // _MOST_DAYS_FOR_SPECTRA)])
                    cells, power = spatial.power_spectrum(fields)
                    km = cells * _KM_A_DEGREE * grid.steps.mean()
                    self._curves["spectra"].append(pd.DataFrame(key | {"x": km, "y": power}))


def _joined(weeks: list[slice]) -> list[slice]:
    return [slice(0, weeks[-1].stop)] if len(weeks) > 1 and weeks[0].stop == weeks[1].start else weeks
