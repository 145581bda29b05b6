"""What the networks minimise. Errors count in standard deviations of their variable, and gaps count for nothing."""

import numpy as np
import torch
from torch import Tensor, nn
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
from hpcml.tasks.fields.variables import variables_of
from hpcml.training.objective import Objective, PhasePlan, known_sum

PRETRAINING_SHARE = 0.5

_NO_BEND = 1e30  # Huber's loss with its bend out of reach is the squared error


def objective_for(model: Model, schema: Schema, seed: int) -> Objective:
    if "adversarial" in model.settings:
        return Adversarial(model, schema, seed)
    return (Likelihood if model.settings["loss"] == "bernoulli-gamma" else Regression)(model, schema, seed)


class FieldObjective(Objective):
    network: Downscaler

    def adapt(self, shards: Shards, rows: np.ndarray) -> np.ndarray:
        self.network.adapt(shards, shards.tally(rows))
        return rows


class Regression(FieldObjective):
    """The squared error, which Huber's loss continues as a straight line from its bend on."""

    def __init__(self, model: Model, schema: Schema, seed: int, width: int = 1) -> None:
        super().__init__(Downscaler(model, schema, width), model.settings, seed)
        loss = model.settings["loss"]
        is_robust = [loss == "huber" or (loss != "mse" and v.is_temperature) for v in variables_of(schema)]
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
    """Bernoulli-gamma for rain, and regression for any other variable. Draws are independent from point to point."""

    def __init__(self, model: Model, schema: Schema, seed: int) -> None:
        super().__init__(model, schema, seed, width=3)
        is_rain = torch.tensor([[variable.is_rain] for variable in variables_of(schema)])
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
        size, draws = (self.settings["draws"], *chance.shape[1:]), []
        for day, *parameters in zip(days, *(tensor.cpu().numpy() for tensor in (chance, shape, scale)), strict=True):
            # By inversion, so that a parameter's last digit cannot shift the random numbers of other points.
            wet, amount = self.random(day).random((2, *size))
            draws.append(_rain(wet < parameters[0], amount, *parameters[1:]))
        drawn = torch.from_numpy(np.array(draws, np.float32)).to(x.device)
        return {
            "mean": network.finish(torch.where(is_rain, chance * (shape * scale + WET_FROM), others)),
            "draws": network.finish(torch.where(is_rain, drawn, others[:, None])),
        }


def _rain(is_wet: np.ndarray, quantile: np.ndarray, shape: np.ndarray, scale: np.ndarray) -> np.ndarray:
    from scipy.special import gammaincinv

    rain = np.zeros(is_wet.shape)
    rain[is_wet] = gammaincinv(np.broadcast_to(shape, is_wet.shape)[is_wet], quantile[is_wet])
    return is_wet * (WET_FROM + scale * rain)


class Adversarial(FieldObjective):
    """The fair CRPS of two draws, joined after pretraining by a critic.

    With the absolute error of one draw in its place, a generator learns to ignore its noise.
    """

    def __init__(self, model: Model, schema: Schema, seed: int) -> None:
        super().__init__(Downscaler(model, schema), model.settings, seed)
        self.critic = cgan.Critic(len(model.variables), len(variables_of(schema)), schema.geometry)
        self.network.critic = self.critic
        self.noise_size = cgan.noise_size(schema.geometry)
        self._fake = torch.empty(0)  # the generator's latest draws, on which the critic then learns

    def stages(self) -> list[PhasePlan]:
        generator: nn.Module = self.network.body
        return [
            PhasePlan(PRETRAINING_SHARE, [(self.training_loss, generator)]),
            PhasePlan(1 - PRETRAINING_SHARE, [(self._generator_loss, generator), (self._critic_loss, self.critic)]),
        ]

    def training_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self._crps(self._two_draws(x), y)

    def validation_loss(self, x: Tensor, y: Tensor, days: np.ndarray) -> Tensor:
        return self._crps(self._draws_of_days(x, days, 2), y)

    def predict(self, x: Tensor, days: np.ndarray) -> dict[str, np.ndarray]:
        draws = self.network.finish(self._draws_of_days(x, days, self.settings["draws"]))
        return {"mean": mean_of(list(draws)), "draws": draws.swapaxes(0, 1)}

    def _two_draws(self, x: Tensor) -> Tensor:
        noise = torch.randn(2 * len(x), self.noise_size, device=x.device, dtype=x.dtype)
        return self.network(torch.cat([x, x]), noise).unflatten(0, (2, -1))

    def _draws_of_days(self, x: Tensor, days: np.ndarray, draws: int) -> Tensor:
        noise = np.stack([self.random(day).standard_normal((draws, self.noise_size), np.float32) for day in days], 1)
        return torch.stack([self.network(x, own) for own in torch.from_numpy(noise).to(x)])

    def _crps(self, draws: Tensor, y: Tensor) -> Tensor:
        # The gradient passes through the floor. Otherwise a generator that is once all dry stays so.
        (first, second), filled = draws + (draws.maximum(self.network.floors) - draws).detach(), y.nan_to_num()
        errors = (first - filled).abs() + (second - filled).abs() - (first - second).abs()
        return known_sum(errors / (2 * self.network.scale), y)

    def _generator_loss(self, x: Tensor, y: Tensor) -> Tensor:
        draws = self._two_draws(x)
        self._fake = draws[0].detach()
        return self._crps(draws, y) + self.settings["adversarial"] * self._judged(x, draws[0], y, as_real=True)

    def _critic_loss(self, x: Tensor, y: Tensor) -> Tensor:
        return self._judged(x, y.nan_to_num(), y, as_real=True) + self._judged(x, self._fake, y, as_real=False)

    def _judged(self, x: Tensor, values: Tensor, y: Tensor, as_real: bool) -> Tensor:
        """Cross-entropy of the critic, who sees the gaps of `y` in real and drawn fields alike."""
        head, gaps = self.network.head, y.isnan()
        scaled = ((values.maximum(self.network.floors) - head.mean) / head.std).masked_fill(gaps, 0)
        log_odds = self.critic(x, scaled).to(y.dtype)
        return softplus(-log_odds if as_real else log_odds).mean(1) * (~gaps).sum((1, 2))
