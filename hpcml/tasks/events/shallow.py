"""The shallow methods on images: EOF truncation, oversampling and its correction."""

import numpy as np
from scipy.optimize import minimize_scalar

from hpcml.data.days import stamps
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models import eof
from hpcml.models.search import inner_folds
from hpcml.models.table import call_with
from hpcml.tasks.common.task import Arrays
from hpcml.tasks.events.oversampling import balanced_rows
from hpcml.verify.combining import cross_fit

_INNER_FOLDS = 4


def fit(model: Model, shards: Shards, rows: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
    x, y, arrays = shards.read(rows, model.variables), shards.y[rows], {}
    if rule := model.settings.get("eofs"):
        for channel, name in enumerate(model.variables):
            fields = x[:, channel].reshape(len(x), -1)
            keep = rule[name] if isinstance(rule, dict) else rule
            arrays[f"eof{channel}.centre"], arrays[f"eof{channel}.patterns"] = eof.fit(fields, keep)
    method, features = model.builder(), _features(arrays, x)
    dates, offered = stamps(shards.days[rows], shards.calendar), model.settings | {"seed": seed}

    def fit_on(chosen: np.ndarray) -> Arrays:
        used = np.flatnonzero(chosen)[balanced_rows(model.settings, y[chosen], seed)]
        return call_with(method.fit, features[used], y[used], **offered, blocks=blocks[used], dates=dates[used])

    def held_out(chosen: np.ndarray, held: np.ndarray) -> np.ndarray | float:
        return (
            call_with(method.predict, fit_on(chosen), features[held], dates=dates[held])
            if np.ptp(y[chosen])
            else y[chosen][0]
        )

    shift = 0.0
    if model.settings["oversample"]:
        # Measure the bias, since oversampling inflates a forest's odds far less than a regression's.
        inflated = cross_fit(inner_folds(blocks, _INNER_FOLDS), held_out)
        shift = minimize_scalar(lambda s: (_deflate(inflated, s).mean() - y.mean()) ** 2, bounds=(-10, 10)).x
    return arrays | fit_on(np.ones(len(y), dtype=bool)) | {"log_odds_shift": np.array([shift])}


def predict(model: Model, schema: Schema, arrays: Arrays, x: np.ndarray, days: np.ndarray, seed: int) -> Arrays:
    inflated = call_with(model.builder().predict, arrays, _features(arrays, x), dates=stamps(days, schema.calendar))
    return {"mean": _deflate(inflated, arrays["log_odds_shift"][0])}


def _deflate(probability: np.ndarray, shift: float) -> np.ndarray:
    return probability / (probability + (1 - probability) * np.exp(shift))


def _features(arrays: Arrays, x: np.ndarray) -> np.ndarray:
    fields = x.reshape(*x.shape[:2], -1)
    if "eof0.patterns" not in arrays:
        return fields.reshape(len(x), -1).astype(float)
    return np.hstack(
        [(fields[:, c] - arrays[f"eof{c}.centre"]) @ arrays[f"eof{c}.patterns"] for c in range(x.shape[1])]
    )
