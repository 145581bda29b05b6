"""Each model's predictions for a split, read from the members a piece at a time; with the blend and the references."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import numpy as np

from hpcml.chunks import spans
from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.store import atomic
from hpcml.tasks.common.folds import HeldOut
from hpcml.tasks.common.forecast import Forecast, ensemble_of, mean_of
from hpcml.tasks.common.task import Outputs
from hpcml.tasks.fields.columns import Columns
from hpcml.verify.combining import weights_from_products

VALUES_A_PIECE = 2**23

_EVERYTHING = slice(None)


class Forecasts(HeldOut):
    def __init__(self, shards: Shards, outputs: Outputs) -> None:
        super().__init__(shards, outputs, ["climatology", *(["persistence"] if shards.manifest.lead else [])])
        self.months = {split: shards.months[rows] % 100 - 1 for split, rows in self.rows.items()}
        self.shape = (len(shards.manifest.variables), len(shards.points))
        self._columns: Columns | None = None
        self.weights = np.empty((0, 0))  # models x variables
        self._daily_weights = np.empty(0)  # models x days x variables, each day's fitted without its fold

    def point_pieces(self) -> list[slice]:
        return spans(self.shape[1], VALUES_A_PIECE // (len(self.shards.days) * self.shape[0] * self._copies))

    @contextmanager
    def sorted_by_points(self) -> Iterator[None]:
        """Within this, the `point_pieces` are quick to read, and nothing else can be."""
        run = self.shards.folder.parents[1]
        with atomic.draft(run / "scores"), tempfile.TemporaryFile(dir=run) as scratch:
            self._columns = Columns(scratch, self.point_pieces()) if len(self.point_pieces()) > 1 else None
            yield
            self._columns = None

    def test_pieces(self, name: str) -> Iterator[tuple[np.ndarray, Forecast]]:
        """The test period at all points, in runs of days."""
        rows, values_a_day = self.rows["test"], int(np.prod(self.shards.manifest.target_shape)) * self._copies
        for own in spans(len(rows), VALUES_A_PIECE // values_a_day):
            yield self.shards.days[rows[own]], self.get(name, "test", _EVERYTHING, own)

    def truth(self, split: str, points: slice, within: slice = _EVERYTHING, name: str = "y") -> np.ndarray:
        rows = self.rows[split]
        return self._cut(
            (split, name), len(rows), lambda own: self.shards.targets(rows[own], name=name), within, points
        )

    def get(self, name: str, split: str, points: slice, within: slice = _EVERYTHING) -> Forecast:
        """`within` cuts the test period. Members of the validation split have their own days only."""
        if name == "blend":
            weights = self._daily_weights if split == "validation" else self.weights
            parts = [self.get(part, split, points, within).mean for part in self.blended]
            return Forecast(mean_of(parts, list(weights[..., None])))
        if name in self.references:
            return Forecast(self._reference(name, split, points, within))
        members = {number: self._member(name, number, split, within, points) for number in self.outputs[name]}
        return ensemble_of(members) if split == "test" else self._out_of_fold(name, members)

    def fit_blend(self, names: list[str]) -> None:
        """One set of weights for each variable, or for all where they are ordered."""
        groups = self.groups("blend", "validation")
        products = np.zeros((blocks.FOLDS, self.shape[0], len(names), len(names)))
        for points in self.point_pieces():
            truth = self.truth("validation", points)
            errors = np.nan_to_num([self.get(name, "validation", points).mean - truth for name in names])
            for group in range(blocks.FOLDS):
                own = errors[:, groups == group].transpose(2, 0, 1, 3).reshape(self.shape[0], len(names), -1)
                products[group] += own.astype(float) @ own.mT
        if self.shards.manifest.ordered:
            products[:] = products.sum(axis=1, keepdims=True)

        def weights(used: np.ndarray) -> np.ndarray:
            # The points of a day err together, so a day is one case.
            cases = np.isin(groups, np.flatnonzero(used)).sum()
            return np.column_stack([weights_from_products(own, cases) for own in products[used].sum(axis=0)])

        self.blended, self.weights = names, weights(np.ones(blocks.FOLDS, bool))
        self._daily_weights = np.stack([weights(others) for others in ~np.eye(blocks.FOLDS, dtype=bool)], 1)[:, groups]

    def _member(self, name: str, number: int, split: str, within: slice, points: slice) -> Forecast:
        output = self.outputs[name][number]
        kind, days = ("fit", self.held[name][number]) if split == "validation" else ("test", self.rows["test"])
        keys = [key for key in (kind, f"{kind}_draws") if key in output]
        mean, *draws = (self._cut((output, key), len(days), partial(output.part, key), within, points) for key in keys)
        return Forecast(mean, draws[0] if draws else None)

    def _cut(
        self, key: tuple, days: int, read: Callable[[slice], np.ndarray], within: slice, points: slice
    ) -> np.ndarray:
        return self._columns.get(key, days, read, points) if self._columns else read(within)[..., points]

    def _out_of_fold(self, name: str, members: dict[int, Forecast]) -> Forecast:
        by_fold: dict[int, dict[int, Forecast]] = {}
        for number, member in members.items():
            by_fold.setdefault(self.held[name][number][0], {})[number] = member
        folds = [(self.held[name][next(iter(own))], ensemble_of(own)) for own in by_fold.values()]
        mean = np.full((len(self.days), *folds[0][1].mean.shape[1:]), np.nan, np.float32)
        fewest = min(0 if fold.draws is None else fold.draws.shape[1] for _, fold in folds)
        draws = np.repeat(mean[:, None], fewest, axis=1) if fewest else None
        for held, fold in folds:
            mean[held] = fold.mean
            if draws is not None and fold.draws is not None:
                draws[held] = fold.draws[:, :fewest]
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
            for own in np.unique(cell[piece]):
                total[divmod(own, 12)] += np.nansum(y[cell[piece] == own], axis=0, dtype=float)
                count[divmod(own, 12)] += (~np.isnan(y[cell[piece] == own])).sum(axis=0)
        total, count = total.sum(axis=0) - total, count.sum(axis=0) - count
        with np.errstate(invalid="ignore", divide="ignore"):
            all_year = total.sum(axis=1, keepdims=True) / count.sum(axis=1, keepdims=True)
            return np.where(
                count > 0, total / count, np.where(count.any(axis=1, keepdims=True), all_year, np.nan)
            ).astype("f4")

    @cached_property
    def _copies(self) -> int:
        """The most values that a model has for one day and point."""
        draws = {
            name: [own.part("test_draws", slice(1)).shape[1] for own in members.values() if "test_draws" in own]
            for name, members in self.outputs.items()
        }
        return max((len(self.outputs[name]) + sum(own) for name, own in draws.items()), default=1)
