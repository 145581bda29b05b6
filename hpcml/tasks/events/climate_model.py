"""The climate model's own events, to stand beside a projection whose labels come from a threshold.

A coarse model seldom reaches an observed threshold, so it gets the one that it passes as often in the reference period.
"""

from collections.abc import Callable

import numpy as np

from hpcml.data.days import within
from hpcml.data.grids import latlon, regrid
from hpcml.data.quantities import names
from hpcml.data.shards.reader import Shards
from hpcml.experiment.periods import Period
from hpcml.experiment.targets import EventsTarget
from hpcml.tasks.common.own_values import OwnValues, extreme_of, temperature_name

_MOST_VALUES = 2**25  # for the thresholds


def own_events(
    files: OwnValues, target: EventsTarget, shards: Shards, days: np.ndarray, reference: Period
) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function from some of `days` to 0 or 1, in the shape of a forecast. It needs daily labels by one inequality."""
    conditions, manifest = target.conditions, shards.manifest
    if not target.files or len(conditions) > 1 or conditions[0].symbol in ("==", "!="):
        return None
    name, sign = conditions[0].name, 1 if ">" in conditions[0].symbol else -1
    model_name = "pr" if names.suggests_rain(name, {}, False) else temperature_name(name, extreme_of(name, {}))
    if manifest.target_shape[:1] > (1,) or not (variable := files.open(name, model_name)) or not variable.grid:
        return None
    places = regrid.Grid.from_axes(manifest.lat, manifest.lon)
    weights = regrid.bilinear(variable.grid, places)
    in_region = np.ravel(latlon.inside(places.lat, places.lon, target.region) if target.region else places.lat < 91)
    past = np.intersect1d(days, within(reference, variable.calendar))
    observed = shards.tally(np.flatnonzero(np.isin(shards.days, within(reference, shards.calendar))))
    if not (len(past) and observed.days and in_region.any()):
        return None

    def strength(days: np.ndarray) -> np.ndarray:
        """Days x cells; or, for a label of the whole region, days x 1."""
        values = sign * regrid.apply(weights, variable.read(days).reshape(len(days), -1), 0.5).astype(np.float32)
        return values if shards.has_points else np.fmax.reduce(values[:, in_region], axis=1, keepdims=True)

    past = past[:: -(-len(past) * in_region.size // _MOST_VALUES)]
    rising = np.sort(np.concatenate([strength(piece) for piece in np.array_split(past, -(-len(past) // 366))]), axis=0)
    calm_days = np.rint((~np.isnan(rising)).sum(axis=0) * (1 - observed.mean.ravel())).astype(int)
    limits = np.where(observed.count.ravel(), np.take_along_axis(rising, (calm_days - 1).clip(0)[None], 0), np.nan)

    def read(days: np.ndarray) -> np.ndarray:
        excess = strength(days) - limits
        events = np.where(np.isnan(excess), np.nan, excess > 0).astype(np.float32)
        return events[:, None] if shards.has_points else events[:, 0]

    return read
