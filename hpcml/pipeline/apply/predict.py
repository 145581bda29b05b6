"""Applying a finished run to new files. It needs neither the shards nor the files that it was trained on."""

from collections.abc import Callable
from pathlib import Path

from hpcml.data.files import formats, output
from hpcml.errors import InputError, unknown
from hpcml.store.products import is_written_by_hpcml
from hpcml.tasks import TASKS
from hpcml.tasks.common.ensembles import REFERENCES
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import PredictOptions

ADJUSTMENTS = ("none", "monthly", "anomaly")


def predict(
    stored: StoredRun,
    paths: list[Path],
    model: str | None,
    out: Path,
    options: PredictOptions,
    note: Callable[[str], None],
) -> None:
    names = [name for name in stored.models if name not in REFERENCES]
    name = model or next(iter(names), "")
    if name not in names:
        raise InputError(unknown("trained model", name, names))
    if options.adjust not in ADJUSTMENTS:
        raise InputError(unknown("adjustment", options.adjust, ADJUSTMENTS))
    _check_replaceable(out, paths)
    notes: list[str] = []
    pieces = TASKS[stored.results.task].predict(stored, paths, name, options, notes)
    about = {"title": f"Predictions of {name}", "adjustment": options.adjust}
    with formats.keeping_open():
        output.write(out, pieces, lambda: about | {"comment": " ".join(notes)})
    for text in notes:
        note(text)


def _check_replaceable(out: Path, paths: list[Path]) -> None:
    if out.exists() and (out.resolve() in paths or not is_written_by_hpcml(out)):
        raise InputError(f"{out} exists, and is no earlier prediction. Choose another file with --out.")
