"""What the manifest says of the target's variables, and what follows from that for a member."""

from typing import Any, NamedTuple

import numpy as np

from hpcml.data.shards.schema import Schema


class Variable(NamedTuple):
    name: str
    units: str  # of the shards and the scores
    is_rain: bool
    is_temperature: bool
    per_file_unit: float  # how many of `units` make one of the target file's
    attributes: dict[str, Any]  # for files that are written


def variables_of(schema: Schema) -> list[Variable]:
    return [Variable(**fields) for fields in schema.manifest["variables"]]


def is_ordered(schema: Schema) -> bool:
    return schema.manifest["ordered"]


def floors(schema: Schema) -> np.ndarray:
    """The least value of each variable, as variables x 1. A floor under a variable holds for those above it."""
    lowest = np.array([[0 if variable.is_rain else -np.inf] for variable in variables_of(schema)], np.float32)
    return np.maximum.accumulate(lowest) if is_ordered(schema) else lowest


def learned(schema: Schema, counts: np.ndarray) -> np.ndarray:
    """Which variables x points a member may predict, from the number of values in its training days.

    Ordered variables go together, since means over different members would not keep their order.
    """
    seen = schema.constants["seen"].reshape(len(counts), -1)[:, schema.points]
    has_values = counts > 0
    return seen & (has_values == seen).all(axis=0) if is_ordered(schema) else has_values
