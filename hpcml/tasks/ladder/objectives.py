"""The losses of a ladder's generators. Errors are divided by the mean rain, and missing values are left out."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from hpcml.data.shards.reader import Shards
from hpcml.experiment.variants import Model
from hpcml.models import adapters
from hpcml.models.ladder import Critic, Generator, Grids, filled, noise_shapes
from hpcml.models.steps import LadderStep
from hpcml.tasks.ladder.data.shards import StepSchema
from hpcml.training import generative
from hpcml.training.objective import Objective, known_sum

DRIZZLE = 0.1  # of the mean rain
TEXTURE_WEIGHT = 0.5

_AVERAGED_SHARE = 0.05  # of the steps, after which a step's weight in the average has fallen to 1/e


def generator_for(model: Model, step: LadderStep, mean_rain: float) -> Generator:
    """Build the model's generator. A plain image-to-image network replaces the blocks of the built-in one."""
    build, width = model.builder(), model.settings["width"]
    if model.row.is_plain:
        body = adapters.for_maps(build, width, width, *step.shape)
        return Generator(step.factor, step.conserves, DRIZZLE * mean_rain, width, 0, body)
    return build(step.factor, step.conserves, DRIZZLE * mean_rain, width, model.settings["blocks"])


class LadderObjective(Objective):
    """Trains a generator, and keeps a running average of its weights, which makes the predictions."""

    network: nn.ModuleDict

    def __init__(self, model: Model, schema: StepSchema, seed: int) -> None:
        self.step, self.mean_rain, self.grids = schema.step, schema.manifest.mean, Grids(schema.step)
        self.learning = generator_for(model, self.step, self.mean_rain)
        self.averaged = copy.deepcopy(self.learning).requires_grad_(False)
        parts = {"learning": self.learning, "averaged": self.averaged, "grids": self.grids}
        super().__init__(nn.ModuleDict(parts), model.settings, seed, model.own_function("loss"))
        self.trained_part = self.learning

    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        return rows

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        raise NotImplementedError("a ladder predicts in tiles, through drawing.in_tiles")

    def _generator(self, is_training: bool) -> Generator:
        if not is_training:
            return self.averaged
        generative.update_average(self.averaged, self.learning, min(1, 1 / (_AVERAGED_SHARE * self.settings["steps"])))
        return self.learning


class SquaredError(LadderObjective):
    """The generator gets no noise, and learns the mean."""

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self._loss(self._generator(is_training=True), x, y)

    def validation_loss(self, x: Tensor, y: Tensor, days: np.ndarray) -> Tensor:
        return self._loss(self.averaged, x, y)

    def _loss(self, generator: Generator, x: Tensor, y: Tensor) -> Tensor:
        rain = generator(x, *(x.new_zeros(len(x), *shape) for shape in noise_shapes(self.step)), self.grids)
        if (losses := self.own_loss(rain, y)) is not None:
            return losses
        return known_sum(((rain - y.nan_to_num()) / self.mean_rain).square(), y)


class Crps(LadderObjective, generative.Sampling):
    """The fair CRPS of the rain, and of its differences between neighbouring cells."""

    def two_draws(self, x: Tensor, days: np.ndarray | None) -> Tensor:
        generator = self._generator(is_training=days is None)
        shapes = [(2 * len(x), *shape) for shape in noise_shapes(self.step)]
        if days is None:
            noise = [torch.randn(shape, device=x.device, dtype=x.dtype) for shape in shapes]
        else:
            noise = [torch.from_numpy(self.random(days[0]).standard_normal(s, np.float32)).to(x) for s in shapes]
        return generator(torch.cat([x, x]), *noise, self.grids).unflatten(0, (2, -1))

    def score(self, draws: Tensor, y: Tensor) -> Tensor:
        texture = sum(_crps(draws.diff(dim=axis), y.diff(dim=axis)) for axis in (-2, -1)) / 2
        return (_crps(draws, y) + TEXTURE_WEIGHT * texture) / self.mean_rain


class Gan(Crps, generative.Adversarial):
    """The critic compares each draw with the true field of the same sample, so ranks need no mean over the batch."""

    def __init__(self, model: Model, schema: StepSchema, seed: int) -> None:
        super().__init__(model, schema, seed)
        self.critic = self.network["critic"] = Critic(model.settings["width"])
        self.pretraining_share = 0.75 if model.settings["adversarial"] else 1

    def critic_loss(self, x: Tensor, y: Tensor, drawn: Tensor, is_generator: bool) -> Tensor:
        gaps, smooth = y.isnan()[:, None], self.grids.rain(filled(x))
        pairs = [torch.cat([fine[:, None].masked_fill(gaps, 0), smooth], dim=1) for fine in (y, drawn)]
        seen = self.learning.logarithm(torch.cat(pairs)).contiguous(memory_format=torch.channels_last)
        of_truth, of_draw = self.critic(seen).to(y.dtype).flatten(1).chunk(2)
        return softplus((1 if is_generator else -1) * (of_truth - of_draw)).mean(1) * (~gaps).sum((1, 2, 3))


def _crps(draws: Tensor, y: Tensor) -> Tensor:
    return known_sum(generative.fair_crps(draws, y), y)
