"""The shallow methods, one variable at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hpcml.data.days import stamps
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.sampler import random_of_day
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models.table import CONSTRAINED_HEADS, call_with
from hpcml.tasks.common.task import Arrays
from hpcml.tasks.fields.variables import floors, in_order, learned


class _Lazy:
    """Reads days from the shards when it is sliced."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> None:
        self._read, self._rows, self.shape = read, rows, (len(rows), *read(rows[:1]).shape[1:])

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._read(self._rows[span])


def fit(model: Model, shards: Shards, rows: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
    x, arrays = _Lazy(partial(shards.read, variables=model.variables), rows), dict[str, np.ndarray]()
    offered = model.settings | {"blocks": blocks, "seed": seed}
    for number in range(len(shards.manifest.variables)):
        y = _Lazy(partial(_variable, shards, number), rows)
        fitted = call_with(model.builder().fit, x, y, **offered, **_context(shards, number, shards.days[rows]))
        arrays |= {f"{number}.{name}": values for name, values in fitted.items()}
    return {"learned": learned(shards, shards.tally(rows).count), **arrays}


def predict(model: Model, schema: Schema, arrays: Arrays, x: np.ndarray, days: np.ndarray, seed: int) -> Arrays:
    method, means, draws = model.builder(), [], []
    randoms = [random_of_day(seed, day) for day in days] if model.row.samples else []
    for number in range(len(arrays["learned"])):
        fitted = {name.partition(".")[2]: values for name, values in arrays.items() if name.startswith(f"{number}.")}
        context = _context(schema, number, days)
        means.append(call_with(method.predict, fitted, x, **context))
        if model.row.samples:
            draws.append(call_with(method.draw, fitted, x, randoms=randoms, draws=model.settings["draws"], **context))
    found = {"mean": means, "draws": draws}
    return {kind: _finish(model, schema, arrays, np.stack(each, axis=-2)) for kind, each in found.items() if each}


def _variable(shards: Shards, number: int, rows: np.ndarray) -> np.ndarray:
    return shards.targets(rows)[:, number]


def _context(schema: Schema, number: int, days: np.ndarray) -> dict[str, Any]:
    """What a method may ask for by name. Dates are YYYYMMDD."""
    is_rain = schema.manifest.variables[number].is_rain
    return {"geometry": schema.geometry, "dates": stamps(days, schema.calendar), "is_rain": is_rain}


def _finish(model: Model, schema: Schema, arrays: Arrays, values: np.ndarray) -> np.ndarray:
    values = np.where(arrays["learned"], np.maximum(values, floors(schema)), np.nan).astype("f4")
    return in_order(values) if model.settings["head"] in CONSTRAINED_HEADS else values
