"""The variables that every task's prediction files have."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from hpcml.tasks.common.forecast import Forecast


def add_forecast(
    dataset: xr.Dataset,
    name: str,
    forecast: Forecast,
    dimensions: Sequence[Any],
    shaped: Callable[[np.ndarray], np.ndarray],
    about: Mapping[str, Any],
) -> None:
    """`name`, and any `<name>_members` and `<name>_draws`. `shaped` brings one forecast to `dimensions`, time first."""

    def add_each(kind: str, numbers: Iterable[int], each: Iterable[np.ndarray]) -> None:
        dataset.coords[kind] = kind, np.array(list(numbers), "i4"), {"standard_name": "realization", "units": "1"}
        values = np.stack(list(map(shaped, each)), axis=1)
        dataset[f"{name}_{kind}s"] = (dimensions[0], kind, *dimensions[1:]), values, about

    dataset[name] = dimensions, shaped(forecast.mean), about
    if forecast.members:
        add_each("member", forecast.members, (member.mean for member in forecast.members.values()))
    if forecast.draws is not None:
        add_each("draw", range(forecast.draws.shape[1]), forecast.draws.swapaxes(0, 1))
