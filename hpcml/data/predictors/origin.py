"""Telling a climate model's files from observations and reanalyses."""

import re
from datetime import UTC, datetime
from pathlib import Path

from hpcml.data.files import formats

_OF_A_MODEL = re.compile(
    r"(?<![a-z0-9])(cmip[3-9]?|cordex|isimip\w*|rcp ?\d\.?\d|ssp ?\d-?\d\.?\d|r\d+i\d+p\d+|picontrol)", re.IGNORECASE
)
_DESCRIBING = ("title", "source", "project", "project_id", "mip_era", "activity_id", "experiment", "experiment_id")
_NAMING_A_RUN = ("driving_model_id", "driving_source_id", "parent_experiment_id", "variant_label")
# Reanalyses and observations that are published in the format of the models.
_OBSERVED = re.compile(r"(obs|ana)4mips|create-ip|reanaly", re.IGNORECASE)


def sign_of_a_climate_model(paths: list[Path], calendar: str, last_year: int, trained_calendar: str) -> str | None:
    """In words, what shows that the files are a climate model's, if anything does."""
    if calendar not in ("standard", trained_calendar):
        return f"their calendar is {calendar}"
    if last_year > datetime.now(UTC).year + 1:  # a seasonal forecast may reach into the next year
        return f"they reach the year {last_year}"
    for path in dict.fromkeys([paths[0], paths[len(paths) // 2], paths[-1]]):
        with formats.open_parts(path) as parts:
            about = {key: str(value) for key, value in parts[0].attrs.items()}
        if not any(_OBSERVED.search(about.get(key, "")) for key in (*_DESCRIBING, "product")):
            for key in (*_DESCRIBING, *_NAMING_A_RUN):
                if key in about and (key in _NAMING_A_RUN or _OF_A_MODEL.search(about[key])):
                    return f'{path.name} has {key} = "{about[key][:60]}"'
    return None
