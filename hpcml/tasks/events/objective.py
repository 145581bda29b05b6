"""The loss of the networks that predict events."""

import math

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models import adapters
from hpcml.tasks.events.oversampling import balanced_rows
from hpcml.training.objective import Objective


def cross_entropy(model: Model, schema: Schema, seed: int) -> Objective:
    build, channels = model.builder(), len(model.variables)
    network = (
        adapters.Classifier(build, channels, *schema.manifest.shape[1:]) if model.row.is_plain else build(channels)
    )
    return CrossEntropy(network, model.settings, seed, model.own_function("loss"))


class CrossEntropy(Objective):
    """Cross-entropy of two logits. Training shifts the log-odds for oversampling, so that predictions are unbiased."""

    decouples_decay = False  # as in Caffe
    shift = 0.0

    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        y = shards.y[rows]
        chosen = balanced_rows(self.settings, y, self.seed)
        prior = _log_odds(float(y.mean()))
        self.shift = _log_odds(float(y[chosen].mean())) - prior
        # Start at the base rate. Adam moves a bias by only about one learning rate a step.
        if isinstance(self.network, adapters.Classifier):
            self.network.prior.fill_(prior)
        else:
            *_, last = (layer for layer in self.network.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
            last.get_parameter("bias").data[1] = prior
        return rows[chosen]

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self._loss(self._log_odds(x) + self.shift, y)

    def validation_loss(self, x: Tensor, y: Tensor, days: np.ndarray) -> Tensor:
        return self._loss(self._log_odds(x), y)

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        return {"mean": self.network(x).softmax(dim=1)[:, 1].cpu().numpy()}

    def _loss(self, log_odds: Tensor, y: Tensor) -> Tensor:
        if (losses := self.own_loss(log_odds, y)) is not None:
            return losses
        return binary_cross_entropy_with_logits(log_odds, y, reduction="none")

    def _log_odds(self, x: Tensor) -> Tensor:
        outputs = self.network(x).float()
        return outputs[:, 1] - outputs[:, 0]


def _log_odds(rate: float) -> float:
    return math.log(rate / (1 - rate))
