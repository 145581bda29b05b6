"""Oversampling, the networks' loss, and the shallow methods with their EOFs."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hpcml.experiment.variants import Model
from hpcml.models import eof
from hpcml.tasks.base import Arrays

if TYPE_CHECKING:
    from torch import Tensor


def balance(model: Model, y: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
    """Rising indices into `y` to train on, and by how much their repeats raise the log-odds of an event."""
    rows = np.arange(len(y))
    if not model.settings["oversample"]:
        return rows, 0.0
    events, calm = rows[y == 1], rows[y == 0]
    fewer, more = sorted([events, calm], key=len)
    repeated = np.resize(np.random.default_rng(seed).permutation(fewer), len(more))
    return np.sort(np.concatenate([repeated, more])), float(np.log(len(calm) / len(events)))


@dataclass(frozen=True)
class CrossEntropy:
    """Training adds the shift of oversampling to the network's odds, so that its own stay the true ones."""

    shift: float

    def training_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _cross_entropy(outputs[:, 1] - outputs[:, 0] + self.shift, y)

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return _cross_entropy(outputs[:, 1] - outputs[:, 0], y)

    def prediction(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(dim=1)[:, 1]


def _cross_entropy(log_odds: Tensor, y: Tensor) -> Tensor:
    from torch.nn.functional import binary_cross_entropy_with_logits

    return binary_cross_entropy_with_logits(log_odds, y, reduction="none")


def fit_shallow(model: Model, x: np.ndarray, y: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
    arrays = {}
    if rule := model.settings.get("eofs"):
        for channel, name in enumerate(model.variables):
            fields = x[:, channel].reshape(len(x), -1).astype(float)
            keep = rule[name] if isinstance(rule, dict) else rule
            arrays[f"eof{channel}.centre"], arrays[f"eof{channel}.patterns"] = eof.fit(fields, keep)
    rows, shift = balance(model, y, seed)
    own = {key: value for key, value in model.settings.items() if key not in ("eofs", "oversample")}
    method = importlib.import_module(model.row.code)
    arrays |= method.fit(_features(arrays, x)[rows], y[rows], blocks=blocks[rows], seed=seed, **own)
    return arrays | {"log_odds_shift": np.array([shift])}


def predict_shallow(model: Model, arrays: Arrays, x: np.ndarray) -> np.ndarray:
    inflated = importlib.import_module(model.row.code).predict(arrays, _features(arrays, x))
    return inflated / (inflated + (1 - inflated) * np.exp(arrays["log_odds_shift"]))


def _features(arrays: Arrays, x: np.ndarray) -> np.ndarray:
    fields = x.reshape(*x.shape[:2], -1).astype(float)
    if "eof0.patterns" not in arrays:
        return fields.reshape(len(x), -1)
    return np.hstack(
        [(fields[:, c] - arrays[f"eof{c}.centre"]) @ arrays[f"eof{c}.patterns"] for c in range(x.shape[1])]
    )
