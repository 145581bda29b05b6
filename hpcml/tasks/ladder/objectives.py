"""What the generator minimises. Errors count in units of the mean rain, and gaps count for nothing."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from hpcml.data.shards.reader import Shards
from hpcml.experiment import own_code
from hpcml.experiment.variants import Model
from hpcml.models import adapters
from hpcml.models.ladder import Critic, Generator, Grids, filled, noise_shapes
from hpcml.models.steps import LadderStep
from hpcml.training.objective import Objective, PhasePlan, known_sum

PRETRAINING_SHARE = 0.75
DRIZZLE = 0.1  # of the mean rain
TEXTURE_WEIGHT = 0.5

_AVERAGED_SHARE = 0.05  # of the steps, after which a step's weight in the average has fallen to 1/e


def generator_for(settings: Mapping[str, Any], step: LadderStep, mean_rain: float) -> Generator:
    width, body = settings["width"], None
    if "base contents" in settings:
        body = adapters.for_maps(own_code.function(settings, "base"), width, width, *step.shape)
    return Generator(step.factor, step.conserves, DRIZZLE * mean_rain, width, settings.get("blocks", 0), body)


class Pixelwise(Objective):
    """The squared error, without noise. What predicts is a running average of the weights."""

    def __init__(self, model: Model, step: LadderStep, mean_rain: float, seed: int) -> None:
        self.step, self.mean_rain, self.grids = step, mean_rain, Grids(step)
        self.learning = generator_for(model.settings, step, mean_rain)
        self.averaged = copy.deepcopy(self.learning).requires_grad_(False)
        parts = {"learning": self.learning, "averaged": self.averaged, "grids": self.grids}
        self.network: nn.ModuleDict
        super().__init__(nn.ModuleDict(parts), model.settings, seed)

    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        return rows

    def stages(self) -> list[PhasePlan]:
        return [PhasePlan(1, [(self.training_loss, self.learning)])]

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        self._average()
        return self._content(self._draws(self.learning, x, None), y)

    def validation_loss(self, x: Tensor, y: Tensor, days: np.ndarray) -> Tensor:
        return self._content(self._draws(self.averaged, x, days), y)

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        return {"mean": self._draws(self.averaged, x, days).mean(0).cpu().numpy()}

    def _draws(self, generator: Generator, x: Tensor, days: np.ndarray | None) -> Tensor:
        """Draws x batch x rows x columns. With `days`, the noise is the same at every call."""
        return generator(x, *(x.new_zeros(len(x), *shape) for shape in noise_shapes(self.step)), self.grids)[None]

    def _content(self, draws: Tensor, y: Tensor) -> Tensor:
        if (losses := self.own_loss(draws[0], y)) is not None:
            return losses
        return known_sum(((draws[0] - y.nan_to_num()) / self.mean_rain).square(), y)

    @torch.no_grad()
    def _average(self) -> None:
        rate = min(1, 1 / (_AVERAGED_SHARE * self.settings["steps"]))
        torch._foreach_lerp_(list(self.averaged.parameters()), list(self.learning.parameters()), rate)
        for averaged, learning in zip(self.averaged.buffers(), self.learning.buffers(), strict=True):
            averaged.copy_(learning)  # such as the statistics of a user's batch norm


class Adversarial(Pixelwise):
    """The fair CRPS of two draws and of their differences between neighbours, joined after pretraining by a critic.

    The critic compares each draw with the real field of its own input, so ranks need not share a batch's mean.
    """

    def __init__(self, model: Model, step: LadderStep, mean_rain: float, seed: int) -> None:
        super().__init__(model, step, mean_rain, seed)
        self.critic = self.network["critic"] = Critic(model.settings["width"])
        self._fake = torch.empty(0)  # the generator's latest draws, on which the critic then learns

    def stages(self) -> list[PhasePlan]:
        if not self.settings["adversarial"]:
            return super().stages()
        return [
            PhasePlan(PRETRAINING_SHARE, [(self.training_loss, self.learning)]),
            PhasePlan(1 - PRETRAINING_SHARE, [(self._generator_loss, self.learning), (self._critic_loss, self.critic)]),
        ]

    def _draws(self, generator: Generator, x: Tensor, days: np.ndarray | None) -> Tensor:
        shapes = [(2 * len(x), *shape) for shape in noise_shapes(self.step)]
        if days is None:
            noise = [torch.randn(shape, device=x.device, dtype=x.dtype) for shape in shapes]
        else:
            noise = [torch.from_numpy(self.random(days[0]).standard_normal(s, np.float32)).to(x) for s in shapes]
        return generator(torch.cat([x, x]), *noise, self.grids).unflatten(0, (2, -1))

    def _content(self, draws: Tensor, y: Tensor) -> Tensor:
        texture = sum(_crps(draws.diff(dim=axis), y.diff(dim=axis)) for axis in (-2, -1)) / 2
        return (_crps(draws, y) + TEXTURE_WEIGHT * texture) / self.mean_rain

    def _generator_loss(self, x: Tensor, y: Tensor) -> Tensor:
        self._average()
        draws = self._draws(self.learning, x, None)
        self._fake = draws[0].detach()
        return self._content(draws, y) + self.settings["adversarial"] * self._judged(x, y, draws[0], 1)

    def _critic_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self._judged(x, y, self._fake, -1)

    def _judged(self, x: Tensor, y: Tensor, fake: Tensor, sign: int) -> Tensor:
        """With a sign of 1 it falls as the draw looks more real than the truth. Both show the gaps of `y`."""
        gaps, smooth = y.isnan()[:, None], self.grids.rain(filled(x))
        pairs = [torch.cat([fine[:, None].masked_fill(gaps, 0), smooth], dim=1) for fine in (y, fake)]
        seen = self.learning.logarithm(torch.cat(pairs)).contiguous(memory_format=torch.channels_last)
        real, drawn = self.critic(seen).to(y.dtype).flatten(1).chunk(2)
        return softplus(sign * (real - drawn)).mean(1) * (~gaps).sum((1, 2, 3))


def _crps(draws: Tensor, y: Tensor) -> Tensor:
    return known_sum((draws - y.nan_to_num()).abs().sum(0) - (draws[0] - draws[1]).abs(), y) / 2
