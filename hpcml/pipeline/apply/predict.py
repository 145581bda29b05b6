"""Applying a finished run to new files. It needs neither the shards nor the files that it was trained on."""

from collections.abc import Callable
from pathlib import Path

from hpcml.data.files import formats, output
from hpcml.errors import InputError, unknown
from hpcml.store.products import is_written_by_hpcml
from hpcml.tasks import TASKS
from hpcml.tasks.common.ensembles import REFERENCES
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.task import PredictOptions, Remarks

ADJUSTMENTS = ("auto", "none", "monthly", "anomaly")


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
    if options.draws is not None and not 1 <= options.draws <= 1000:
        raise InputError("give between 1 and 1,000 draws.")
    remarks = Remarks({"title": f"Predictions of {name}", "adjustment": "none"})
    pieces = TASKS[stored.results.task].predict(stored, paths, name, options, remarks)
    with formats.keeping_open():
        output.write(out, pieces, lambda: remarks.attributes | {"comment": " ".join(remarks.notes)})
    for text in remarks.notes:
        note(text)


def _check_replaceable(out: Path, paths: list[Path]) -> None:
    if out.exists() and (out.resolve() in paths or not is_written_by_hpcml(out)):
        raise InputError(f"{out} exists, and is no earlier prediction. Choose another file with --out.")
