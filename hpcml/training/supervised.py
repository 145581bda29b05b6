"""One network, one loss and Adam with polynomial decay, as a phase of the loop."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from hpcml.data.sampler import Sampler
from hpcml.training.loop import Phase, State, Trainer, Update
from hpcml.training.replicas import Replicas
from hpcml.training.samples import Batch, Samples

MOST_CHECKS = 50
FEWEST_CHECKS = 5


class Objective(Protocol):
    """What a task makes of a network's outputs. Losses have one value for each sample."""

    def initialise(self, network: nn.Module) -> None: ...

    def training_loss(self, outputs: Tensor, y: Tensor) -> Tensor: ...

    def validation_loss(self, outputs: Tensor, y: Tensor) -> Tensor: ...

    def prediction(self, outputs: Tensor) -> Tensor: ...


def adam(network: nn.Module, settings: Mapping[str, Any]) -> torch.optim.Optimizer:
    """Adam with the decay added to the gradient, as in Caffe, and not AdamW."""
    dense = {layer.weight for layer in network.modules() if isinstance(layer, nn.Linear)}
    by_decay: dict[float, list[Tensor]] = {}
    for parameter in network.parameters():
        decay = settings["weight_decay"] * (settings["dense_decay"] if parameter in dense else 1)
        by_decay.setdefault(decay, []).append(parameter)
    groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
    return torch.optim.Adam(groups, settings["lr"], settings["betas"], fused=True)


class SupervisedTraining:
    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        settings: Mapping[str, Any],
        samples: Samples,
        training_rows: np.ndarray,
        validation_rows: np.ndarray,
        replicas: Replicas,
        precision: str,
        seed: int,
    ) -> None:
        self.network, self.objective, self.samples, self.replicas = network, objective, samples, replicas
        self.batch, steps = settings["batch"], settings["steps"]
        self.sampler = Sampler(training_rows, self.batch, seed)

        def loss(x: Tensor, y: Tensor) -> Tensor:
            return objective.training_loss(network(x).float(), y).sum() / self.batch

        def validate() -> float:
            return float(self._apply(objective.validation_loss, validation_rows).mean())

        update = Update(loss, adam(network, settings), lambda done: settings["lr"] * (1 - done) ** settings["power"])
        # About once an epoch, at which validation costs under a tenth of the training.
        epoch = len(training_rows) / self.batch
        check_every = math.ceil(min(max(epoch, steps / MOST_CHECKS), steps / FEWEST_CHECKS))
        phase = Phase(steps, [update], check_every, validate if len(validation_rows) else None, settings["patience"])
        self.trainer = Trainer(network, [phase], replicas, precision, seed)

    def run(self) -> Iterator[State]:
        return self.trainer.run(self._batches_from)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self._apply(lambda outputs, _: self.objective.prediction(outputs), rows)

    def _batches_from(self, first_step: int) -> Iterator[Batch]:
        rank, ranks = self.replicas.rank, self.replicas.size
        return self.samples.batches(self.sampler(step)[rank::ranks] for step in count(first_step))

    @torch.no_grad()
    def _apply(self, of_outputs: Callable[[Tensor, Tensor], Tensor], rows: np.ndarray) -> np.ndarray:
        """One value for each row, on every rank. Ranks take whole chunks, so their number changes no value."""
        self.network.eval()
        chunks = np.array_split(rows, math.ceil(len(rows) / self.batch))
        rank, ranks = self.replicas.rank, self.replicas.size
        own = []
        for x, y in self.samples.batches(chunks[rank::ranks]):
            with self.trainer.autocast():
                outputs = self.network(x)
            own.append(of_outputs(outputs.float(), y))
        gathered = self.replicas.gather([values.cpu().numpy() for values in own])
        return np.concatenate([gathered[number % ranks][number // ranks] for number in range(len(chunks))])
