"""The values of a station table's column, with the units that its header, its cells or its publisher give."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data.files.formats import publishers
from hpcml.data.quantities import units
from hpcml.data.tables import numerals
from hpcml.data.tables.table import Table
from hpcml.errors import InputError

_WITH_UNITS = re.compile(r"(?s)(.+?)\s*(?:\[([^\[\]]+)\]|\(((?:[^()]|\([^()]*\))+)\))")
_UNITS_LINE = re.compile(r"(?im)^\W*units?\s*[:=]\s*((?:\d,\d|[^,;\t\"\n])+)")
_NUMBER_AND_UNITS = r"^([-+\u2212]?[\d.,]*\d(?:[eE][-+]?\d+)?)\s*((?![eE][-+]?\d)[^\d\s.,+':/\u2019-].*)$"
_SCALE = re.compile(r"(?s)(\d[\d.,/]*\s*)?(.*)")


def name_and_units(header: str) -> tuple[str, str]:
    match = _WITH_UNITS.fullmatch(header)
    return (match[1], match[2] or match[3]) if match else (header, "")


class Columns:
    def __init__(self, table: Table, top: str) -> None:
        self._table, self._publisher = table, publishers.of(table, top)
        self._for_all = match[1] if (match := _UNITS_LINE.search(top)) else ""

    def read(self, name: str, header: str, stated: str, rows: pd.Series | None = None) -> xr.Variable:
        """The variable `name` from the column `header`, or from some of its `rows`, in any `stated` units."""
        table = self._table
        text = table.column(header) if rows is None else table.column(header).where(rows, "")
        stated = stated or table.units.get(header, "").strip("[]() -")
        text, stated = self._without_units(text, header, _spelled(stated))
        values = self._publisher.screened(name, table.numbers(text, header).to_numpy(float))
        about = self._publisher.attributes(name)
        if about.get("units", "").startswith("0.1") and (values % 1 > 0).any():
            about = {}  # tenths are whole numbers, so these have been converted
        return xr.Variable("row", values, about | {"units": stated or _spelled(about.get("units", self._for_all))})

    def _without_units(self, text: pd.Series, header: str, stated: str) -> tuple[pd.Series, str]:
        """Strip units from cells such as '3 mm', and return them. They must agree with each other and the column."""
        cells = text.drop_duplicates()
        parts = cells.str.extract(_NUMBER_AND_UNITS)
        if not (has_units := parts[1].notna()).any():
            return text, stated
        given = parts[1][has_units].map(_spelled)
        is_bare = ~has_units & cells.str.contains("[1-9]") & ~cells.str.match(r"-99")
        if not stated and is_bare.any():  # more likely a flag on some values
            return text, stated
        stated = stated or given.iloc[0]
        same = [unit for unit in given.unique() if units.conversion(unit, stated) == (1, 0)]
        if not given.isin(same).all():
            line, cell = numerals.first(cells[has_units], ~given.isin(same))
            raise InputError(
                f"{self._table.path}, line {line}: {header} = '{cell}' is no number in the column's units, "
                f"'{stated}'. Write it as one."
            )
        return text.map(parts[0].fillna(cells).set_axis(cells)), stated


def joined(path: Path, variables: dict[str, xr.Variable]) -> xr.Variable:
    """The columns of several stations, one after the other."""
    stated = {variable.attrs["units"]: header for header, variable in variables.items() if variable.attrs["units"]}
    if len(stated) > 1:
        (unit, first), (other, second), *_ = stated.items()
        raise InputError(f"{path}: '{first}' is in '{unit}' and '{second}' in '{other}'. Convert one of them.")
    values = np.concatenate([variable.values for variable in variables.values()])
    return xr.Variable("row", values, {"units": next(iter(stated), "")})


def _spelled(text: str) -> str:
    """Normalise a unit from a header. Those come in any letter case, and 'Mm' would be read as megametres."""
    text = re.sub("[\u00ba\u02da\ufffd]+", "\u00b0", " ".join(text.split()))  # other signs for degrees
    scale, unit = _SCALE.fullmatch(text.removeprefix("in ")).groups("")  # type: ignore[union-attr]
    if re.fullmatch(r"(?i)(deg\w*\.?|\u00b0)?[ _]*c(elsius)?", unit):
        unit = "degC"
    unit = re.sub("(?i)^h ?pa$", "hPa", unit)
    return f"{scale.strip().replace(',', '.')} {unit.lower() if re.match('(?i)mm(?![a-z])', unit) else unit}".strip()
