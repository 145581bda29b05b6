"""What follows for a member from the target's variables: their least values, and the points that it may predict."""

import numpy as np

from hpcml.data.shards.schema import Schema


def floors(schema: Schema) -> np.ndarray:
    """The least value of each variable, as variables x 1. A floor under a variable holds for those above it."""
    lowest = np.array([[0 if variable.is_rain else -np.inf] for variable in schema.manifest.variables], np.float32)
    return np.maximum.accumulate(lowest) if schema.manifest.ordered else lowest


def learned(schema: Schema, counts: np.ndarray) -> np.ndarray:
    """Which variables x points a member may predict, from the number of values in its training days.

    Ordered variables go together, since means over different members would not keep their order.
    """
    seen = schema.constants["seen"].reshape(len(counts), -1)[:, schema.points]
    has_values = counts > 0
    return seen & (has_values == seen).all(axis=0) if schema.manifest.ordered else has_values


def in_order(values: np.ndarray) -> np.ndarray:
    """Sort ... x variables x points in place, around any gaps. That never raises the error against an ordered truth."""
    np.put_along_axis(values, np.isnan(values).argsort(axis=-2, kind="stable"), np.sort(values, axis=-2), axis=-2)
    return values
