"""Each model's predictions for a split, read from the members a piece at a time; with the blend and the references."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from hpcml.chunks import spans
from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.experiment.variants import Model
from hpcml.models import weather
from hpcml.store import atomic
from hpcml.tasks.common.folds import HeldOut
from hpcml.tasks.common.forecast import Forecast, ensemble_of, mean_of
from hpcml.tasks.common.task import Outputs
from hpcml.tasks.fields.columns import Columns
from hpcml.tasks.fields.drawing import Weather, count_draws, limits
from hpcml.verify.combining import weights_from_products

VALUES_A_PIECE = 2**23

_ZEROS_LIKE_RAIN = 0.05  # of the values
_EVERYTHING = slice(None)


class Forecasts(HeldOut):
    def __init__(self, shards: Shards, outputs: Outputs, models: Mapping[str, Model]) -> None:
        super().__init__(shards, outputs, ["climatology", *(["persistence"] if shards.manifest.lead else [])])
        self.months = {split: shards.months[rows] % 100 - 1 for split, rows in self.rows.items()}
        self.shape = (len(shards.manifest.variables), len(shards.points))
        self.models = {name: models[name] for name in outputs}
        self.weather: dict[str, Weather] = {}
        self._columns: Columns | None = None
        self.weights = np.empty((0, 0))  # models x variables
        self._daily_weights = np.empty(0)  # models x days x variables, each day's fitted without its fold

    def point_pieces(self) -> list[slice]:
        return spans(self.shape[1], VALUES_A_PIECE // (len(self.shards.days) * self.shape[0] * self._copies))

    @contextmanager
    def sorted_by_points(self) -> Iterator[None]:
        """Within this, the `point_pieces` are quick to read."""
        run = self.shards.folder.parents[1]
        with atomic.draft(run / "scores"), tempfile.TemporaryFile(dir=run) as scratch:
            self._columns = Columns(scratch, self.point_pieces()) if len(self.point_pieces()) > 1 else None
            yield
            self._columns = None

    def day_pieces(self, split: str) -> list[slice]:
        return spans(
            len(self.rows[split]), VALUES_A_PIECE // (int(np.prod(self.shards.manifest.target_shape)) * self._copies)
        )

    def test_pieces(self, name: str) -> Iterator[tuple[np.ndarray, Forecast]]:
        """The test period at all points, in runs of days."""
        for span in self.day_pieces("test"):
            yield self.shards.days[self.rows["test"][span]], self.drawn(name, "test", _EVERYTHING, span)

    def truth(self, split: str, points: slice, within: slice = _EVERYTHING, name: str = "y") -> np.ndarray:
        rows = self.rows[split]
        return self._cut(
            (split, name), len(rows), lambda span: self.shards.targets(rows[span], name=name), within, points
        )

    def get(self, name: str, split: str, points: slice, within: slice = _EVERYTHING) -> Forecast:
        """`within` cuts the split's days. A member in the validation split has only the days that it held out."""
        if name == "blend":
            weights = self._daily_weights[:, within] if split == "validation" else self.weights
            parts = [self.get(part, split, points, within).mean for part in self.blended]
            return Forecast(mean_of(parts, list(weights[..., None])))
        if name in self.references:
            return Forecast(self._reference(name, split, points, within))
        if split == "validation":
            return self._out_of_fold(name, points, within)
        length = len(self.rows["test"])
        return ensemble_of(
            {number: self._member(name, number, "test", length, within, points) for number in self.outputs[name]}
        )

    def drawn(self, name: str, split: str, points: slice, within: slice = _EVERYTHING, count: int = 0) -> Forecast:
        """The same with draws, of which so many are enough, for all but the references."""
        forecast, days = self.get(name, split, points, within), self.shards.days[self.rows[split][within]]
        if not (found := self.weather.get(name)):
            return forecast
        return replace(found, count=min(count or found.count, found.count)).add_draws(
            forecast, days, self.shards.calendar, points
        )

    def fit_weather(self, name: str, seed: int) -> None:
        """Learn from a model's held-out predictions how to draw weather around its mean."""
        manifest, is_known, arrays = self.shards.manifest, self.known.get(name, self.days), {}
        days = self.shards.days[self.rows["validation"]]

        def held_out() -> Iterator[weather.HeldOutDays]:
            for span in (span for span in self.day_pieces("validation") if is_known[span].any()):
                truth = self.truth("validation", _EVERYTHING, span)
                if manifest.ordered:  # observations that are out of order are false, and their errors are no weather
                    truth = np.where(
                        (truth < np.fmax.accumulate(truth, axis=1)).any(axis=1, keepdims=True), np.nan, truth
                    )
                piece = (
                    days[span],
                    self.months["validation"][span],
                    self.get(name, "validation", _EVERYTHING, span).mean,
                    truth,
                )
                yield weather.HeldOutDays(*(values[is_known[span]] for values in piece))

        if name == "blend" or not self.models[name].row.samples:
            arrays = weather.fit(held_out, int(is_known.sum()), self._is_like_rain)
            seen = self.shards.tally(self.rows["validation"])
            ranges = zip(manifest.variables, seen.low.min(axis=1), seen.high.max(axis=1), strict=True)
            arrays["limits"] = np.array([limits(*each) for each in ranges], np.float32).T[..., None].copy()
        self.weather[name] = Weather(self.shards, arrays, seed, count_draws(self.models, name))

    def fit_blend(self, names: list[str]) -> None:
        """One set of weights for each variable, or for all where they are ordered."""
        groups = self.groups("blend", "validation")
        products = np.zeros((blocks.FOLDS, self.shape[0], len(names), len(names)))
        for points in self.point_pieces():
            truth = self.truth("validation", points)
            errors = np.nan_to_num([self.get(name, "validation", points).mean - truth for name in names])
            for group in range(blocks.FOLDS):
                flat = errors[:, groups == group].transpose(2, 0, 1, 3).reshape(self.shape[0], len(names), -1)
                products[group] += flat.astype(float) @ flat.mT
        if self.shards.manifest.ordered:
            products[:] = products.sum(axis=1, keepdims=True)

        def weights(used: np.ndarray) -> np.ndarray:
            # The points of a day err together, so a day is one case.
            cases = np.isin(groups, np.flatnonzero(used)).sum()
            return np.column_stack([weights_from_products(sums, cases) for sums in products[used].sum(axis=0)])

        self.blended, self.weights = names, weights(np.ones(blocks.FOLDS, bool))
        self._daily_weights = np.stack([weights(others) for others in ~np.eye(blocks.FOLDS, dtype=bool)], 1)[:, groups]

    def _member(self, name: str, number: int, kind: str, length: int, within: slice, points: slice) -> Forecast:
        output, keys = self.outputs[name][number], [kind, *[f"{kind}_draws"] * self.models[name].row.samples]
        mean, *draws = (self._cut((output, key), length, partial(output.part, key), within, points) for key in keys)
        return Forecast(mean, draws[0] if draws else None)

    def _cut(
        self, key: tuple, days: int, read: Callable[[slice], np.ndarray], within: slice, points: slice
    ) -> np.ndarray:
        return (
            self._columns.get(key, days, read, points)
            if self._columns and points != _EVERYTHING
            else read(within)[..., points]
        )

    def _out_of_fold(self, name: str, points: slice, within: slice) -> Forecast:
        start, stop, _ = within.indices(len(self.days))
        members, by_fold = {}, dict[int, tuple[np.ndarray, dict[int, Forecast]]]()
        for number, held in self.held[name].items():
            span = slice(*np.searchsorted(held, [start, stop]).tolist())
            if span.start < span.stop:
                members[number] = self._member(name, number, "fit", len(held), span, points)
                by_fold.setdefault(held[0], (held[span] - start, {}))[1][number] = members[number]
        mean = np.full((stop - start, self.shape[0], len(range(self.shape[1])[points])), np.nan, np.float32)
        # Each fold gives as many draws as one member has.
        draws = mean[:, None].repeat(self.models[name].settings["draws"], 1) if self.models[name].row.samples else None
        for places, of_fold in by_fold.values():
            fold = ensemble_of(of_fold)
            mean[places] = fold.mean
            if draws is not None and fold.draws is not None:
                draws[places] = fold.draws[:, :: len(of_fold)]
        return Forecast(mean, draws, members)

    def _reference(self, name: str, split: str, points: slice, within: slice) -> np.ndarray:
        months = self.months[split][within]
        left_out = blocks.fold_of(self.blocks[split]) if split == "validation" else blocks.FOLDS
        usual = self._monthly_means[..., points][left_out, months]
        if name == "climatology":
            return usual
        earlier = self.truth(split, points, within, "earlier")
        return np.where(np.isnan(earlier + usual), usual, earlier)

    @cached_property
    def _monthly_means(self) -> np.ndarray:
        """Folds x months x variables x points, each fold's from the other folds; and last, those from all."""
        total, count = np.zeros((2, blocks.FOLDS + 1, 12, *self.shape))
        rows, cell = self.rows["validation"], 12 * blocks.fold_of(self.blocks["validation"]) + self.months["validation"]
        for piece in self.shards.pieces(np.arange(len(rows))):
            y = self.shards.targets(rows[piece])
            for fold_and_month in np.unique(cell[piece]):
                total[divmod(fold_and_month, 12)] += np.nansum(y[cell[piece] == fold_and_month], axis=0, dtype=float)
                count[divmod(fold_and_month, 12)] += (~np.isnan(y[cell[piece] == fold_and_month])).sum(axis=0)
        total, count = total.sum(axis=0) - total, count.sum(axis=0) - count
        with np.errstate(invalid="ignore", divide="ignore"):
            all_year = total.sum(axis=1, keepdims=True) / count.sum(axis=1, keepdims=True)
            return np.where(
                count > 0, total / count, np.where(count.any(axis=1, keepdims=True), all_year, np.nan)
            ).astype("f4")

    @cached_property
    def _is_like_rain(self) -> list[bool]:
        """Whether each variable is rain or, like snowfall, is often zero and never less."""
        rows = self.rows["validation"]
        zeros = sum((self.shards.targets(piece) == 0).sum(axis=(0, 2)) for piece in self.shards.pieces(rows))
        seen = self.shards.tally(rows)
        is_often_zero = (zeros > _ZEROS_LIKE_RAIN * seen.count.sum(axis=1)) & (seen.low.min(axis=1) >= 0)
        return (is_often_zero | [variable.is_rain for variable in self.shards.manifest.variables]).tolist()

    @cached_property
    def _copies(self) -> int:
        """The most values that a model has for one day and point."""
        members = {name: len(self.outputs[name]) for name in self.models}
        drawing = {name: members[name] if model.row.samples else 1 for name, model in self.models.items()}
        return max((members[name] + drawing[name] * count_draws(self.models, name) for name in members), default=1)
