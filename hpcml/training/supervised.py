"""Training a network on its objective, with a learning rate that decays polynomially."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count, tee
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hpcml.chunks import cut, joined
from hpcml.data.shards.sampler import Sampler
from hpcml.training import devices, fast, muon, predicting
from hpcml.training.loop import Phase, State, Trainer, Update
from hpcml.training.objective import Loss, Objective
from hpcml.training.replicas import Replicas
from hpcml.training.samples import Batch, Samples

MOST_CHECKS = 50
FEWEST_CHECKS = 5
WARM_UP = 0.1  # of the steps, over which Muon's rate rises


def optimiser_for(network: nn.Module, settings: Mapping[str, Any], decoupled: bool) -> torch.optim.Optimizer:
    dense = {layer.weight for layer in network.modules() if isinstance(layer, nn.Linear)}
    by_decay: dict[float, list[Tensor]] = {}
    for parameter in network.parameters():
        decay = settings["weight_decay"] * (settings.get("dense_decay", 1) if parameter in dense else 1)
        by_decay.setdefault(decay, []).append(parameter)
    groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
    options = {"lr": settings["lr"], "betas": settings["betas"], "fused": True}
    if settings["optimiser"] == "muon":
        return muon.Muon(groups, muon.matrices_of(network), **options, decoupled_weight_decay=True)
    return fast.adam_class()(groups, **options, decoupled_weight_decay=decoupled)


def rate_at(settings: Mapping[str, Any], steps: int, done: float) -> float:
    """The learning rate once the fraction `done` of a phase's steps is taken."""
    warmed = min(1, (done + 1 / steps) / WARM_UP) if settings["optimiser"] == "muon" else 1
    return settings["lr"] * warmed * (1 - done) ** settings["power"]


class SupervisedTraining:
    def __init__(
        self,
        objective: Objective,
        samples: Samples,
        training_rows: np.ndarray,
        validation_rows: np.ndarray,
        replicas: Replicas,
        precision: str,
        exchange: str = "auto",
    ) -> None:
        self.objective, self.network, self.samples, self.replicas = objective, objective.network, samples, replicas
        self.validation_rows, settings = validation_rows, objective.settings
        self.sampler = Sampler(training_rows, settings["batch"], objective.seed)
        # Validate about once an epoch, which costs less than a tenth of the training time.
        steps, epoch = settings["steps"], len(training_rows) / settings["batch"]
        check_every = math.ceil(min(max(epoch, steps / MOST_CHECKS), steps / FEWEST_CHECKS))
        # A weak reference lets a finished member's memory be freed at once, without the garbage collector.
        validate = partial(SupervisedTraining._validate, weakref.proxy(self)) if len(validation_rows) else None
        plans = objective.phases()
        ends = np.floor(np.cumsum([plan.share for plan in plans]) * steps + 1e-9).astype(int)
        phases = []
        for plan, length in zip(plans, np.diff(ends, prepend=0).tolist(), strict=True):
            if length:
                updates = [self._update(*update, length) for update in plan.updates]
                phases.append(Phase(length, updates, check_every, validate, settings["patience"]))
        self.trainer = Trainer(self.network, phases, replicas, precision, objective.seed, exchange)

    def run(self) -> Iterator[State]:
        return self.trainer.run(self.batches_from)

    def predict(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return joined(self.apply(lambda x, _, days: predicting.predict(self.objective, x, days), rows))

    def _update(self, loss: Loss, part: nn.Module, steps: int) -> Update:
        settings = self.objective.settings
        return Update(
            lambda x, y, known: loss(x, y).sum() / known,
            optimiser_for(part, settings, self.objective.decouples_decay),
            partial(rate_at, settings, steps),
        )

    def _validate(self) -> float:
        with self.trainer.autocast():
            losses = self.apply(self.objective.validation_loss, self.validation_rows)
        return float(np.concatenate(losses).sum(dtype=float) / max(1, self.samples.counts[self.validation_rows].sum()))

    def batches_from(self, first_step: int) -> Iterator[Batch]:
        """Yield this rank's part of each batch, with the count of known targets in the whole batch to divide by."""
        rank, ranks = self.replicas.rank, self.replicas.size
        whole, ahead = tee(map(self.sampler, count(first_step)))
        for rows, (x, y) in zip(whole, self.samples.batches(rows[rank::ranks] for rows in ahead), strict=True):
            yield x, y, torch.full((), max(1, int(self.samples.counts[rows].sum())), dtype=x.dtype, device=x.device)

    @torch.no_grad()
    def apply(self, action: Callable[[Tensor, Tensor, np.ndarray], Any], rows: np.ndarray) -> list[Any]:
        """Apply `action` to the rows in chunks, which the ranks share out. Every rank gets all results, in order."""
        self.network.eval()
        chunks = cut(rows, devices.chunk_size(self.objective.settings["batch"], self.trainer.device))
        rank, ranks = self.replicas.rank, self.replicas.size
        results = [
            action(x, y, self.samples.shards.days[chunk])
            for chunk, (x, y) in zip(chunks[rank::ranks], self.samples.batches(chunks[rank::ranks]), strict=True)
        ]
        gathered = self.replicas.gather([r.cpu().numpy() if isinstance(r, Tensor) else r for r in results])
        return [gathered[number % ranks][number // ranks] for number in range(len(chunks))]
