"""What is known of the data without its samples. A finished run keeps this, to predict without the shards."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.models.geometry import Geometry
from hpcml.store.arrays import read_arrays

CONSTANTS = "constants.safetensors"
COORDINATES = "coordinates.nc"


def days_before(manifest: Mapping[str, Any], steps_a_day: int) -> int:
    """How many earlier days a sample holds, for the history of its first label."""
    own_steps = steps_a_day // manifest.get("target_shape", [1])[0] if "history" in manifest else steps_a_day
    return max(0, math.ceil((manifest.get("history", 1) - own_steps) / steps_a_day))


def has_history(days: np.ndarray, before: int) -> np.ndarray:
    """Which of rising days have so many days before them among these, too."""
    return np.arange(len(days)) - np.searchsorted(days, days - before) == before


class Schema:
    def __init__(self, manifest: dict[str, Any], folder: Path) -> None:
        self.manifest, self.folder = manifest, folder

    @property
    def calendar(self) -> str:
        return self.manifest["calendar"]

    @cached_property
    def channels(self) -> list[str]:
        return [channel["name"] for channel in self.manifest["channels"]]

    @cached_property
    def constants(self) -> dict[str, np.ndarray]:
        return read_arrays(self.folder / CONSTANTS)

    @property
    def has_points(self) -> bool:
        """Whether the target has variables on a grid or at stations, and not just one value a day."""
        return "target_shape" in self.manifest

    @property
    def steps_a_day(self) -> int:
        """Several are kept below each other, so that in memory a sample is always channels x rows x columns."""
        return int(np.prod(self.manifest["shape"][1:-2]))

    @property
    def days_before(self) -> int:
        return days_before(self.manifest, self.steps_a_day)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(
            tuple(self.manifest["shape"][-2:]), self.constants["positions"], np.asarray(self.constants["seen"].any(0))
        )

    @cached_property
    def points(self) -> np.ndarray:
        """The places that models predict, numbered through the target's grid."""
        return np.flatnonzero(self.geometry.wanted)

    def on_target(self, values: np.ndarray) -> np.ndarray:
        """From ... x points to ... x the target's grid or stations, with NaN where nothing is predicted."""
        whole = np.full((*values.shape[:-1], *self.geometry.wanted.shape), np.nan, np.float32)
        whole[..., self.geometry.wanted] = values
        return whole

    def is_wetness(self, variable: int) -> bool:
        return "variables" in self.manifest and self.manifest["variables"][variable]["is_rain"]

    @property
    def sample_bytes(self) -> int:
        return 4 * int(
            (1 + self.days_before) * np.prod(self.manifest["shape"]) + np.prod(self.manifest.get("target_shape", ()))
        )

    def scaling(self, variables: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Each variable's mean and standard deviation over the training period; 1 for a constant one's."""
        channels = [self.channels.index(name) for name in variables]
        mean, std, low, high = (
            np.array(self.manifest["statistics"][key])[channels] for key in ("mean", "std", "min", "max")
        )
        return mean, np.where(low < high, std, 1)

    def standardise(self, x: np.ndarray, variables: list[str]) -> np.ndarray:
        """From samples with all channels, as the shards hold them, to a model's inputs."""
        mean, std = (values.astype(np.float32)[:, None, None] for values in self.scaling(variables))
        return (x[:, [self.channels.index(name) for name in variables]] - mean) / std
