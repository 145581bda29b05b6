"""Numbers and angles as people write them. Each function takes a column of text that is indexed by line."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from hpcml.data.quantities import units
from hpcml.errors import InputError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "unk", "m", "-", "--", "---", "\u2013", "?")

_GROUPED = r"[-+]?[1-9]\d{0,2}([_]\d{3})+([^_\d]\d*)?"  # with _ between the thousands
_PLAIN = str.maketrans(",\u2212\u00ba\u00b4", ".-\u00b0'")  # no position has thousands, so a comma marks decimals
_MARK = "[\\s:\u00b0\ufffd'\"\u2032\u2019\u201d]"  # of degrees, minutes or seconds
_PART = rf"(?:{_MARK}|-)+(\d\d?(?:\.\d*)?)"
_ANGLE = re.compile(rf"([nsew]?)\s*([-+]?)(\d+\.?\d*|\.\d+)(e[-+]?\d+)?(?:{_PART}(?:{_PART})?)?{_MARK}*([nsew]?)")
_AXES = {"latitude": ("n", "s", 90), "longitude": ("e", "w", 360)}
_NINES = r"-99(\.0|\.9+)?|-?9{3,}(\.0|\.9+)?|99\.99"


def first(text: pd.Series, is_chosen: pd.Series) -> tuple[int, str]:
    """The line and the text of the first chosen cell."""
    return text[is_chosen].index[0], text[is_chosen].iloc[0]


def numbers(text: pd.Series, path: Path, name: str, marks_elsewhere: Callable[[], set[str]]) -> pd.Series:
    """Parse numbers, with NaN for empty cells. `marks_elsewhere` settles an ambiguous decimal point or comma."""
    cells = text.drop_duplicates()
    plain = cells.str.normalize("NFKC").str.replace("\u2212", "-")
    plain = plain.str.replace("(?<=\\d)[ '\u2019](?=\\d{3})", "", regex=True)
    has_mark, has_comma = plain.str.contains(r"\d[.,]|[.,]\d"), plain.str.contains(r"^[-+\d.]*,[\d.,]*\d")
    marks = decimal_marks(plain) or (marks_elsewhere() if has_mark.any() else {"."})
    if len(marks) > 1 or (not marks and has_comma.any()):
        line, cell = first(plain, has_comma if has_comma.any() else has_mark)
        raise InputError(
            f"{path}, line {line}: the mark in {name} = '{cell}' may stand for decimals or "
            "thousands. Save the numbers with a decimal point and without thousands separators."
        )
    if marks == {","}:
        plain = plain.str.translate(str.maketrans(".,", ",."))
    is_mangled = plain.str.contains(",") & ~plain.str.fullmatch(_GROUPED.replace("_", ","))
    found = pd.to_numeric(plain.str.replace(",", "").mask(is_mangled), errors="coerce").astype(float)
    if (unreadable := found.isna() & ~cells.str.casefold().isin(MISSING)).any():
        line, cell = first(cells, unreadable)
        raise InputError(f"{path}, line {line}: {name} = '{cell}' is no number. Write one, or leave the cell empty.")
    return text.map(found.mask(found.isin(units.FILL_VALUES)).set_axis(cells))


def decimal_marks(column: pd.Series) -> set[str]:
    """Return the marks (point, comma) that some number shows to be decimal, by their place or by repeats."""
    found = column[column.str.fullmatch(r"[-+]?[\d.,]*\d[.,]?(?:[eE][-+]?\d+)?")]
    marks = set()
    for mark, other in ((".", ","), (",", ".")):
        count, is_grouped = found.str.count(f"[{mark}]"), found.str.fullmatch(_GROUPED.replace("_", mark))
        marks |= {mark} if ((count == 1) & ~is_grouped).any() else set()
        marks |= {other} if ((count > 1) & is_grouped).any() else set()
    return marks


def without_marks(values: pd.Series) -> pd.Series:
    """Set codes such as 999.9 to NaN if they lie far from all other values. It serves unrecognised quantities."""
    marks = [value for value in values.dropna().unique() if re.fullmatch(_NINES, str(value))]
    rest = values[~values.isin(marks)].dropna()
    return values.mask(values.isin([mark for mark in marks if not (rest / mark > 0.5).any()]))


def degrees(text: pd.Series, path: Path, name: str, axis: str, advice: str) -> np.ndarray:
    """North or east, from decimal degrees or from degrees, minutes and seconds. NaN for an empty cell."""
    ahead, behind, limit = _AXES[axis]
    is_reversed = re.search(rf"(?i)[\[(]\W*(deg(rees?)?)?[\W_]*{behind}(est|outh)?[\])]", name)  # as in 'lon [deg W]'
    found = {}
    for line, cell in text.drop_duplicates().items():
        angle = np.nan if cell.casefold() in MISSING else _angle(cell, ahead, behind, behind if is_reversed else ahead)
        if angle is None:
            raise InputError(f"{path}, line {line}: {name} = '{cell}' is no {axis}. Write it as 50.5 or 50:30:00.")
        if abs(angle) > limit and not re.fullmatch(_NINES, str(angle)):
            raise InputError(f"{path}, line {line}: {name} = {angle:g} is beyond {limit} degrees. {advice}")
        found[cell] = angle if abs(angle) <= limit else np.nan
    return text.map(found).to_numpy(float)


def _angle(cell: str, ahead: str, behind: str, unless_stated: str) -> float | None:
    if not (match := _ANGLE.fullmatch(unicodedata.normalize("NFKC", cell.translate(_PLAIN)).lower())):
        return None
    before, sign, whole, exponent, minutes, seconds, after = match.groups("")
    hemisphere = before + after or unless_stated
    has_early_fraction = (minutes and "." in whole) or (seconds and "." in minutes)
    if hemisphere not in (ahead, behind) or has_early_fraction or max(float(minutes or 0), float(seconds or 0)) > 60:
        return None
    size = float(whole + exponent) + float(minutes or 0) / 60 + float(seconds or 0) / 3600
    return -size if sign == "-" or hemisphere == behind else size
