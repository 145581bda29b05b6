"""Which cells of the predictors' grid had a storm: 1, 0, or NaN where there is no record."""

from pathlib import Path

import numpy as np
from scipy import sparse

from hpcml.data import days as calendar_days
from hpcml.data.days import DAY
from hpcml.data.grids import latlon, regrid
from hpcml.data.grids.regrid import Grid
from hpcml.data.predictors.source import PredictorSource
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.tally import Tally
from hpcml.errors import InputError
from hpcml.experiment import Experiment, periods
from hpcml.experiment.targets import StormsTarget
from hpcml.tasks.common.day_sources import Extras, TargetSource
from hpcml.tasks.events.labels import Thresholds, coverage_of, open_catalogue


class _Labels(TargetSource):
    def __init__(self, experiment: Experiment, predictors: PredictorSource) -> None:
        assert isinstance(experiment.target, StormsTarget)
        self.target, self.day_start, self.grid = experiment.target, experiment.predictors.day_start, predictors.grid
        self.shape = (self.target.labels_a_day, *self.grid.shape)
        history = experiment.predictors.history or predictors.steps // self.shape[0]
        self.manifest = Manifest(target_shape=self.shape, history=history, day_start=self.day_start)

    def summarise(self, y: Tally) -> str:
        is_labelled = (y.count > 0).any(axis=0)
        where = "" if is_labelled.all() else f", in {is_labelled.sum()} of the {is_labelled.size} cells"
        return f"{int(y.total.sum())} storms among {int(y.count.sum())} labels{where}"

    def extras(self, training: Tally) -> Extras:
        constants = {
            "seen": np.ones(self.shape, bool),  # a model applies to cells without a record, too
            "labelled": (training.count > 0).any(axis=0).ravel(),  # means over the target cover these
            "positions": regrid.positions(self.grid, self.grid),
            "lat": self.grid.lat,
            "lon": self.grid.lon,
        }
        return Extras(constants)

    def _cells_of(self, places: Grid) -> np.ndarray:
        """Return the number of the cell that holds each place, or -1 outside the grid."""
        at = np.floor(regrid.positions(self.grid, places).reshape(-1, 2) + 0.5)
        is_inside = ((at >= 0) & (at < self.grid.shape)).all(axis=1)
        return np.where(is_inside, at @ [self.grid.shape[1], 1], -1).astype(int)


class Reports(_Labels):
    def __init__(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> None:
        super().__init__(experiment, predictors)
        target = self.target
        assert target.time and target.position
        catalogue = open_catalogue(paths[0], target, experiment.split)
        coverage = coverage_of(catalogue, target, predictors.calendar)
        self._covered = calendar_days.within(coverage, predictors.calendar)
        seconds = catalogue.seconds(
            target.time, target.time_format, self.day_start, target.utc_offset, self.shape[0] > 1
        )
        lat, lon = catalogue.positions(*target.position)
        meets, has_place = catalogue.meets(target.conditions), ~np.isnan(lat + lon)
        cells = np.where(has_place, self._cells_of(Grid(np.nan_to_num(lat), np.nan_to_num(lon))), -1)
        self._is_labelled = latlon.inside(self.grid.lat, self.grid.lon, target.region) if target.region else np.True_
        wanted = (meets != 0) & (cells >= 0)
        if not wanted.any():
            raise InputError(
                f"{paths[0]}: no row is a storm within the predictors' grid. target.position names the latitude, then "
                "the longitude, which is negative in the west."
            )
        self._slots, self._cells, self._meets = seconds[wanted] // (DAY // self.shape[0]), cells[wanted], meets[wanted]
        self.description = (
            f"{(meets == 1).sum()} of the {len(meets)} rows of {paths[0].name} are storms, of which "
            f"{((meets == 1) & has_place & (cells < 0)).sum()} lie outside the grid and "
            f"{((meets == 1) & ~has_place).sum()} have no position; it covers {periods.describe(coverage)}"
        )

    def read(self, days: np.ndarray) -> np.ndarray:
        labels = np.zeros((len(days), self.shape[0], self.grid.lat.size))
        day, slot = np.divmod(self._slots, self.shape[0])
        for value, chosen in ((np.nan, np.isnan(self._meets)), (1, self._meets == 1)):
            chosen = chosen & np.isin(day, days)
            labels[np.searchsorted(days, day[chosen]), slot[chosen], self._cells[chosen]] = value
        labels[~np.isin(days, self._covered)] = np.nan
        return np.where(self._is_labelled, labels.reshape(-1, *self.shape), np.nan)


class Record(_Labels):
    """A cell has a storm if any of the stations or finer cells in it meets all conditions."""

    def __init__(self, experiment: Experiment, paths: list[Path], predictors: PredictorSource) -> None:
        super().__init__(experiment, predictors)
        self._thresholds = Thresholds(self.target, paths, self.day_start, predictors.calendar, self.shape[0])
        if self._thresholds.grid is None:
            raise InputError(f"{paths[0]} has no latitudes and longitudes.")
        cells = self._cells_of(self._thresholds.grid)
        (inside,) = np.nonzero(cells >= 0)
        self._by_cell = sparse.csr_array(
            (np.ones(len(inside)), (inside, cells[inside])), (len(cells), self.grid.lat.size)
        )
        self.description = (
            f"a storm is {self._thresholds.rule} at any point of a cell; {len(np.unique(cells[inside]))} cells have "
            f"points, and {len(cells) - len(inside)} points lie outside the grid; "
            f"the record runs from {self._thresholds.span}"
        )

    def read(self, days: np.ndarray) -> np.ndarray:
        pieces = []
        for known, meets in self._thresholds.pieces(days):
            known, meets = (values.reshape(-1, values.shape[-1]) @ self._by_cell > 0 for values in (known, meets))
            pieces.append(np.where(known, meets, np.nan).reshape(-1, *self.shape))
        labels = np.concatenate(pieces)
        labels[~np.isin(days, self._thresholds.covered)] = np.nan
        return labels
