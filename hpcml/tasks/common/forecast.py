"""Forecasts, and means of them that keep the order of their variables."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Forecast:
    """Days x variables x points; `draws` has the draws as its second axis."""

    mean: np.ndarray
    draws: np.ndarray | None = None
    members: Mapping[int, "Forecast"] = field(default_factory=dict)
    warming: np.ndarray | None = None  # days x points in K, where it was taken out of the predictors and added here


def mean_of(arrays: list[np.ndarray], weights: list[np.ndarray] | None = None) -> np.ndarray:
    """Over those that have a value. Adding in one order, value by value, keeps an order that all of them have."""
    total, share = np.zeros(arrays[0].shape), np.zeros(arrays[0].shape)
    for values, weight in zip(arrays, weights or [np.ones(())] * len(arrays), strict=True):
        total += weight * np.nan_to_num(values).astype(float)
        share += weight * ~np.isnan(values)
    return np.divide(total, share, out=np.full(total.shape, np.nan), where=share > 0).astype(np.float32)


def ensemble_of(members: Mapping[int, Forecast]) -> Forecast:
    draws = [member.draws for member in members.values() if member.draws is not None]
    mean = mean_of([member.mean for member in members.values()])
    if not draws:
        return Forecast(mean, None, members)
    # Where one member learned nothing of a point, another's draws stand in for its own.
    stand_in = draws[0]
    for of_member in draws[1:]:
        stand_in = np.where(np.isnan(stand_in), of_member, stand_in)
    return Forecast(
        mean,
        np.concatenate([np.where(np.isnan(of_member), stand_in, of_member) for of_member in draws], axis=1),
        members,
    )
