"""How much a model relies on each predictor: the rise of its error when that is shuffled among held-out days."""

import numpy as np

from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.shards import blocks
from hpcml.data.shards.reader import Shards
from hpcml.tasks.common.task import MemberOutput
from hpcml.tasks.common.trained import TrainedModels

MOST_DAYS = 256


def rises_of_best_model(trained: TrainedModels, shards: Shards) -> list[tuple[str, int, str, float]]:
    best = [name for name in trained.names if name in trained.members][:1]
    members = [(name, number) for name in best for number in trained.members[name][: blocks.FOLDS]]
    return [(*member, *row) for member in members for row in _rises(trained, shards, *member)]


def _rises(trained: TrainedModels, shards: Shards, name: str, number: int) -> list[tuple[str, float]]:
    """In percent of the squared error, as a mean over the target's variables."""
    random = np.random.default_rng(number)
    held = MemberOutput(trained.stored.folder.member(name, number).predictions)["fit_rows"]
    rows = np.sort(random.permutation(held)[: min(MOST_DAYS, max(16, trained.days_at_once))])
    x, y, shuffled = shards.samples(rows), shards.targets(rows), random.permutation(len(rows))

    def error(inputs: np.ndarray) -> np.ndarray:
        ((_, forecast),) = trained.each_member(name, [number], inputs, shards.days[rows])
        return np.nansum((forecast.mean - y) ** 2, axis=(0, 2) if y.ndim == 3 else 0, dtype=float)

    usual, rises = error(x), []
    for channel in TrainingClimate(shards).numbers:
        if (variable := shards.channels[channel]) in trained.models[name].variables:
            changed = x.copy()
            changed[:, channel] = x[shuffled, channel]
            rises.append((variable, float(100 * np.mean((error(changed) - usual) / np.maximum(usual, 1e-30)))))
    return rises
