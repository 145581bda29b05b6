"""report.html, one page that needs no other file; and each of its figures as a picture and a table."""

import base64
import io
import re
from itertools import count
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd

import hpcml
from hpcml.experiment import Experiment
from hpcml.report import future, pictures
from hpcml.report.contents import Contents
from hpcml.report.outlook import Outlook
from hpcml.store import atomic
from hpcml.store.folder import RunFolder
from hpcml.tasks.common.results import StoredRun, write_table
from hpcml.tasks.common.task import Picture


def write(folder: RunFolder, experiment: Experiment, failed_scenarios: dict[str, str], out: Path) -> None:
    """Write the page and its figures into `out`."""
    contents = Contents(StoredRun(folder), experiment, failed_scenarios)
    numbers, figures = count(1), out / folder.figures.name

    def save(picture: Picture) -> str:
        name = f"{next(numbers):02d}-{re.sub('[^a-z0-9]+', '-', picture.title.lower())[:80]}"
        image = io.BytesIO()
        picture.figure.savefig(image, format="png", dpi=150)
        with atomic.writing(figures / f"{name}.png") as temporary:
            temporary.write_bytes(image.getvalue())
        write_table(figures / f"{name}.csv", picture.numbers)
        return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hpcml", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"saved": save, "number": _number}
    with matplotlib.rc_context({"text.parse_math": False}):  # a $ in a name or a unit is text
        page = environment.get_template(contents.task.page).render(
            name=folder.path.name,
            version=hpcml.__version__,
            c=contents,
            outlook=Outlook(contents),
            pictures=pictures,
            future=future,
        )
    atomic.write_text(out / folder.report.name, page)


def _number(value: Any, sign: str = "") -> str:
    if pd.isna(value):
        return "n/a"
    text = f"{value:{sign}z.2f}" if abs(value) >= 0.1 or abs(value) < 1e-12 else f"{value:{sign}#.2g}"
    return text.replace("-", "\u2212")
