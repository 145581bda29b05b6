"""Giving back to a forecast the warming that was taken out of its predictors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcml.data.predictors.warming import follows_the_air, needs_the_warmth
from hpcml.data.quantities import units
from hpcml.data.shards.manifest import STATIC
from hpcml.data.shards.schema import Schema
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.new_inputs import Inputs
from hpcml.tasks.common.trained import TrainedModels
from hpcml.tasks.fields.indices import OBSERVED_FILE

# The thermodynamic part of the rise of extreme rain outside the tropics (O'Gorman and Schneider, 2009).
EXTREMES_A_KELVIN = 0.05


def shifts(schema: Schema, kelvin: np.ndarray) -> np.ndarray:
    """What the warming of days x points adds to days x variables x points."""
    variables = schema.manifest.variables
    factors = [(units.conversion("K", v.units) or (1,))[0] if follows_the_air(v) else 0 for v in variables]
    return kelvin[:, None] * np.array(factors, np.float32)[:, None]


def forecasts(trained: TrainedModels, models: list[str], inputs: Inputs) -> Iterator[tuple[str, Forecast]]:
    assert inputs.cooled is not None and inputs.warming is not None
    is_other = np.array([[needs_the_warmth(v)] for v in trained.schema.manifest.variables])
    shift, as_they_are = shifts(trained.schema, inputs.warming), trained.forecasts(models, inputs.x, inputs.days)

    def warmed(cooled: Forecast, actual: Forecast) -> Forecast:
        members = {number: warmed(member, actual.members[number]) for number, member in cooled.members.items()}
        draws = None
        if cooled.draws is not None and actual.draws is not None:
            draws = np.where(is_other, actual.draws, cooled.draws + shift[:, None])
        return Forecast(np.where(is_other, actual.mean, cooled.mean + shift), draws, members)

    for name, cooled in trained.forecasts(models, inputs.cooled, inputs.days):
        yield name, replace(warmed(cooled, next(as_they_are)[1] if is_other.any() else cooled), warming=inputs.warming)


def intensify(schema: Schema, draws: np.ndarray, kelvin: np.ndarray, months: np.ndarray) -> None:
    """Let heavy rain gain with the warming, and light rain lose as much, since energy and not vapour limits the mean.

    Rain y becomes y exp(g T (w - m) / (1 - m)), with g the gain and T the warming. The heaviness w is y over the 95th
    percentile of wet days, and at most 1; m is its mean in that month of the training period, weighted by the rain.
    """
    if any(c.units == units.RAIN_UNITS and c.statistic != STATIC for c in schema.manifest.channels):
        return  # the climate model's own rain has brought this change
    for number, variable in enumerate(schema.manifest.variables):
        if variable.is_rain:
            observed = schema.arrays(OBSERVED_FILE)
            very_wet, usual = observed["very_wet"][number], observed["heaviness"][months, number][:, None]
            heaviness = np.minimum(draws[:, :, number] / very_wet, 1)
            gain = EXTREMES_A_KELVIN * kelvin[:, None]
            draws[:, :, number] *= np.exp((heaviness - usual) * (gain / (1 - usual)))
