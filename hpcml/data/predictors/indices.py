"""The convective indices as predictors: finding their inputs among the variables, in the right units."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hpcml.data.quantities import names, units
from hpcml.data.shards.manifest import INDEX, Channel
from hpcml.errors import InputError
from hpcml.physics import convection

UNITS = {
    "shear": "m s-1",
    "lapse_850_500": "K km-1",
    "lapse_700_500": "K km-1",
    "k_index": "degC",
    "total_totals": "K",
    "theta_e": "K",
    "cape": "J kg-1",
    "wmaxshear": "m2 s-2",
}

_INPUT_UNITS = {"t": "K", "q": "1", "r": "1", "z": "m", "sp": "hPa", "cape": "J kg-1"}
_FEWEST_LEVELS, _HIGHEST_BASE, _LOWEST_TOP = 4, 850, 300  # of a profile that gives CAPE

Values = Mapping[str, np.ndarray]


class Indices:
    """`channels` describe the variables by name, units and level. An index without its inputs is refused here."""

    def __init__(self, wanted: Sequence[str], channels: Sequence[Channel]) -> None:
        self.names = list(wanted)
        self._inputs = {names.quantity(c.name, c.level): (c.name, c.units) for c in channels}
        self(dict.fromkeys((name for name, _ in self._inputs.values()), np.full(1, np.nan)))

    def __call__(self, values: Values) -> list[np.ndarray]:
        air, found = _Air(self._inputs, values), []
        for name in self.names:
            try:
                found.append(air.index(name))
            except LookupError as lack:
                raise InputError(
                    f"predictors.indices: '{name}' needs {lack.args[0]} among predictors.variables."
                ) from None
        return found

    def describe(self) -> list[Channel]:
        return [Channel(name=name, units=UNITS[name], statistic=INDEX) for name in self.names]


class _Air:
    def __init__(self, inputs: Mapping[tuple[str, float | None], tuple[str, str]], values: Values) -> None:
        self.inputs, self.values = inputs, values
        self._done: dict[str, np.ndarray] = {}

    def index(self, name: str) -> np.ndarray:
        get, q = self.get, self.humidity
        formulas: dict[str, Callable[[], np.ndarray]] = {
            "shear": self._shear,
            "lapse_850_500": lambda: convection.lapse_rate(get("t", 850), get("t", 500), get("z", 850), get("z", 500)),
            "lapse_700_500": lambda: convection.lapse_rate(get("t", 700), get("t", 500), get("z", 700), get("z", 500)),
            "k_index": lambda: convection.k_index(get("t", 850), get("t", 700), get("t", 500), q(850), q(700)),
            "total_totals": lambda: convection.total_totals(get("t", 850), get("t", 500), q(850)),
            "theta_e": lambda: convection.theta_e(850, get("t", 850), q(850)),
            "cape": self._cape,
            "wmaxshear": lambda: convection.wmaxshear(self.index("cape"), self.index("shear")),
        }
        if name not in self._done:
            self._done[name] = formulas[name]()
        return self._done[name]

    def get(self, quantity: str, level: float | None = None) -> np.ndarray:
        if (quantity, level) not in self.inputs:
            raise LookupError(f"'{quantity}@{level:g}'")
        (name, given), wanted = self.inputs[quantity, level], _INPUT_UNITS.get(quantity, "m s-1")
        if not (found := units.conversion_of_kind(given, wanted)):
            raise InputError(f"predictors.indices: '{name}' is in '{given}', which cannot be converted to '{wanted}'.")
        return self.values[name] * found[0] + found[1]

    def humidity(self, level: float) -> np.ndarray:
        if ("q", level) not in self.inputs and ("r", level) in self.inputs:
            return convection.specific_humidity(level, self.get("t", level), self.get("r", level))
        return self.get("q", level)

    @property
    def _ground(self) -> np.ndarray | None:
        return self.get("sp") if ("sp", None) in self.inputs else None

    def _levels(self, *quantities: str) -> list[float]:
        return sorted({level for quantity, level in self.inputs if quantity in quantities and level}, reverse=True)

    def _shear(self) -> np.ndarray:
        """From the wind at 10 m, or else at the lowest level above the ground, to 500 hPa."""
        high = self.get("u", 500), self.get("v", 500)
        if ("u10", None) in self.inputs and ("v10", None) in self.inputs:
            return convection.bulk_shear(self.get("u10"), self.get("v10"), *high)
        levels = [level for level in self._levels("u") if level > 500 and level in self._levels("v")] or [850]
        shears = [convection.bulk_shear(self.get("u", level), self.get("v", level), *high) for level in levels]
        return (
            shears[0]
            if (ground := self._ground) is None
            else np.choose(convection.lowest_above(np.array(levels), ground), shears)
        )

    def _cape(self) -> np.ndarray:
        if ("cape", None) in self.inputs:
            return self.get("cape")
        levels = [level for level in self._levels("t") if level in self._levels("q", "r")]
        if len(levels) < _FEWEST_LEVELS or levels[0] < _HIGHEST_BASE or levels[-1] > _LOWEST_TOP:
            raise LookupError(
                f"'cape', or 't' and 'q' on {_FEWEST_LEVELS} or more levels "
                f"that reach from {_HIGHEST_BASE} to {_LOWEST_TOP} hPa,"
            )
        profiles = (np.array([read(level) for level in levels]) for read in (lambda p: self.get("t", p), self.humidity))
        return convection.cape(np.array(levels), next(profiles), next(profiles), self._ground)
