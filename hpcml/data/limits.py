"""Limits on the sizes that a file may declare. They are checked before reading, since a tiny file can claim any."""

from pathlib import Path

from hpcml.errors import InputError

AXIS_ENTRIES = 10**7
LEVELS = 1000
FIELD_CELLS = 5 * 10**7
VALUES_A_DAY = 5 * 10**8
CHUNK_BYTES = 2 * 10**9
TABLE_BYTES = 2 * 10**8
TABLE_VALUES = 2 * 10**8
ARCHIVE_MEMBERS = 10**5
ARCHIVE_GROWTH = 200  # unpacked bytes for each packed one, beyond the first gigabyte
YEARS_FROM_1970 = 20_000


def check(where: Path | str, count: float, limit: int, what: str, remedy: str = "") -> None:
    if count > limit:
        raise InputError(f"{where} has {count:,.0f} {what}, and the limit is {limit:,}. {remedy}".strip())
