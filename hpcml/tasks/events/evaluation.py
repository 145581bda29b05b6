"""From the members' probabilities to thresholds, the blend, scores and prediction files."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.tasks.common import ensembles, monthly
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.results import Fitted
from hpcml.tasks.common.task import Evaluation, Outputs
from hpcml.tasks.events.files import VARIABLE, as_dataset
from hpcml.tasks.events.forecasts import Cases, Forecasts
from hpcml.verify import bootstrap
from hpcml.verify.condensing import NOTHING, Condensed
from hpcml.verify.events import Scorer, threshold_for

_NEARLY_CONSTANT = 0.01


class ProbabilitySummary:
    """A first pass over a forecast: its probabilities condensed for each fold, and those given to observed events."""

    def __init__(self) -> None:
        self.by_group = [NOTHING] * blocks.FOLDS  # of the training period
        self.of_events: list[np.ndarray] = [np.empty(0)]

    def add(self, cases: Cases, groups: np.ndarray) -> None:
        self.of_events.append(cases.p[cases.y == 1])
        for group in set(groups[cases.days]) & set(range(blocks.FOLDS)):
            chosen = (groups[cases.days] == group)[:, None] & ~np.isnan(cases.y)
            added = Condensed.of(cases.p[chosen], cases.y[chosen])
            self.by_group[group] = Condensed.join([self.by_group[group], added])

    def without(self, group: int | None = None) -> Condensed:
        return Condensed.join(condensed for number, condensed in enumerate(self.by_group) if number != group)


class Evaluator:
    """Fits thresholds and the blend on the training period. The test period's outcomes are used only for scores."""

    threshold_metric = "ets"

    def __init__(self, shards: Shards, is_validated: bool) -> None:
        self.shards, self.is_validated = shards, is_validated
        self.splits = ["validation", "test"] if is_validated else ["test"]
        self.thresholds: dict[str, float] = {}
        self.rows: list[tuple] = []
        self.resampled: dict[tuple[str, str], dict[str, np.ndarray]] = {}  # of each ensemble and split
        self.monthly: list[tuple] = []
        self.flat: list[str] = []
        self.unskilled: list[str] = []

    def evaluate(self, outputs: Outputs) -> Evaluation:
        self.forecasts = forecasts = Forecasts(self.shards, outputs)
        calibration = self._calibrate()
        self.monthly += [row for split in forecasts.rows for row in self._observed_by_month(split)]
        if self.is_validated and len(forecasts.whole) > 1:
            forecasts.fit_blend(forecasts.whole)
        ranked = forecasts.names
        for name in ranked:
            self._score_model(name)
        if self.is_validated:
            brier = {
                n: self.resampled[n, "validation"]["brier"][0] * ensembles.search_factor(n, outputs) for n in ranked
            }
            ranked.sort(key=lambda name: (name in forecasts.partial, brier[name]))
        blend = dict(zip(forecasts.blended, forecasts.weights[-1:].ravel().tolist(), strict=True))
        test_skill = {name: self.resampled[name, "test"]["bss"] for name in ranked}
        return Evaluation(
            pd.DataFrame(self.rows, columns=ensembles.SCORE_COLUMNS),
            {name: self._file(name) for name in ranked},
            Fitted(base_rate=forecasts.base_rate, thresholds=self.thresholds, blend=blend, **calibration),
            forecasts.notes + self._findings(),
            ensembles.leads(ranked, test_skill, forecasts.test_blocks) if self.is_validated else {},
            {"monthly": pd.DataFrame(self.monthly, columns=monthly.COLUMNS)},
            forecasts.test_blocks,
        )

    def _calibrate(self) -> dict[str, Any]:
        """Fit a calibration, if the task has one, and return its coefficients for the results."""
        return {}

    def _summarise(self, name: str, split: str) -> dict[str, ProbabilitySummary]:
        summaries, groups = defaultdict[str, ProbabilitySummary](ProbabilitySummary), self.forecasts.groups(name, split)
        for piece in self.forecasts.pieces(name, split):
            for member, cases in piece.items():
                summaries[member].add(cases, groups)
        return summaries

    def _score_model(self, name: str) -> None:
        summaries = {split: self._summarise(name, split) for split in self.forecasts.rows}
        training, members = summaries["validation"], list(summaries["test"])
        self.thresholds[name] = self._threshold(training[ENSEMBLE])
        if self.is_validated:  # each fold gets a threshold fitted on the others; the last is for the test days
            cross_fitted = [self._threshold(training[ENSEMBLE], group) for group in range(blocks.FOLDS)]
            thresholds = dict.fromkeys(members, np.array([*cross_fitted, self.thresholds[name]]))
        else:  # each member has predicted the whole training period, which is enough to fit a threshold for it alone
            thresholds = {member: np.array([self._threshold(training[member])]) for member in members}
        scorers = {split: self._score(name, split, summaries[split], thresholds) for split in self.splits}
        for member in members:
            for split in self.splits:
                scorer = scorers[split][member]
                scores = scorer.resampled()
                for metric, values in scores.items():
                    self.rows.append((name, member, split, VARIABLE, metric, *bootstrap.summary(values, scorer.blocks)))
                if member == ENSEMBLE:
                    self.resampled[name, split] = scores
            if member != ENSEMBLE:
                self._judge(f"{name}/{member}", training[member].without())

    def _threshold(self, summary: ProbabilitySummary, left_out: int | None = None) -> float:
        return threshold_for(summary.without(left_out), self.threshold_metric)

    def _score(
        self, name: str, split: str, summaries: dict[str, ProbabilitySummary], thresholds: dict[str, np.ndarray]
    ) -> dict[str, Scorer]:
        groups, sums = self.forecasts.groups(name, split), self._daily_sums(split)
        scorers = {member: self._scorer(split, np.concatenate(s.of_events)) for member, s in summaries.items()}
        for piece in self.forecasts.pieces(name, split):
            for member, (days, p, y) in piece.items():
                scorers[member].add(days, p, y, thresholds[member][groups[days], None])
                if member == ENSEMBLE:
                    sums.add(p, days, y)
        self.monthly += self._by_month(name, split, sums)
        return scorers

    def _scorer(self, split: str, of_events: np.ndarray) -> Scorer:
        return Scorer(self.forecasts.blocks[split], of_events, self.forecasts.base_rate)

    def _judge(self, member: str, training: Condensed) -> None:
        if np.ptp(training.probability) < _NEARLY_CONSTANT:
            self.flat.append(member)
        elif training.squared_error() >= training.squared_error(self.forecasts.base_rate):
            self.unskilled.append(member)

    def _findings(self) -> list[str]:
        days = "validation" if self.is_validated else "training"
        findings = {
            f"Nearly constant, within {_NEARLY_CONSTANT}": self.flat,
            f"No better than climatology on their {days} days": self.unskilled,
        }
        return [f"{finding}: {', '.join(names)}." for finding, names in findings.items() if names]

    def _file(self, name: str) -> Iterator[xr.Dataset]:
        for piece in self.forecasts.pieces(name, "test"):
            days, p, y = piece.pop(ENSEMBLE)
            forecast = Forecast(p.ravel(), None, {int(n): Forecast(cases.p.ravel()) for n, cases in piece.items()})
            dates = self.shards.days[self.forecasts.rows["test"][days]]
            yield self._dataset(self.thresholds[name], dates, forecast, y.ravel())

    def _dataset(self, threshold: float, days: np.ndarray, forecast: Forecast, y: np.ndarray) -> xr.Dataset:
        dataset = as_dataset(threshold, days, self.shards.calendar, forecast)
        flags = {"flag_values": np.array([0, 1], "i1"), "flag_meanings": "no_event event"}
        return dataset.assign(event=("time", y.astype("i1"), {"long_name": "observed event", **flags}))

    def _daily_sums(self, split: str) -> monthly.DailySums:
        return monthly.DailySums(len(self.forecasts.rows[split]), [VARIABLE], self.shards)

    def _observed_by_month(self, split: str) -> list[tuple]:
        sums = self._daily_sums(split)
        for days, y in self.forecasts.truth(split):
            sums.add(y, days)
        return self._by_month(monthly.OBSERVED, split, sums)

    def _by_month(self, name: str, split: str, sums: monthly.DailySums) -> list[tuple]:
        return [(name, ENSEMBLE, split, *row) for row in sums.rows(self.shards.months[self.forecasts.rows[split]])]
