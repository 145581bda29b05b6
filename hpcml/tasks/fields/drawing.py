"""Daily weather from any model's forecast, in today's climate or a warmer one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hpcml.data.days import stamps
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
        draws, kelvin = forecast.draws, forecast.warming
        if draws is None:
            shift = np.zeros((1, 1, 1), "f4") if kelvin is None else warming.shifts(self.schema, kelvin)
            months, randoms = stamps(days, calendar) // 100 % 100 - 1, partial(random_of_day, self.seed)
            draws = weather.draw(self.arrays, forecast.mean - shift, days, months, randoms, self.count, points)
            draws += shift[:, None]
            np.maximum(draws, self.arrays["least"], out=draws)
        if kelvin is not None:
            warming.intensify(self.schema, draws, kelvin)
        return replace(forecast, draws=in_order(draws) if self.schema.manifest.ordered else draws)
