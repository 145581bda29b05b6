"""The climate of the training predictors, against which other files are adjusted and compared."""

from functools import cached_property

import numpy as np

from hpcml.data.predictors.adjustment import Sums, monthly_sums
from hpcml.data.predictors.source import transformed
from hpcml.data.quantities import names, units
from hpcml.data.shards.manifest import STATIC
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.data.shards.tally import Tally
from hpcml.store.arrays import read_arrays

FILE = "climate.safetensors"

_INVERSES = {"log": np.exp, "log1p": np.expm1, "sqrt": np.square, None: np.positive}


class TrainingClimate:
    """Arrays here have the predictors that change, in their physical units."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        everything = schema.manifest.channels
        self.numbers = [number for number, c in enumerate(everything) if c.statistic != STATIC]
        self.channels = [everything[number] for number in self.numbers]

    @cached_property
    def stored(self) -> dict[str, np.ndarray]:
        return read_arrays(self.schema.folder / FILE)

    @property
    def months(self) -> list[int]:
        return self.stored["months"].tolist()

    @property
    def whole_months(self) -> list[int]:
        """Those of the training period, without one that a lead time or the period's end only touches."""
        return (np.flatnonzero(self.stored["count"] >= self.stored["count"].max() / 4) + 1).tolist()

    def months_for(self, adjustment: str) -> list[int]:
        return self.months if adjustment == "none" else self.whole_months

    @property
    def ceilings(self) -> np.ndarray:
        """A humidity or cloud cover stays at the whole, or at the most that the training data had."""
        wholes = [
            (units.conversion("1", c.units) or (1,))[0] if names.is_share(c.name, c.level) else np.inf
            for c in self.channels
        ]
        return np.maximum(wholes, self.stored["high"].max(axis=(1, 2)))[:, None, None]

    @property
    def is_never_negative(self) -> np.ndarray:
        """By what a variable is; or, for one of another name, by values that come near zero and stop there."""
        low, high = self.stored["low"].min(axis=(1, 2)), self.stored["high"].max(axis=(1, 2))
        return np.array(
            [
                bool(c.transform)
                or c.units == units.RAIN_UNITS
                or names.is_never_negative(c.name, c.level)
                or (-1e-3 * most <= least <= 0.1 * most and not units.is_temperature(c.units))
                for c, least, most in zip(self.channels, low, high, strict=True)
            ]
        )

    def measure(self, shards: Shards) -> dict[str, np.ndarray]:
        """What `stored` reads."""
        rows = shards.rows("train")
        extremes = Tally(self._physical(shards.raw(piece)) for piece in shards.pieces(rows))
        known = {"months": np.unique(shards.months % 100), "reference": np.unique(shards.months[rows])}
        return self.sums(shards, rows) | known | {"low": extremes.low, "high": extremes.high}

    def sums(self, shards: Shards, rows: np.ndarray) -> Sums:
        return monthly_sums(
            (shards.months[piece] % 100 - 1, self._physical(shards.raw(piece))) for piece in shards.pieces(rows)
        )

    def share_outside(self, x: np.ndarray) -> np.ndarray:
        """Days x variables: the share of cells beyond anything that they had in the training period."""
        low, high = self.stored["low"], self.stored["high"]
        rounding = 1e-5 * np.maximum(np.abs(low), np.abs(high))
        return ((x < low - rounding) | (x > high + rounding)).mean(axis=(2, 3))

    def as_in_shards(self, x: np.ndarray, days: np.ndarray, calendar: str) -> np.ndarray:
        """With the transforms, and with the static predictors of the training."""
        channels = self.schema.manifest.channels
        result = np.empty((len(x), len(channels), *x.shape[2:]), np.float32)
        for number, channel in enumerate(channels):
            name, is_changing = channel.name, number in self.numbers
            values = (
                x[:, self.numbers.index(number)]
                if is_changing
                else np.tile(self.schema.constants[f"static.{name}"], (1, self.schema.steps_a_day, 1))
            )
            result[:, number] = transformed(name, channel.transform, values, days, calendar)
        return result

    def _physical(self, x: np.ndarray) -> np.ndarray:
        changing = zip(self.numbers, self.channels, strict=True)
        return np.stack([_INVERSES[channel.transform](x[:, number].astype(float)) for number, channel in changing], 1)
