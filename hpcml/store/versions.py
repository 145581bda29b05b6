"""The version of the run folder's format. docs/formats.md describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpcml.errors import InputError

FORMAT_VERSION = 1


def check_format(record: Mapping[str, Any], path: Path) -> None:
    if isinstance(found := record.get("format"), int) and found > FORMAT_VERSION:
        raise InputError(f"{path} has format {found}, and this hpcml reads up to {FORMAT_VERSION}. Upgrade hpcml.")
