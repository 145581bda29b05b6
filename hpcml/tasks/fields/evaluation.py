"""From the members' predictions to the blend, scores, prediction files and the numbers behind the maps."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data import days
from hpcml.data.shards.reader import Shards
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.models.table import CONSTRAINED_HEADS
from hpcml.tasks.common import ensembles
from hpcml.tasks.common.ensembles import ALL_VARIABLES, ENSEMBLE
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.monthly import COLUMNS, OBSERVED, DailySums
from hpcml.tasks.common.results import Fitted
from hpcml.tasks.common.task import Evaluation, Outputs
from hpcml.tasks.fields import drawing, indices, stations
from hpcml.tasks.fields.draw_scores import DrawScores
from hpcml.tasks.fields.files import Datasets
from hpcml.tasks.fields.forecasts import Forecasts
from hpcml.verify import bootstrap
from hpcml.verify.fields import Scorer

_SHOWN_DAY = 0.95  # its quantile among the test days, by the first variable's mean


class Record:
    """The running sums of one ensemble or member over the days `held` of one split."""

    def __init__(self, shards: Shards, day_blocks: np.ndarray, held: np.ndarray, is_ensemble: bool) -> None:
        self.variables, self.is_ordered = shards.manifest.variables, shards.manifest.ordered
        self.held, self.blocks = held, day_blocks[held]
        self.scorers = [
            Scorer(self.blocks, is_rain=v.is_rain, resamples_percentile=is_ensemble) for v in self.variables
        ]
        self.sums = DailySums(len(held), [variable.name for variable in self.variables], shards)

    def add(self, forecast: Forecast, truth: np.ndarray, reference: np.ndarray) -> list[dict[str, np.ndarray]]:
        """`forecast` has the held days only. Returns each variable's scores by point."""
        truth, reference = truth[self.held], reference[self.held]
        self.sums.add(forecast.mean, truth=truth, usual=reference)
        draws = forecast.draws
        return [
            scorer.add(forecast.mean[:, v], truth[:, v], reference[:, v], None if draws is None else draws[:, :, v])
            for v, scorer in enumerate(self.scorers)
        ]

    def skill(self) -> np.ndarray:
        """The mean over the variables that have any."""
        return np.ma.masked_invalid([scorer.resampled()["skill"] for scorer in self.scorers]).mean(0).filled(np.nan)

    def scores(self) -> Iterator[tuple]:
        for variable, scorer in zip(self.variables, self.scorers, strict=True):
            yield from ((variable.name, metric, *score) for metric, score in scorer.scores().items())
        if len(self.variables) > 1:
            yield ALL_VARIABLES, "skill", *bootstrap.summary(self.skill(), len(set(self.blocks)))
        if self.is_ordered:
            percent = bootstrap.resampled_ratio(100 * self.sums.broken, self.sums.breakable, self.blocks)
            yield ALL_VARIABLES, "violations", *bootstrap.summary(percent, len(set(self.blocks)))


class Evaluator:
    """Only `_score`, `DrawScores` and `stations.score` see the test period's outcomes."""

    def __init__(self, experiment: Experiment, models: Mapping[str, Model], shards: Shards, outputs: Outputs) -> None:
        self.experiment, self.shards, self.forecasts = experiment, shards, Forecasts(shards, outputs, models)
        self.is_validated = experiment.train.validation == "folds"
        self.records: dict[tuple[str, str, str], Record] = {}
        self.maps: list[pd.DataFrame] = []
        self.datasets = Datasets(shards)

    def evaluate(self) -> Evaluation:
        forecasts = self.forecasts
        with forecasts.sorted_by_points():
            notes = forecasts.notes + (self._blend() if self.is_validated else [])
            for name in (name for name in forecasts.names if name not in forecasts.references):
                forecasts.fit_weather(name, self.experiment.train.seed)
            for points in forecasts.point_pieces():
                for split in forecasts.rows:
                    self._score(split, points)
        observed = indices.measure_observed(self.shards)
        of_draws = DrawScores(forecasts, indices.Indexer(self.shards, observed))
        for name in forecasts.weather:
            for split in forecasts.rows if self.is_validated else ["test"]:
                of_draws.add(name, split)

        rows = [(*key, *row) for key, record in self.records.items() if key[0] != OBSERVED for row in record.scores()]
        rows += of_draws.scores()
        ranked = (
            self._ranked(pd.DataFrame(rows, columns=ensembles.SCORE_COLUMNS)) if self.is_validated else forecasts.names
        )
        at_stations, station_notes = stations.score(self.experiment, self.shards, forecasts)
        names = [variable.name for variable in self.shards.manifest.variables]
        blend = {
            variable: dict(zip(forecasts.blended, weights.tolist(), strict=True))
            for variable, weights in zip(names, forecasts.weights.T, strict=False)
        }
        test_skill = {name: self.records[name, ENSEMBLE, "test"].skill() for name in ranked}
        return Evaluation(
            pd.DataFrame(rows + at_stations, columns=ensembles.SCORE_COLUMNS),
            {name: self._file(name) for name in ranked},
            Fitted(blend=blend, draws={name: weather.count for name, weather in forecasts.weather.items()}),
            notes + self._findings() + station_notes,
            ensembles.leads(ranked, test_skill, forecasts.test_blocks) if self.is_validated else {},
            {"monthly": self._monthly(), "maps": pd.concat(self.maps), "day": self._day(ranked), **of_draws.tables()},
            forecasts.test_blocks,
            {drawing.file_of(name): weather.arrays for name, weather in forecasts.weather.items() if weather.arrays}
            | {indices.OBSERVED_FILE: observed},
            of_draws.maps([name for name in ranked if name in forecasts.weather]),
        )

    def _ranked(self, scores: pd.DataFrame) -> list[str]:
        """By skill, or by the size of the chosen error, in which each variable counts alike."""
        forecasts, chosen = self.forecasts, self.experiment.report.rank_by or "skill"
        badness = {
            name: (1 - self.records[name, ENSEMBLE, "validation"].skill()[0])
            * ensembles.search_factor(name, forecasts.outputs)
            for name in forecasts.names
        }
        if chosen != "skill" and forecasts.weather:
            rows = ensembles.allowing_for_search(scores, forecasts.outputs).query(
                "member == 'ensemble' and split == 'validation'"
            )
            errors = (
                rows[rows.metric.isin([chosen, f"{chosen}_bias"])]
                .pivot(index="model", columns="variable", values="value")
                .abs()
            )
            if errors.empty:
                raise InputError(f"report.rank_by: no variable of the target has the index '{chosen}'.")
            badness = (errors / errors.mean()).mean(axis=1).reindex(forecasts.names).fillna(np.inf).to_dict()
        return sorted(forecasts.names, key=lambda name: (name in forecasts.partial, badness[name]))

    def _blend(self) -> list[str]:
        forecasts = self.forecasts
        whole = forecasts.whole
        heads = {model.name: model.settings["head"] for model in self.experiment.trained_models}
        allowed = [name for name in whole if heads[name] in CONSTRAINED_HEADS or not self.shards.manifest.ordered]
        if len(whole) < 2:
            return []
        if allowed:
            forecasts.fit_blend(allowed)
        free = [name for name in whole if name not in allowed]
        return [f"Not in a blend, since their heads do not keep the order: {', '.join(free)}."] if free else []

    def _score(self, split: str, points: slice) -> None:
        forecasts = self.forecasts
        truth, reference = forecasts.truth(split, points), forecasts.get("climatology", split, points).mean
        everyday = np.arange(len(truth))
        self._record(OBSERVED, ENSEMBLE, split, everyday).sums.add(truth, truth=truth, usual=reference)
        for name in forecasts.names if self.is_validated or split == "test" else ():
            forecast = forecasts.drawn(name, split, points)
            held = everyday[forecasts.known.get(name, forecasts.days)] if split == "validation" else everyday
            ensemble = Forecast(forecast.mean[held], None if forecast.draws is None else forecast.draws[held])
            by_point = self._record(name, ENSEMBLE, split, held).add(ensemble, truth, reference)
            for number, member in forecast.members.items():
                held = forecasts.held[name][number] if split == "validation" else everyday
                self._record(name, str(number), split, held).add(member, truth, reference)
            for variable, scores in (
                zip(self.shards.manifest.variables, by_point, strict=True) if split == "test" else ()
            ):
                self.maps.append(self._at_points(points, {"model": name, "variable": variable.name}, scores))

    def _record(self, name: str, member: str, split: str, held: np.ndarray) -> Record:
        if (name, member, split) not in self.records:
            record = Record(self.shards, self.forecasts.blocks[split], held, member == ENSEMBLE)
            self.records[name, member, split] = record
        return self.records[name, member, split]

    def _file(self, name: str) -> Iterator[xr.Dataset]:
        for piece_days, forecast in self.forecasts.test_pieces(name):
            yield self.datasets(piece_days, self.shards.calendar, forecast)

    def _monthly(self) -> pd.DataFrame:
        months = self.shards.months
        rows = [
            (*key, *row)
            for key, record in self.records.items()
            for row in record.sums.rows(months[self.forecasts.rows[key[2]][record.held]])
        ]
        return pd.DataFrame(rows, columns=COLUMNS)

    def _day(self, names: list[str]) -> pd.DataFrame:
        """The truth and each model on one test day: the chosen one, or a notable one with few gaps."""
        observed, rows = self.records[OBSERVED, ENSEMBLE, "test"].sums, self.forecasts.rows["test"]
        complete = np.flatnonzero(observed.known[:, 0] >= 0.9 * observed.known[:, 0].max())
        order = complete[(observed.totals[complete, 0] / observed.counts[complete, 0].clip(1)).argsort()]
        day = int(order[int(_SHOWN_DAY * (len(order) - 1))])
        if date := self.experiment.report.date:
            day = days.nearest(self.shards.days[rows], date, self.shards.calendar)
        within, everywhere = slice(day, day + 1), slice(None)
        fields = {OBSERVED: Forecast(self.shards.targets(rows[within]))}
        fields |= {name: self.forecasts.drawn(name, "test", everywhere, within, 1) for name in names}
        date = days.spell(self.shards.days[rows[day]], self.shards.calendar)
        return pd.concat(
            self._at_points(
                everywhere,
                {"date": date, "model": name, "variable": variable.name},
                {
                    "value": field.mean[0, number],
                    **({} if field.draws is None else {"draw": field.draws[0, 0, number]}),
                },
            )
            for name, field in fields.items()
            for number, variable in enumerate(self.shards.manifest.variables)
        )

    def _at_points(self, points: slice, keys: dict[str, str], columns: dict[str, np.ndarray]) -> pd.DataFrame:
        where = self.shards.points[points]
        place = {axis: self.shards.constants[axis].ravel()[where] for axis in ("lat", "lon")}
        return pd.DataFrame({**keys, **place, **columns})

    def _findings(self) -> list[str]:
        notes = ["Without validation, the draws are fitted to errors on the training days, and so spread too little."]
        notes *= not self.is_validated
        observed = [record.sums for key, record in self.records.items() if key[0] == OBSERVED]
        broken, breakable = (sum(getattr(r, name).sum() for r in observed) for name in ("broken", "breakable"))
        if self.shards.manifest.ordered and broken:
            notes.append(
                f"The observations themselves are out of order in {broken:.0f} cases ({broken / breakable:.2%}). "
                "They are used as they are; target.valid can leave out false values."
            )
        unskilled = [
            f"{name}/{member}"
            for (name, member, split), record in self.records.items()
            if split == "validation" and member != ENSEMBLE and record.skill()[0] <= 0
        ]
        if unskilled:
            notes.append(f"No better than climatology on their validation days: {', '.join(unskilled)}.")
        return notes
