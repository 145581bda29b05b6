"""Each model's probabilities for a split, read from the members a run of days at a time; with the blend."""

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
    """Probabilities and outcomes as days x cases, for some rising `days` of a split. Outcomes can be NaN."""

    days: np.ndarray
    p: np.ndarray
    y: np.ndarray


class Forecasts(HeldOut):
    def __init__(self, shards: Shards, outputs: Outputs) -> None:
        super().__init__(shards, outputs, ["climatology"])
        tally = shards.tally(self.rows["validation"])
        self.base_rate, self._cases_a_day = float(tally.total.sum() / tally.count.sum()), tally.count.size
        # For each model that has one: from a member's values and the group of each of their days.
        self.calibrations: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {}
        self.weights = np.empty((0, 0))  # groups x models, each group's fitted without it; and last, those from all

    def truth(self, split: str, copies: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Runs of days and their outcomes, short enough to hold so many `copies`."""
        rows = self.rows[split]
        for span in spans(len(rows), VALUES_A_PIECE // (self._cases_a_day * max(4, copies))):
            yield np.arange(span.start, span.stop), self.shards.targets(rows[span]).reshape(-1, self._cases_a_day)

    def pieces(self, name: str, split: str) -> Iterator[dict[str, Cases]]:
        """The ensemble and then its members, where they have any of the days."""
        read = self._reader(name, split)
        for days, y in self.truth(split, self._copies):
            yield {member: Cases(own, p, y[own - days[0]]) for member, (own, p) in read(days).items() if len(own)}

    def fit_blend(self, names: list[str]) -> None:
        groups, readers = self.groups("blend", "validation"), [self._reader(name, "validation") for name in names]
        products, cases = np.zeros((blocks.FOLDS, len(names), len(names))), np.zeros(blocks.FOLDS)
        for days, y in self.truth("validation", max(self._copies, len(names))):
            own, y = days[self.days[days]], y[self.days[days]]
            errors = np.nan_to_num([read(days)[ENSEMBLE][1] - y for read in readers])
            for group in np.unique(groups[own]):
                flat = errors[:, groups[own] == group].reshape(len(names), -1)
                products[group] += flat @ flat.T
                cases[group] += (~np.isnan(y[groups[own] == group])).sum()
        others = ~np.eye(blocks.FOLDS + 1, blocks.FOLDS, dtype=bool)
        self.blended = names
        self.weights = np.array([weights_from_products(products[use].sum(0), cases[use].sum()) for use in others])

    @property
    def _copies(self) -> int:
        return max(map(len, self.outputs.values()), default=1)

    def _reader(self, name: str, split: str) -> Callable[[np.ndarray], dict[str, tuple[np.ndarray, np.ndarray]]]:
        """From a run of days to those that the ensemble and each member have, with their probabilities."""
        groups = self.groups(name, split)
        parts = [self._reader(part, split) for part in self.blended] if name == "blend" else []

        def read(days: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
            own = days if split == "test" else days[groups[days] != NO_GROUP]
            mean = np.zeros((len(own), self._cases_a_day))
            if name == "climatology":
                return {ENSEMBLE: (own, mean + self.base_rate)}
            if name == "blend":
                for part, weights in zip(parts, self.weights[groups[own]].T, strict=True):
                    mean += weights[:, None] * part(days)[ENSEMBLE][1]
                return {ENSEMBLE: (own, mean.clip(0, 1))}
            members = {str(number): self._member(name, number, split, days, groups) for number in self.outputs[name]}
            count = np.zeros((len(own), 1))
            for held, p in members.values():
                places = np.searchsorted(own, held) if len(held) < len(own) else slice(None)
                mean[places] += p
                count[places] += 1
            return {ENSEMBLE: (own, mean / count), **members}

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
