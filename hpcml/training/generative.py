"""Training networks that draw samples, for every task: the CRPS, the phases of a GAN, and averaged weights."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from hpcml.training import fast
from hpcml.training.objective import Loss, Objective, PhasePlan


def fair_crps(two_draws: Tensor, y: Tensor) -> Tensor:
    """(|a - y| + |b - y| - |a - b|) / 2 for each value. With the error of one draw, a network ignores its noise."""
    return ((two_draws - y.nan_to_num()).abs().sum(0) - (two_draws[0] - two_draws[1]).abs()) / 2


@torch.no_grad()
def update_average(averaged: nn.Module, learning: nn.Module, rate: float) -> None:
    """Move the weights of a copy of a network towards the latest ones, by the share `rate` of the way."""
    fast.in_place("lerp_", list(averaged.parameters()), list(learning.parameters()), rate)
    for copy, latest in zip(averaged.buffers(), learning.buffers(), strict=True):
        copy.copy_(latest)  # such as the statistics of batch norm


class Sampling(Objective):
    """Learns from two draws for each sample."""

    @abstractmethod
    def two_draws(self, x: Tensor, days: np.ndarray | None) -> Tensor:
        """Stacked along a new first axis. Validation gives the `days`, and gets the same noise at every call."""

    @abstractmethod
    def score(self, draws: Tensor, y: Tensor) -> Tensor: ...

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self.score(self.two_draws(x, None), y)

    def validation_loss(self, x: Tensor, y: Tensor, days: np.ndarray) -> Tensor:
        return self.score(self.two_draws(x, days), y)


class Adversarial(Sampling):
    """After a share of the steps, a critic joins in and learns to tell the draws from the truth."""

    critic: nn.Module
    pretraining_share: float

    @abstractmethod
    def critic_loss(self, x: Tensor, y: Tensor, drawn: Tensor, is_generator: bool) -> Tensor:
        """For the generator it falls as `drawn` looks more real, and for the critic as it is found out."""

    def phases(self) -> list[PhasePlan]:
        contest: list[tuple[Loss, nn.Module]] = [
            (self._generator_loss, self.trained_part),
            (lambda x, y: self.critic_loss(x, y, self._latest_draws, is_generator=False), self.critic),
        ]
        return [
            PhasePlan(self.pretraining_share, [(self.training_loss, self.trained_part)]),
            PhasePlan(1 - self.pretraining_share, contest),
        ]

    def _generator_loss(self, x: Tensor, y: Tensor) -> Tensor:
        draws = self.two_draws(x, None)
        self._latest_draws = draws[0].detach()
        return self.score(draws, y) + self.settings["adversarial"] * self.critic_loss(x, y, draws[0], is_generator=True)
