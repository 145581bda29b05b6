"""The comparisons in `target.where`. They are parsed, never run as code."""

import operator
import re
from dataclasses import dataclass
from typing import Any

_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
# As copied from a paper or a word processor.
_TYPESET = str.maketrans({"\u2264": "<=", "\u2265": ">=", "\u2260": "!=", "\u2212": "-"})
_COMPARISON = re.compile(r"\s*([^<>=!]*[^<>=!\s])\s*(<=|>=|==|!=|<|>)\s*([^<>=]*[^<>=\s])\s*")
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?:\s+(.+))?")


@dataclass(frozen=True)
class Condition:
    name: str
    symbol: str
    value: float | str
    units: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Condition":
        """Parse a text such as `mag > 0`, `tas >= 30 degC` or `state == 'OK'`."""
        match = _COMPARISON.fullmatch(text.translate(_TYPESET))
        if not match:
            raise ValueError(
                f"'{text}' is not one comparison; write a name, one of {' '.join(_OPERATORS)} and a value, "
                'such as "mag > 0", and give each comparison its own string'
            )
        name, symbol, value = match.groups()
        if quantity := _QUANTITY.fullmatch(value):
            return cls(name, symbol, float(quantity[1]), quantity[2])
        quoted = re.fullmatch(r"'([^']*)'|\"([^\"]*)\"", value)
        if symbol not in ("==", "!=") or not (quoted or re.fullmatch(r"[^\W\d][\w-]*", value)):
            raise ValueError(f"'{text}' needs a number such as 2.5, or == or != and a text in quotes")
        return cls(name, symbol, value[1:-1] if quoted else value)

    def holds(self, values: Any, against: Any) -> Any:
        """Compare `values` with `against`, which is this condition's value in their type and units."""
        return _OPERATORS[self.symbol](values, against)
