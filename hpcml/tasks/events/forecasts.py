"""The probabilities of each model and of the blend, read from the members' files a few days at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hpcml.chunks import spans
from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.common.folds import NO_GROUP, HeldOut
from hpcml.tasks.common.task import Outputs
from hpcml.verify.combining import weights_from_products

VALUES_A_PIECE = 2**22


class Cases(NamedTuple):
    """Probabilities and outcomes as days x cases, for the sorted `days` of a split. Outcomes can be NaN."""

    days: np.ndarray
    p: np.ndarray
    y: np.ndarray


class Forecasts(HeldOut):
    def __init__(self, shards: Shards, outputs: Outputs) -> None:
        super().__init__(shards, outputs, ["climatology"])
        tally = shards.tally(self.rows["validation"])
        self.base_rate, self._cases_a_day = float(tally.total.sum() / tally.count.sum()), tally.count.size
        # For each calibrated model, a function of a member's probabilities and the fold of each of their days.
        self.calibrations: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {}
        self.weights = np.empty((0, 0))  # of the blend: a row for each fold, fitted without it, then one from all

    def truth(self, split: str, copies: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield days and their outcomes, in chunks small enough to hold so many `copies` in memory."""
        rows = self.rows[split]
        for span in spans(len(rows), VALUES_A_PIECE // (self._cases_a_day * max(4, copies))):
            yield np.arange(span.start, span.stop), self.shards.targets(rows[span]).reshape(-1, self._cases_a_day)

    def pieces(self, name: str, split: str) -> Iterator[dict[str, Cases]]:
        """Yield the cases of the ensemble and of each member, chunk by chunk. Each has only the days it predicts."""
        read = self._reader(name, split)
        for days, y in self.truth(split, self._copies):
            yield {member: Cases(held, p, y[held - days[0]]) for member, (held, p) in read(days).items() if len(held)}

    def fit_blend(self, names: list[str]) -> None:
        groups, readers = self.groups("blend", "validation"), [self._reader(name, "validation") for name in names]
        products, cases = np.zeros((blocks.FOLDS, len(names), len(names))), np.zeros(blocks.FOLDS)
        for days, y in self.truth("validation", max(self._copies, len(names))):
            used, y = days[self.days[days]], y[self.days[days]]
            errors = np.nan_to_num([read(days)[ENSEMBLE][1] - y for read in readers])
            for group in np.unique(groups[used]):
                flat = errors[:, groups[used] == group].reshape(len(names), -1)
                products[group] += flat @ flat.T
                cases[group] += (~np.isnan(y[groups[used] == group])).sum()
        others = ~np.eye(blocks.FOLDS + 1, blocks.FOLDS, dtype=bool)
        self.blended = names
        self.weights = np.array([weights_from_products(products[use].sum(0), cases[use].sum()) for use in others])

    @property
    def _copies(self) -> int:
        return max(map(len, self.outputs.values()), default=1)

    def _reader(self, name: str, split: str) -> Callable[[np.ndarray], dict[str, tuple[np.ndarray, np.ndarray]]]:
        """Return a function that gives, for the ensemble and each member, its days and their probabilities."""
        groups = self.groups(name, split)
        parts = [self._reader(part, split) for part in self.blended] if name == "blend" else []

        def read(days: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
            predicted = days if split == "test" else days[groups[days] != NO_GROUP]
            mean = np.zeros((len(predicted), self._cases_a_day))
            if name == "climatology":
                return {ENSEMBLE: (predicted, mean + self.base_rate)}
            if name == "blend":
                for part, weights in zip(parts, self.weights[groups[predicted]].T, strict=True):
                    mean += weights[:, None] * part(days)[ENSEMBLE][1]
                return {ENSEMBLE: (predicted, mean.clip(0, 1))}
            members = {str(number): self._member(name, number, split, days, groups) for number in self.outputs[name]}
            count = np.zeros((len(predicted), 1))
            for held, p in members.values():
                places = np.searchsorted(predicted, held) if len(held) < len(predicted) else slice(None)
                mean[places] += p
                count[places] += 1
            return {ENSEMBLE: (predicted, mean / count), **members}

        return read

    def _member(
        self, name: str, number: int, split: str, days: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        span = slice(days[0], days[-1] + 1)
        if split == "validation":
            span = slice(*np.searchsorted(self.held[name][number], [span.start, span.stop]).tolist())
            days = self.held[name][number][span]
        if not len(days):
            return days, np.empty((0, self._cases_a_day))
        p = self.outputs[name][number].part("fit" if split == "validation" else "test", span)
        p = p.reshape(len(days), -1).astype(float)
        return days, self.calibrations[name](p, groups[days]) if name in self.calibrations else p
