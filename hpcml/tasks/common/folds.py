"""Which training days the members predict."""

import numpy as np

from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.tasks.common.task import Outputs

NO_GROUP = -1  # of the test days, and of training days that a model does not predict


class HeldOut:
    """The split "validation" is the training period, in which a day is predicted by the members that held it out.

    `held` has the places of each member's days among those, and `known` whether any member of a model has a day.
    Failed members can leave a model without a fold, and scores on other days cannot be compared. So `days` are those
    of the model that has most, `whole` the models that have just these, and `partial` the others.
    """

    def __init__(self, shards: Shards, outputs: Outputs, references: list[str]) -> None:
        self.shards, self.outputs, self.references = shards, outputs, references
        self.rows = {"validation": shards.rows("train"), "test": shards.rows("test")}
        self.blocks = {"validation": shards.blocks("train"), "test": shards.blocks("test")}
        training = self.rows["validation"]
        self.held = {
            name: {number: np.searchsorted(training, own["fit_rows"]) for number, own in members.items()}
            for name, members in outputs.items()
        }
        everyday = np.arange(len(training))
        self.known = {name: np.isin(everyday, np.concatenate([*own.values()])) for name, own in self.held.items()}
        self.days = max(self.known.values(), key=np.sum, default=np.ones(len(training), dtype=bool))
        self.whole = [name for name, own in self.known.items() if np.array_equal(own, self.days)]
        self.partial = [name for name in outputs if name not in self.whole]
        self.blended: list[str] = []

    @property
    def names(self) -> list[str]:
        return [*self.outputs, *(["blend"] if self.blended else []), *self.references]

    @property
    def notes(self) -> list[str]:
        return [
            f"{name} lacks a validation fold, so it is ranked last and is not in the blend." for name in self.partial
        ]

    @property
    def test_blocks(self) -> int:
        return len(set(self.blocks["test"]))

    def groups(self, name: str, split: str) -> np.ndarray:
        """For cross-fitting, each day's fold or, where a model has a single fold, that fold's consecutive fifths."""
        groups = np.full(len(self.rows[split]), NO_GROUP)
        if split == "validation":
            known = self.known.get(name, self.days)
            folds = blocks.fold_of(self.blocks[split][known])
            groups[known] = folds if np.ptp(folds) else np.arange(len(folds)) * blocks.FOLDS // len(folds)
        return groups
