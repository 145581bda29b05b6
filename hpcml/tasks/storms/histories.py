"""Cutting the predictors' time steps that precede each label out of a sample, which holds whole days."""

import math
from typing import Any

from hpcml.data.shards.schema import Schema


def histories(x: Any, schema: Schema) -> list[Any]:
    """Return, for each label of a day, its history as samples x steps x channels x grid. `x` may be a tensor."""
    rows, columns = schema.manifest.shape[-2:]
    steps = x.reshape(*x.shape[:2], -1, rows, columns).swapaxes(1, 2)
    labels, length = schema.manifest.target_shape[0], schema.manifest.history
    ends = (steps.shape[1] - schema.steps_a_day * later // labels for later in reversed(range(labels)))
    return [steps[:, end - length : end] for end in ends]


def log_weight(storms: float, labels: float, balance: float) -> float:
    """Return the log of a storm's weight against a calm case. At a `balance` of 1, both classes weigh the same."""
    return balance * math.log(max(1, (labels - storms) / storms))
