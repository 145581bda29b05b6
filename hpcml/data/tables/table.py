"""A table of text as people and spreadsheets save it: finding its header, its rows and their units."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from hpcml.data import limits
from hpcml.data.tables import numerals
from hpcml.errors import InputError, unknown

_DELIMITERS = ",;\t|"
_LINES_ABOVE_HEADER = 100


class Header(NamedTuple):
    cells: list[str]
    delimiter: str
    line: int
    key: int | None  # the column that was looked for, if the line has it


class Table:
    """The cells as text, indexed by their line in the file. Headers match in any letter case and spacing."""

    def __init__(self, path: Path, header: list[str], cells: pd.DataFrame, delimiter: str = ",") -> None:
        if cells.empty:
            raise InputError(f"{path} has a header and no rows.")
        self.path, self.header, self.cells, self.delimiter = path, header, cells, delimiter
        self.units: dict[str, str] = {}  # from a row under the header
        self.overlong: dict[int, int] = {}  # the number of cells in each line that has too many

    @classmethod
    def parse(cls, path: Path, text: str, header: Header) -> "Table":
        """Parse the text below `header`.

        If its line is 0, the file has no header and the given cells name the columns.
        """
        above = max(header.line - 1, 0)
        body = io.StringIO(text.split("\n", above)[-1])
        reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        try:
            rows = {above + reader.line_num: [cell.strip() for cell in row] for row in reader}  # noqa: B035
        except csv.Error as error:
            raise InputError(f"{path} is not well-formed CSV: {error}. Look for an unclosed quote.") from None
        names = rows.pop(min(rows)) if header.line else header.cells
        width = len(names)
        rows = {
            line: row
            for line, row in rows.items()
            if any(row) and row != names and not (row[0].startswith("#") and len(row) != width)
        }
        has_units = width > 1 and rows and _is_units(rows[min(rows)], header.key or 0)
        units = dict(zip(names, rows.pop(min(rows)), strict=False)) if has_units else {}
        cells = pd.DataFrame([(row + [""] * width)[:width] for row in rows.values()], index=list(rows))
        table = cls(path, names, cells, header.delimiter)
        table.units, table.overlong = units, {line: len(row) for line, row in rows.items() if any(row[width:])}
        return table

    def check_widths(self, lines: pd.Index) -> None:
        for line in lines.intersection(list(self.overlong)):
            count, width = self.overlong[line], len(self.header)
            raise InputError(f"{self.path}, line {line}: {count} cells stand under a header of {width}.")

    def column(self, name: str) -> pd.Series:
        exact = [index for index, cell in enumerate(self.header) if cell == name]
        matches = exact or [index for index, cell in enumerate(self.header) if key(cell) == key(name)]
        if not matches:
            raise InputError(f"{self.path}: {unknown('column', name, self.header)}")
        if len(matches) > 1:
            raise InputError(f"{self.path} has {len(matches)} columns named '{name}'.")
        return self.cells[matches[0]]

    def numbers(self, text: pd.Series, name: str) -> pd.Series:
        """Parse cells of the column `name` as numbers, with NaN for empty ones."""
        # With commas between the cells, a point marks decimals unless its own column shows otherwise.
        is_plain = self.delimiter == "," and not text.drop_duplicates().str.contains(",").any()
        return numerals.numbers(text, self.path, name, lambda: {"."} if is_plain else self._decimal_marks)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        return set().union(*(numerals.decimal_marks(column.drop_duplicates()) for _, column in self.cells.items()))


def read_text(path: Path, most_bytes: int = -1) -> str:
    opener: Callable = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # Umlauts in a legacy encoding do no harm in columns that nobody reads.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(most_bytes + 1 if most_bytes > 0 else -1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
    if most_bytes > 0:
        limits.check(path, len(text), most_bytes, "bytes or more", "Split it, or save it as NetCDF.")
    if not text.strip():
        raise InputError(f"{path} is empty.")
    if "\0" in text:
        raise InputError(f"{path} is not a UTF-8 text file. Save it as 'CSV UTF-8'.")
    return text.rstrip("\x1a")  # the mark with which DOS ended a file


def find_header(text: str, choose: Callable[[list[str]], str | None]) -> Header:
    """Find the header: the line with the most cells, preferring lines in which `choose` finds its column."""
    candidates = []
    for number, line in enumerate(text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER], start=1):
        for delimiter in [mark for mark in _DELIMITERS if mark in line] or _DELIMITERS[:1]:
            reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            candidates.append(Header(next(reader, []), delimiter, number, None))
    candidates.sort(key=lambda found: -sum(map(bool, found.cells)))
    named = (found._replace(key=found.cells.index(name)) for found in candidates if (name := choose(found.cells)))
    return next(named, candidates[0])


def with_role(headers: list[str], keys: Mapping[str, tuple[str, ...]], role: str) -> list[str]:
    """The headers that go by one of the role's keys, the most usual first. What stands in brackets does not count."""
    stems = [key(re.sub(r"(?s)[\[(].*", "", header)) for header in headers]
    return [header for wanted in keys[role] for header, stem in zip(headers, stems, strict=True) if stem == wanted]


def folded(text: str) -> str:
    """Normalise letter case and Unicode for comparing, since macOS stores an umlaut as two characters."""
    return unicodedata.normalize("NFKC", text).casefold()


def key(header: str) -> str:
    return "".join(filter(str.isalnum, folded(header)))


def _is_units(row: list[str], key_column: int) -> bool:
    """Tell whether a row holds units. Those such as '0.1 mm' have digits, but are no date and no bare number."""
    if not any(re.search(r"^[-+]?\.?\d|\d\d", cell) for cell in row):
        return True
    has_key = any(re.search(r"\d", cell) for cell in row[key_column : key_column + 1])
    return not has_key and not any(re.fullmatch(r"[-+\d.,]*\d", cell) and cell != "1" for cell in row)
