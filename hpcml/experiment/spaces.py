"""Settings that are to be searched: a list of values, or a range `{ from = ..., to = ... }`."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

MOST_TRIALS = 256
USUAL_TRIALS = 16
FIXED = ("solver", "head", "draws", "trials", "start")  # no score can choose among their values

_IN_TWOS = ("width", "patch")


def is_space(key: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return bool({"from", "to"} & set(value))
    return isinstance(value, list | tuple) and (key != "betas" or any(isinstance(v, list | tuple) for v in value))


def checked(key: str, space: Any, check: Callable[[Any], Any]) -> Any:
    """Return the space with each of its values checked. A list of one value is that value."""
    if key in FIXED:
        raise ValueError("this cannot be searched. To compare values, make a variant for each in [models.NAME]")
    if not isinstance(space, Mapping):
        values = [check(value) for value in space]
        if not values or any(value in values[:index] or is_space(key, value) for index, value in enumerate(values)):
            raise ValueError("list each value to try once")
        return values if len(values) > 1 else values[0]
    ends = {end: check(space[end]) for end in ("from", "to")} if set(space) == {"from", "to"} else {}
    if not (ends and all(type(end) in (int, float) for end in ends.values()) and ends["from"] < ends["to"]):
        raise ValueError("write a range of numbers as { from = 0.001, to = 0.01 }, the lower first")
    return ends


def candidates(spaces: Mapping[str, Any], trials: int | None) -> list[dict[str, Any]]:
    """Every combination of the lists or, with a range or fewer `trials`, as many spread evenly by a Halton sequence."""
    has_range = any(isinstance(space, Mapping) for space in spaces.values())
    combinations = math.inf if has_range else math.prod(map(len, spaces.values()))
    if combinations <= (trials or MOST_TRIALS):
        return [dict(zip(spaces, values, strict=True)) for values in itertools.product(*spaces.values())]
    if not (trials or has_range):
        raise ValueError(f"the lists make {combinations} combinations. Set 'trials' to try up to {MOST_TRIALS} of them")
    bases = (number for number in itertools.count(2) if all(number % other for other in range(2, number)))
    axes, wanted = dict(zip(sorted(spaces), bases, strict=False)), trials or USUAL_TRIALS
    found: list[dict[str, Any]] = []
    for index in range(1, 20 * wanted):  # rounding makes some points equal
        candidate = {key: _at(key, space, _halton(index, axes[key])) for key, space in spaces.items()}
        found += [candidate] * (candidate not in found and len(found) < wanted)
    return found


def _halton(index: int, base: int) -> float:
    """Written out, since SciPy's takes a second to load, and every command reads the settings."""
    return (index % base + _halton(index // base, base)) / base if index else 0


def _at(key: str, space: Any, share: float) -> Any:
    if not isinstance(space, Mapping):
        return space[int(share * len(space))]
    low, high = space["from"], space["to"]
    if isinstance(low, float):
        return min(max(float(f"{_between(low, high, share):.3g}"), low), high)
    step = 2 if key in _IN_TWOS else 1
    return low + step * int((_between(low, high + step, share) - low) / step)


def _between(low: float, high: float, share: float) -> float:
    return low * (high / low) ** share if low > 0 else low + (high - low) * share
