"""Cutting each label's history out of a sample, which holds whole days."""

import math
from typing import Any

from hpcml.data.shards.schema import Schema


def histories(x: Any, schema: Schema) -> list[Any]:
    """From an array or tensor as the shards give it: for each label of a day, samples x steps x channels x grid."""
    rows, columns = schema.manifest.shape[-2:]
    steps = x.reshape(*x.shape[:2], -1, rows, columns).swapaxes(1, 2)
    labels, length = schema.manifest.target_shape[0], schema.manifest.history
    ends = (steps.shape[1] - schema.steps_a_day * later // labels for later in reversed(range(labels)))
    return [steps[:, end - length : end] for end in ends]


def log_weight(storms: float, labels: float, balance: float) -> float:
    """Of a storm against a calm case. At a `balance` of 1, both classes weigh the same in all."""
    return balance * math.log(max(1, (labels - storms) / storms))
