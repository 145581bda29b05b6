"""What is known of the data without its samples. A finished run keeps this, to predict without the shards."""

from functools import cached_property
from pathlib import Path

import numpy as np

from hpcml.data.shards.manifest import Manifest
from hpcml.models.geometry import Geometry
from hpcml.store.arrays import read_arrays

CONSTANTS = "constants.safetensors"
COORDINATES = "coordinates.nc"


def has_history(days: np.ndarray, before: int) -> np.ndarray:
    """Tell which of the sorted `days` have all of the `before` preceding days among them."""
    return np.arange(len(days)) - np.searchsorted(days, days - before) == before


class Schema:
    def __init__(self, manifest: Manifest, folder: Path) -> None:
        self.manifest, self.folder, self._arrays = manifest, folder, dict[str, dict[str, np.ndarray]]()
        self.calendar, self.steps_a_day = manifest.calendar, manifest.steps_a_day
        self.days_before = manifest.days_before

    @cached_property
    def channels(self) -> list[str]:
        return [channel.name for channel in self.manifest.channels]

    @property
    def constants(self) -> dict[str, np.ndarray]:
        return self.arrays(CONSTANTS)

    def arrays(self, file: str) -> dict[str, np.ndarray]:
        if file not in self._arrays:
            self._arrays[file] = read_arrays(self.folder / file)
        return self._arrays[file]

    @property
    def has_points(self) -> bool:
        """Whether the target has variables on a grid or at stations, and not just one value a day."""
        return bool(self.manifest.target_shape)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(
            (self.manifest.shape[-2], self.manifest.shape[-1]),
            self.constants["positions"],
            np.asarray(self.constants["seen"].any(0)),
        )

    @cached_property
    def points(self) -> np.ndarray:
        """The places that models predict, numbered through the target's grid."""
        return np.flatnonzero(self.geometry.wanted)

    def on_target(self, values: np.ndarray) -> np.ndarray:
        """Put values at the predicted points back on the target's grid or stations, with NaN elsewhere."""
        whole = np.full((*values.shape[:-1], *self.geometry.wanted.shape), np.nan, np.float32)
        whole[..., self.geometry.wanted] = values
        return whole

    def is_wetness(self, variable: int) -> bool:
        return bool(self.manifest.variables) and self.manifest.variables[variable].is_rain

    @property
    def sample_bytes(self) -> int:
        return 4 * int((1 + self.days_before) * np.prod(self.manifest.shape) + np.prod(self.manifest.target_shape))

    def scaling(self, variables: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return each variable's mean and standard deviation over the training period; 1 for that of a constant."""
        channels, found = [self.channels.index(name) for name in variables], self.manifest.statistics
        mean, std, low, high = np.array([found.mean, found.std, found.min, found.max])[:, channels]
        return mean, np.where(low < high, std, 1)

    def standardise(self, x: np.ndarray, variables: list[str]) -> np.ndarray:
        """Select a model's variables from samples with all channels, and standardise them."""
        mean, std = (values.astype(np.float32)[:, None, None] for values in self.scaling(variables))
        return (x[:, [self.channels.index(name) for name in variables]] - mean) / std
