"""Which training days the members predict."""

import numpy as np

from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.tasks.common.task import Outputs

NO_GROUP = -1  # the group of the test days, and of training days that a model does not predict


class HeldOut:
    """The days of each split. "validation" is the training period, each day predicted by members that held it out.

    `held` has the indices of each member's validation days, and `known` marks the days that some member of a model
    predicts. Failed members can leave a model without a fold, and scores on different days cannot be compared. So
    `days` marks those of the model with the most; `whole` lists the models with just these, and `partial` the rest.
    """

    def __init__(self, shards: Shards, outputs: Outputs, references: list[str]) -> None:
        self.shards, self.outputs, self.references = shards, outputs, references
        self.rows = {"validation": shards.rows("train"), "test": shards.rows("test")}
        self.blocks = {"validation": shards.blocks("train"), "test": shards.blocks("test")}
        training = self.rows["validation"]
        self.held = {
            name: {number: np.searchsorted(training, output["fit_rows"]) for number, output in members.items()}
            for name, members in outputs.items()
        }
        everyday = np.arange(len(training))
        self.known = {name: np.isin(everyday, np.concatenate([*days.values()])) for name, days in self.held.items()}
        self.days = max(self.known.values(), key=np.sum, default=np.ones(len(training), dtype=bool))
        self.whole = [name for name, known in self.known.items() if np.array_equal(known, self.days)]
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
        """Return each day's group for cross-fitting: its fold or, if the model has only one fold, a fifth of that."""
        groups = np.full(len(self.rows[split]), NO_GROUP)
        if split == "validation":
            known = self.known.get(name, self.days)
            folds = blocks.fold_of(self.blocks[split][known])
            groups[known] = folds if np.ptp(folds) else np.arange(len(folds)) * blocks.FOLDS // len(folds)
        return groups
