"""Scoring storms like events, but with a case for each cell and label, and with calibrated probabilities."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from hpcml.data.shards import blocks
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.events.evaluation import Evaluator, ProbabilitySummary
from hpcml.tasks.storms import files
from hpcml.verify import storms


class StormEvaluator(Evaluator):
    threshold_metric = "f1"

    def _calibrate(self) -> dict[str, Any]:
        lines = {name: self._calibration(name) for name in self.forecasts.outputs}
        self.forecasts.calibrations = {name: partial(_calibrated, coefficients) for name, coefficients in lines.items()}
        return {"calibration": {name: coefficients[-1].tolist() for name, coefficients in lines.items()}}

    def _calibration(self, name: str) -> np.ndarray:
        """Fit one calibration for all members of a model: a row for each fold, fitted without it, then one from all."""
        summary, groups = ProbabilitySummary(), self.forecasts.groups(name, "validation")
        for piece in self.forecasts.pieces(name, "validation"):
            for member in [member for member in piece if member != ENSEMBLE]:
                summary.add(piece[member], groups)
        return np.array([storms.fit_calibration(summary.without(group)) for group in [*range(blocks.FOLDS), None]])

    def _scorer(self, split: str, of_events: np.ndarray) -> storms.Scorer:
        months = self.shards.months[self.forecasts.rows[split]] % 100
        return storms.Scorer(self.forecasts.blocks[split], of_events, self.forecasts.base_rate, months)

    def _dataset(self, threshold: float, days: np.ndarray, forecast: Forecast, y: np.ndarray) -> xr.Dataset:
        dataset = files.as_dataset(self.shards, threshold, days, self.shards.calendar, forecast)
        about = {"long_name": "observed storm, 1 or 0", "units": "1"}
        return dataset.assign(event=(files.DIMENSIONS, files.on_grid(self.shards, y), about))


def _calibrated(lines: np.ndarray, p: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return storms.calibrate(p, lines[groups, :1], lines[groups, 1:])
