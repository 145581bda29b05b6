"""What the networks minimise. Errors count in standard deviations of their variable, and gaps count for nothing."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.errors import MemberError
from hpcml.experiment.variants import Model
from hpcml.models import cgan
from hpcml.models.heads import WET_FROM, BernoulliGamma
from hpcml.tasks.common.forecast import mean_of
from hpcml.tasks.fields.network import Downscaler
from hpcml.training import generative
from hpcml.training.objective import Objective, known_sum

_NO_BEND = 1e30  # Huber's loss with its bend out of reach is the squared error


def by_loss(model: Model, schema: Schema, seed: int) -> Objective:
    return (Likelihood if model.settings["loss"] == "bernoulli-gamma" else Regression)(model, schema, seed)


class FieldObjective(Objective):
    network: Downscaler

    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        self.network.adapt(shards, shards.tally(rows))
        return rows


class Regression(FieldObjective):
    """The squared error, which Huber's loss continues as a straight line from its bend on."""

    def __init__(self, model: Model, schema: Schema, seed: int, width: int = 1) -> None:
        super().__init__(Downscaler(model, schema, width), model.settings, seed, model.own_function("loss"))
        loss = model.settings["loss"]
        is_robust = [loss == "huber" or (loss != "mse" and v.is_temperature) for v in schema.manifest.variables]
        bends = torch.tensor([[model.settings["huber"] if robust else _NO_BEND] for robust in is_robust])
        self.network.register_buffer("bends", bends, persistent=False)

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        values = self.network(x)
        if (losses := self.own_loss(self.network.against(values, y), y)) is not None:
            return losses
        return known_sum(self._errors(values, y.nan_to_num()), y)

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        return {"mean": self.network.finish(self.network(x))}

    def _errors(self, values: Tensor, y: Tensor) -> Tensor:
        size = (self.network.against(values, y) - y).abs() / self.network.scale
        below = size.minimum(self.network.get_buffer("bends"))
        return below * (2 * size - below)


class Likelihood(Regression):
    """Bernoulli-gamma for rain, and regression for any other variable."""

    def __init__(self, model: Model, schema: Schema, seed: int) -> None:
        super().__init__(model, schema, seed, width=3)
        is_rain = torch.tensor([[variable.is_rain] for variable in schema.manifest.variables])
        if not is_rain.any():
            raise MemberError("the bernoulli-gamma loss is for rain, and the target has none.")
        self.network.register_buffer("is_rain", is_rain, persistent=False)
        self.rain = self.network.rain = BernoulliGamma(len(is_rain), len(schema.points))

    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        wet = Tally(np.where(y > WET_FROM, y - WET_FROM, np.nan) for y in map(shards.targets, shards.pieces(rows)))
        self.rain.wet_odds.copy_(torch.from_numpy((wet.count + 1) / (shards.tally(rows).count - wet.count + 1)))
        self.rain.wet_mean.copy_(torch.from_numpy((wet.total + 1) / (wet.count + 1)))
        return super().adapt(shards, rows)

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        raw, filled = self.network.raw(x), y.nan_to_num()
        others = self._errors(self.network.head(raw[:, :, 0]), filled)
        return known_sum(torch.where(self.network.get_buffer("is_rain"), self.rain.loss(raw, filled), others), y)

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        network, raw = self.network, self.network.raw(x)
        log_odds, shape, scale = self.rain(raw)
        chance, is_rain, others = log_odds.sigmoid(), network.get_buffer("is_rain"), network.head(raw[:, :, 0])
        return {"mean": network.finish(torch.where(is_rain, chance * (shape * scale + WET_FROM), others))}


class Crps(FieldObjective, generative.Sampling):
    """The fair CRPS of a network that takes noise beside the predictors."""

    def __init__(self, model: Model, schema: Schema, seed: int) -> None:
        super().__init__(Downscaler(model, schema), model.settings, seed)
        self.trained_part, self.noise_size = self.network.body, cgan.noise_size(schema.geometry)

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        draws = self.network.finish(self._draws_of_days(x, days, self.settings["draws"]))
        return {"mean": mean_of(list(draws)), "draws": draws.swapaxes(0, 1)}

    def two_draws(self, x: Tensor, days: np.ndarray | None) -> Tensor:
        if days is not None:
            return self._draws_of_days(x, days, 2)
        noise = torch.randn(2 * len(x), self.noise_size, device=x.device, dtype=x.dtype)
        return self.network(torch.cat([x, x]), noise).unflatten(0, (2, -1))

    def score(self, draws: Tensor, y: Tensor) -> Tensor:
        # The gradient passes through the floor. Otherwise a generator that is once all dry stays so.
        floored = draws + (draws.maximum(self.network.floors) - draws).detach()
        return known_sum(generative.fair_crps(floored, y) / self.network.scale, y)

    def _draws_of_days(self, x: Tensor, days: np.ndarray, draws: int) -> Tensor:
        noise = np.stack([self.random(day).standard_normal((draws, self.noise_size), np.float32) for day in days], 1)
        return torch.stack([self.network(x, of_draw) for of_draw in torch.from_numpy(noise).to(x)])


class Gan(Crps, generative.Adversarial):
    pretraining_share = 0.5

    def __init__(self, model: Model, schema: Schema, seed: int) -> None:
        super().__init__(model, schema, seed)
        self.critic = cgan.Critic(len(model.variables), len(schema.manifest.variables), schema.geometry)
        self.network.critic = self.critic

    def critic_loss(self, x: Tensor, y: Tensor, drawn: Tensor, is_generator: bool) -> Tensor:
        if is_generator:
            return self._judged(x, drawn, y, as_real=True)
        return self._judged(x, y.nan_to_num(), y, as_real=True) + self._judged(x, drawn, y, as_real=False)

    def _judged(self, x: Tensor, values: Tensor, y: Tensor, as_real: bool) -> Tensor:
        """Cross-entropy of the critic, who sees the gaps of `y` in real and drawn fields alike."""
        head, gaps = self.network.head, y.isnan()
        scaled = ((values.maximum(self.network.floors) - head.mean) / head.std).masked_fill(gaps, 0)
        log_odds = self.critic(x, scaled).to(y.dtype)
        return softplus(-log_odds if as_real else log_odds).mean(1) * (~gaps).sum((1, 2))
