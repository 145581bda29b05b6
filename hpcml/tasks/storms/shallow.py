"""Gradient boosting on statistics of each cell's patch."""

import numpy as np
from scipy.special import expit

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models.search import inner_folds
from hpcml.tasks.common.task import Arrays
from hpcml.tasks.storms.histories import histories, log_weight

MOST_CASES_A_CLASS = 200_000

_INNER_FOLDS = 4


def fit(model: Model, shards: Shards, rows: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
    """Fit the trees. A class with too many cases is thinned at random, and the rest are weighted up to match."""
    tally, random = shards.tally(rows), np.random.default_rng(seed)
    storms, labels = float(tally.total.sum()), float(tally.count.sum())
    shares = np.minimum(1, MOST_CASES_A_CLASS / np.array([labels - storms, storms]))
    shift = log_weight(storms, labels, model.settings["balance"])
    is_inner = inner_folds(blocks, _INNER_FOLDS) == 0
    features, outcomes, held = [], [], []
    for piece in shards.pieces(np.arange(len(rows))):
        y = shards.targets(rows[piece])
        chosen = ~np.isnan(y) & (random.random(y.shape) < shares[(y == 1).astype(int)])
        features.append(_features(model, shards, shards.read(rows[piece], model.variables))[chosen])
        outcomes.append(y[chosen].astype(int))
        held.append(is_inner[piece][np.nonzero(chosen)[0]])
    x, y, is_held = map(np.concatenate, (features, outcomes, held))
    weights = (np.exp([0, shift]) / shares)[y]
    return {
        "model": model.builder().fit(x, y, weights, is_held, seed=seed, trees=model.settings["trees"]),
        "shift": np.array([shift]),
    }


def predict(model: Model, schema: Schema, arrays: Arrays, x: np.ndarray, days: np.ndarray, seed: int) -> Arrays:
    features = _features(model, schema, x)
    log_odds = model.builder().log_odds(arrays["model"], features.reshape(-1, features.shape[-1])) - arrays["shift"]
    return {"mean": expit(log_odds).reshape(features.shape[:-1]).astype(np.float32)}


def _features(model: Model, schema: Schema, x: np.ndarray) -> np.ndarray:
    """Days x labels x cells x features."""
    return np.stack(
        [model.builder().features(steps, model.settings["patch"]) for steps in histories(x, schema)], axis=1
    )
