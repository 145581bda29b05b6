"""An objective is a network together with the loss that it minimises. Each task defines its objectives."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.sampler import random_of_day
from hpcml.data.shards.schema import Schema
from hpcml.errors import MemberError
from hpcml.experiment.variants import Model

Loss = Callable[[Tensor, Tensor], Tensor]  # takes inputs and targets; gives each sample's loss, summed over its cells


def known_sum(losses: Tensor, y: Tensor) -> Tensor:
    """Sum each sample's losses where `y` is not NaN. Compute them with gaps filled, since NaN spoils gradients."""
    return losses.masked_fill(y.isnan(), 0).reshape(len(y), -1).sum(1)


class PhasePlan(NamedTuple):
    share: float  # of the steps
    updates: list[tuple[Loss, nn.Module]]  # each loss, in order, and the part of the network that it trains


class Objective(ABC):
    """`network` holds all weights that are stored. Random draws depend only on `seed` and the day."""

    decouples_decay = True

    def __init__(
        self, network: nn.Module, settings: Mapping[str, Any], seed: int, own_loss: Loss | None = None
    ) -> None:
        self.network, self.settings, self.seed, self._own_loss = network, settings, seed, own_loss
        self.trained_part = network

    @abstractmethod
    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        """Start the network at the climatology of the training `rows`, and return the rows to draw batches from."""

    @abstractmethod
    def training_loss(self, x: Tensor, y: Tensor) -> Tensor: ...

    @abstractmethod
    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        """Return the `mean` of each sample and, if the model samples, its `draws`."""

    def validation_loss(self, x: Tensor, y: Tensor, days: np.ndarray) -> Tensor:
        return self.training_loss(x, y)

    def phases(self) -> list[PhasePlan]:
        return [PhasePlan(1, [(self.training_loss, self.trained_part)])]

    def own_loss(self, prediction: Tensor, y: Tensor) -> Tensor | None:
        """Return each sample's loss by the user's loss function, or None if the settings name none."""
        if not self._own_loss:
            return None
        # Missing targets must add nothing to the gradient, whatever the function gives for them.
        prediction = torch.where(y.isnan(), prediction.detach(), prediction)
        losses = self._own_loss(prediction, y.nan_to_num())
        if getattr(losses, "shape", None) != y.shape:
            raise MemberError(f"{self.settings['loss']} must give a loss for each value, and not their sum or mean.")
        return known_sum(losses, y)

    def random(self, day: int) -> np.random.Generator:
        return random_of_day(self.seed, day)


def objective_for(model: Model, schema: Schema, seed: int) -> Objective:
    """Build a new network, inside the objective that the model's row names."""
    return pkgutil.resolve_name(model.row.objective)(model, schema, seed)
