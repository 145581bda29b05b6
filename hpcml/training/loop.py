"""The training loop of all networks. Training is a sequence of phases, and a step applies each update of a phase."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hpcml.errors import MemberError
from hpcml.training import devices
from hpcml.training.exchange import Exchange
from hpcml.training.graphs import Replayed
from hpcml.training.replicas import Replicas
from hpcml.training.samples import Batch

MOST_STEPS_QUEUED = 16


@dataclass(frozen=True)
class Update:
    loss: Callable[..., Tensor]  # takes a batch's tensors; the ranks' results add up to the whole batch's loss
    optimiser: torch.optim.Optimizer
    rate: Callable[[float], float]  # gives the learning rate for the fraction of the phase that is done


@dataclass(frozen=True)
class Phase:
    steps: int
    updates: Sequence[Update]
    check_every: int  # steps between points of the learning curve
    validate: Callable[[], float] | None = None
    patience: int = 0  # stop after so many checks without a better validation loss; 0 keeps the last weights


@dataclass
class State:
    """Where training stands. With the weights and the optimisers, it is all that resuming needs."""

    phase: int = 0
    step: int = 0
    phase_start: int = 0
    best_loss: float = math.inf
    best_step: int = 0
    checks_since_best: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    curve: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    def __init__(
        self,
        network: nn.Module,
        phases: Sequence[Phase],
        replicas: Replicas,
        precision: str,
        seed: int,
        exchange: str = "auto",
    ) -> None:
        self.network, self.phases, self.replicas = network, phases, replicas
        self.precision, self.seed = precision, seed
        self.device = next(network.parameters()).device
        self.scaler = torch.GradScaler(self.device.type, enabled=precision == "fp16")
        self.state = State()
        self._loss_sum = torch.zeros((), device=self.device)
        self._generator = torch.Generator(self.device)
        self.overlaps = exchange == "overlapped" or (exchange == "auto" and self.device.type == "cpu")
        # A CUDA graph can record NCCL's exchanges, but not those of Horovod's own thread.
        can_record = replicas.size == 1 or (self.overlaps and replicas.backend == "torch.distributed")
        self.uses_graphs = self.device.type == "cuda" and can_record
        for group in (group for optimiser in self._optimisers() for group in optimiser.param_groups):
            if self.device.type == "cuda":  # a CUDA graph would freeze a learning rate that is no tensor
                group.update(lr=torch.zeros((), device=self.device), capturable=True)

    def run(self, batches_from: Callable[[int], Iterator[Batch]]) -> Iterator[State]:
        """Train, pausing after each step at a point where `state_dict` can be saved."""
        state = self.state
        batches = batches_from(state.step)
        self.network.train()
        for phase in self.phases[state.phase :]:
            shared = phase.updates if self.replicas.size > 1 else []
            exchanges = [
                Exchange(self.network, _trained_by(update.optimiser), self.replicas, self.overlaps) for update in shared
            ]
            step: Callable[..., None] = partial(self._step, phase, exchanges)
            step = Replayed(step) if self.uses_graphs else step
            is_over = False
            while not is_over:
                self._prepare_step(phase)
                step(*next(batches))
                state.step += 1
                done = state.step - state.phase_start
                is_check = done % phase.check_every == 0 or done == phase.steps
                if is_check or done % MOST_STEPS_QUEUED == 0:
                    devices.wait_for(self.device)
                if is_check:
                    self._check(phase)
                if is_over := done == phase.steps or 0 < phase.patience <= state.checks_since_best:
                    self._end_phase()
                yield state

    def autocast(self) -> torch.autocast:
        dtype = devices.DTYPES[self.precision]
        return torch.autocast(self.device.type, dtype, enabled=self.precision != "fp32", cache_enabled=False)

    def _prepare_step(self, phase: Phase) -> None:
        state = self.state
        # Seeding each step afresh leaves no random state to save.
        devices.use_generator(self._generator, self.seed + state.step * self.replicas.size + self.replicas.rank)
        for update in phase.updates:
            rate = update.rate((state.step - state.phase_start) / phase.steps)
            for group in update.optimiser.param_groups:
                group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], Tensor) else rate

    def _step(self, phase: Phase, exchanges: Sequence[Exchange], *batch: Tensor) -> None:
        """Take one step. Nothing here waits for the device or reads the step number, so a CUDA graph can replay it."""
        for number, update in enumerate(phase.updates):
            update.optimiser.zero_grad()
            forward = partial(self._forward, update, batch)
            if exchanges:
                # Sum before the loss scaler checks for overflow, so that all ranks skip the same step.
                loss = exchanges[number].sum_(forward, self._backward)
            else:
                self._backward(loss := forward(), _trained_by(update.optimiser))
            self.scaler.step(update.optimiser)
            if number == 0:
                self._loss_sum += loss.detach()
        self.scaler.update()

    def _forward(self, update: Update, batch: Batch) -> Tensor:
        with self.autocast():
            return update.loss(*batch)

    def _backward(self, loss: Tensor, parameters: list[Tensor]) -> None:
        self.scaler.scale(loss).backward(inputs=parameters)

    def _check(self, phase: Phase) -> None:
        """Add a point to the learning curve, and remember the weights if they are the best so far."""
        state = self.state
        steps = state.step - (state.curve[-1]["step"] if state.curve else 0)
        point = {"step": state.step, "train": self._loss_sum.item() / steps}
        self._loss_sum.zero_()
        if phase.validate:
            point["validation"] = phase.validate()
            self.network.train()
        if not all(map(math.isfinite, point.values())):
            raise MemberError(f"diverged: the loss is not finite by step {state.step}. Lower its lr.")
        state.curve.append(point)
        if phase.validate and phase.patience:
            state.checks_since_best += 1
            if point["validation"] < state.best_loss:
                state.best_loss, state.best_step, state.checks_since_best = point["validation"], state.step, 0
                state.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}

    def _end_phase(self) -> None:
        state = self.state
        if state.best_weights:
            self.network.load_state_dict(state.best_weights)
        else:
            state.best_step = state.step
        state.phase, state.phase_start = state.phase + 1, state.step
        state.best_loss, state.checks_since_best, state.best_weights = math.inf, 0, {}

    def state_dict(self) -> dict[str, Any]:
        """Return all that a checkpoint needs, as tensors and plain types. It is the same on every rank."""
        return {
            "state": vars(self.state),
            "loss_sum": self._loss_sum,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers()],
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.state = State(**saved["state"])
        self._loss_sum.copy_(saved["loss_sum"])
        self.network.load_state_dict(saved["network"])
        for optimiser, optimiser_state in zip(self._optimisers(), saved["optimisers"], strict=True):
            # Keep the present parameter groups: they hold only settings, some of which depend on the device.
            groups = [dict(group) for group in optimiser.param_groups]
            optimiser.load_state_dict(optimiser_state)
            optimiser.param_groups = groups
        if saved["scaler"]:  # empty if it was saved on a device that needs no scaling
            self.scaler.load_state_dict(saved["scaler"])

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        return [update.optimiser for phase in self.phases for update in phase.updates]


def _trained_by(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimiser.param_groups for parameter in group["params"] if parameter.requires_grad]
