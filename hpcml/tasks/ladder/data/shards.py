"""Shards that hold every rung of each sample, and the view of one step in one climate that a member trains on."""

from functools import cached_property
from pathlib import Path

import numpy as np

from hpcml.data import days
from hpcml.data.shards import blocks
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.experiment.ladder import part_name
from hpcml.models.steps import LadderStep


def dataset_of(rung: int) -> str:
    return f"y{rung}" if rung else "x"


def steps_of(manifest: Manifest, climate: str) -> list[LadderStep]:
    steps = manifest.climates[climate].steps
    return [LadderStep(s.shape, (np.array(s.rows), np.array(s.columns)), s.ratio, s.conserves) for s in steps]


def step_of_part(manifest: Manifest, part: str) -> tuple[str, int]:
    """Return the climate that a member's part belongs to, and the rung that its step starts from."""
    km = manifest.rungs
    steps = ((climate, rung) for climate in manifest.climates for rung in range(len(km) - 1))
    return next((climate, rung) for climate, rung in steps if part_name(climate, *km[rung : rung + 2]) == part)


class StepSchema(Schema):
    """What the network of one step must know of the data."""

    step: LadderStep


class RungShards(Shards):
    @cached_property
    def seconds(self) -> np.ndarray:
        return self.days * days.DAY + self._read_all("second").astype(np.int64)

    @cached_property
    def keys(self) -> np.ndarray:
        """The time and twin number of each row, which seed its random draws."""
        return np.column_stack([self.seconds, self._read_all("twin").astype(np.int64)])

    def rows_of(self, climate: str, split: str) -> np.ndarray:
        parts = self.manifest.parts
        is_of_climate = np.repeat([part.climate == climate for part in parts], [part.samples for part in parts])
        return np.flatnonzero(is_of_climate & (self._splits == split))

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """The simulation or rain day of each of a climate's rows, numbered from zero."""
        return np.unique(self._groups[rows], return_inverse=True)[1]

    def rung(self, rung: int, rows: np.ndarray) -> np.ndarray:
        return self._gather(dataset_of(rung), rows, lambda fields: fields)

    @cached_property
    def _groups(self) -> np.ndarray:
        return self._read_all("group")


class StepShards(RungShards, StepSchema):
    """The samples of one step in one climate. All climates are thinned to the same number of training samples."""

    def __init__(self, folder: Path, part: str, fold: int | None) -> None:
        super().__init__(folder)
        self.climate, self.start = step_of_part(self.manifest, part)
        self.calendar = self.manifest.climates[self.climate].calendar
        self.fold, self.step = fold, steps_of(self.manifest, self.climate)[self.start]
        self.manifest = self.manifest.changed(
            fingerprint=f"{self.manifest.fingerprint} {part} {fold}",
            shape=(1, *self.step.shape),
            target_shape=(1, *self.step.fine_shape),
        )

    def rows(self, split: str) -> np.ndarray:
        rows = self.rows_of(self.climate, split)
        if split != "train":
            return rows
        fewest = min(self._is_trained_on(self.rows_of(name, split)).sum() for name in self.manifest.climates)
        trained = rows[self._is_trained_on(rows)]
        return np.union1d(np.setdiff1d(rows, trained), trained[np.arange(fewest) * len(trained) // max(1, fewest)])

    def blocks(self, split: str) -> np.ndarray:
        rows = self.rows_of(self.climate, split)
        return self.groups(rows)[np.isin(rows, self.rows(split))]

    def scaling(self, variables: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Leave the rain unscaled, since a generator must conserve its amount."""
        return np.zeros(1), np.ones(1)

    def read(self, rows: np.ndarray, variables: list[str]) -> np.ndarray:
        return self.rung(self.start, rows)[:, None]

    def targets(self, rows: np.ndarray, points: np.ndarray | None = None, name: str = "y") -> np.ndarray:
        return self.rung(self.start + 1, rows)

    def _is_trained_on(self, rows: np.ndarray) -> np.ndarray:
        return blocks.fold_of(self.groups(rows)) != self.fold
