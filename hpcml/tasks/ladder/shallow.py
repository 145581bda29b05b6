"""Fitting the shallow method of one step."""

import math

import numpy as np

from hpcml.experiment.variants import Model
from hpcml.models.table import call_with
from hpcml.tasks.common.task import Arrays
from hpcml.tasks.ladder.data.shards import StepShards

_MOST_VALUES_FITTED = 2**26  # of the fine rung


def fit(model: Model, shards: StepShards, rows: np.ndarray, blocks: np.ndarray, seed: int) -> Arrays:
    every = math.ceil(len(rows) * math.prod(shards.step.fine_shape) / _MOST_VALUES_FITTED)
    coarse, fine = (shards.rung(shards.start + below, rows[::every]) for below in range(2))
    return call_with(model.builder().fit, coarse, fine, shards.step, blocks[::every], **model.settings, seed=seed)
