"""The losses of the networks that predict storms."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from hpcml.data.quantities import names
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models import adapters
from hpcml.tasks.storms.histories import histories, log_weight
from hpcml.training.objective import Objective, known_sum

_WINDS = ("u", "v", "w", "u10", "v10", "shear")
_SKEWED_WITHIN = 1.5  # standard deviations between the least value and the mean


class Forecaster(nn.Module):
    """A storm network. It takes the square root of predictors that pile up at their minimum, as CAPE and rain do."""

    least: Tensor
    is_skewed: Tensor
    prior: Tensor

    def __init__(self, model: Model, schema: Schema) -> None:
        super().__init__()
        channels = [schema.manifest.channels[schema.channels.index(name)] for name in model.variables]
        is_wind = [names.quantity(channel.name, channel.level)[0] in _WINDS for channel in channels]
        self.body: Any
        if model.row.is_plain:
            build, inputs = model.builder(), schema.manifest.history * len(channels)
            maps = adapters.for_maps(build, inputs, 1, *schema.manifest.shape[-2:])
            self.body = nn.Sequential(nn.Flatten(1, 2), maps, nn.Flatten())
        else:
            self.body = model.builder()(is_wind, model.settings["patch"], model.settings["dropout"])
        lowest = np.array(schema.manifest.statistics.min, np.float32)[None, :, None, None]
        least = torch.from_numpy(schema.standardise(lowest, model.variables))
        self.register_buffer("least", least)
        self.register_buffer("is_skewed", least > -_SKEWED_WITHIN)
        self.register_buffer("prior", torch.zeros(()))

    def inputs(self, x: Tensor) -> Tensor:
        return torch.where(self.is_skewed, 2 * ((x - self.least).clamp(min=0).sqrt() - 0.7), x)


class WeightedCrossEntropy(Objective):
    """Gives storms more weight. Training shifts the log-odds for that weight, so that predictions are unbiased."""

    network: Forecaster
    shift = 0.0

    def __init__(self, model: Model, schema: Schema, seed: int) -> None:
        super().__init__(Forecaster(model, schema), model.settings, seed, model.own_function("loss"))
        self.schema = schema

    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        y = shards.tally(rows)
        storms, labels = float(y.total.sum()), float(y.count.sum())
        self.shift = log_weight(storms, labels, self.settings["balance"])
        self.network.prior.fill_(math.log(storms / (labels - storms)))
        return rows

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self._loss(self._log_odds(x), y, self.shift)

    def validation_loss(self, x: Tensor, y: Tensor, days: np.ndarray) -> Tensor:
        return self._loss(self._log_odds(x), y, 0)

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        return {"mean": self._log_odds(x).sigmoid().cpu().numpy()}

    def _loss(self, log_odds: Tensor, y: Tensor, shift: float) -> Tensor:
        losses = self.own_loss(log_odds, y)
        return _cross_entropy(log_odds, y, shift) if losses is None else losses

    def _histories(self, x: Tensor) -> Tensor:
        return torch.cat(histories(self.network.inputs(x), self.schema))

    def _log_odds(self, x: Tensor) -> Tensor:
        return _by_label(self.network.body(self._histories(x)), x) + self.network.prior


class WithReconstruction(WeightedCrossEntropy):
    """The autoencoders also learn to rebuild their inputs."""

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        outputs, errors = self.network.body.with_reconstruction(self._histories(x))
        rebuilt = known_sum(_by_label(errors, x), y)
        log_odds = _by_label(outputs, x) + self.network.prior
        return self._loss(log_odds, y, self.shift) + self.settings["reconstruction"] * rebuilt


def _by_label(values: Tensor, x: Tensor) -> Tensor:
    return values.to(x.dtype).unflatten(0, (-1, len(x))).transpose(0, 1)


def _cross_entropy(log_odds: Tensor, y: Tensor, shift: float) -> Tensor:
    losses = torch.where(y == 1, math.exp(shift) * softplus(-log_odds - shift), softplus(log_odds + shift))
    return known_sum(losses, y)
