"""The shallow methods, one variable at a time."""

import importlib
from collections.abc import Callable
from functools import partial

import numpy as np

from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.experiment.variants import Model
from hpcml.models.table import CONSTRAINED_HEADS
from hpcml.tasks.common.task import Arrays
from hpcml.tasks.fields.variables import floors, learned


class _Lazy:
    """Reads days from the shards when it is sliced."""

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> None:
        self._read, self._rows, self.shape = read, rows, (len(rows), *read(rows[:1]).shape[1:])

    def __getitem__(self, span: slice) -> np.ndarray:
        return self._read(self._rows[span])


def fit(model: Model, shards: Shards, rows: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
    method, x = importlib.import_module(model.row.code), _Lazy(partial(shards.read, variables=model.variables), rows)
    own = {key: value for key, value in model.settings.items() if key != "head"}
    arrays = {"learned": learned(shards, shards.tally(rows).count)}
    for number in range(len(arrays["learned"])):
        y = _Lazy(partial(_variable, shards, number), rows)
        fitted = method.fit(x, y, geometry=shards.geometry, blocks=blocks, seed=seed, **own)
        arrays |= {f"{number}.{name}": values for name, values in fitted.items()}
    return arrays


def _variable(shards: Shards, number: int, rows: np.ndarray) -> np.ndarray:
    return shards.targets(rows)[:, number]


def predict(model: Model, schema: Schema, arrays: Arrays, x: np.ndarray) -> np.ndarray:
    method, variables = importlib.import_module(model.row.code), []
    for number in range(len(arrays["learned"])):
        own = {name.partition(".")[2]: values for name, values in arrays.items() if name.startswith(f"{number}.")}
        variables.append(method.predict(own, x, schema.geometry))
    values = np.where(arrays["learned"], np.maximum(np.stack(variables, axis=1), floors(schema)), np.nan).astype("f4")
    if model.settings["head"] in CONSTRAINED_HEADS:
        # Sorting never raises the squared error against a truth that is in order.
        np.put_along_axis(values, np.isnan(values).argsort(axis=1, kind="stable"), np.sort(values, axis=1), axis=1)
    return values
