"""Daily weather from any model's forecast, in today's climate or a warmer one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpcml.data.days import stamps
from hpcml.data.predictors.warming import follows_the_air
from hpcml.data.quantities import names, units
from hpcml.data.shards.manifest import Variable
from hpcml.data.shards.sampler import random_of_day
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models import weather
from hpcml.models.table import DRAWS
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.task import Arrays
from hpcml.tasks.fields import warming
from hpcml.tasks.fields.variables import in_order

_EVERYWHERE = slice(None)


def file_of(model: str) -> str:
    return f"weather-{model}.safetensors"


def limits(variable: Variable, lowest: float, highest: float) -> tuple[float, float]:
    """What a draw cannot pass, from the variable's kind and its range in the training period."""
    is_share = variable.units == "%" or names.is_share(variable.name, None) or variable.units in ("1", "(0 - 1)")
    whole = (units.conversion("1", variable.units) or (1,))[0]
    has_floor = lowest >= 0 and not follows_the_air(variable)
    return 0 if has_floor else -np.inf, max(whole, highest) if is_share and highest <= 1.1 * whole else np.inf


def count_draws(models: Mapping[str, Model], name: str) -> int:
    """The blend has as many as any of the models."""
    return max(model.settings.get("draws", DRAWS) for model in models.values() if name in (model.name, "blend"))


@dataclass(frozen=True)
class Weather:
    """`arrays` has what was fitted to a model's held-out errors. A model that samples by itself needs none."""

    schema: Schema
    arrays: Arrays
    seed: int
    count: int

    def add_draws(self, forecast: Forecast, days: np.ndarray, calendar: str, points: slice = _EVERYWHERE) -> Forecast:
        draws, kelvin, months = forecast.draws, forecast.warming, stamps(days, calendar) // 100 % 100 - 1
        if draws is None:
            shift = np.zeros((1, 1, 1), "f4") if kelvin is None else warming.shifts(self.schema, kelvin)
            randoms = partial(random_of_day, self.seed)
            draws = weather.draw(self.arrays, forecast.mean - shift, days, months, randoms, self.count, points)
            draws += shift[:, None]
            draws.clip(*self.arrays["limits"], out=draws)
        if kelvin is not None:
            warming.intensify(self.schema, draws, kelvin, months)
        return replace(forecast, draws=in_order(draws) if self.schema.manifest.ordered else draws)
