"""Applying a finished run to new files. It needs neither the shards nor the files that it was trained on."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from hpcml.data import formats, output
from hpcml.data.adjustment import LEAST_SHARED, Adjustment
from hpcml.data.climate import Climate
from hpcml.data.foreign import ForeignDays, ForeignSource
from hpcml.errors import InputError, unknown
from hpcml.experiment.sections import Reading
from hpcml.pipeline import applying
from hpcml.pipeline.trained import Trained
from hpcml.store.products import is_written_by_hpcml
from hpcml.tasks.ensembles import REFERENCES
from hpcml.tasks.stored import Stored

ADJUSTMENTS = ("none", "monthly", "anomaly")


class Wishes(NamedTuple):
    """What `Run.predict` takes."""

    model: str | None
    renamed: Mapping[str, str]
    adjust: str
    climate: str | None
    km: float | None
    draws: int | None
    reading: Reading


def predict(stored: Stored, paths: list[Path], out: Path, wishes: Wishes, note: Callable[[str], None]) -> None:
    names = [name for name in stored.models if name not in REFERENCES]
    name = wishes.model or next(iter(names), "")
    if name not in names:
        raise InputError(unknown("trained model", name, names))
    if wishes.adjust not in ADJUSTMENTS:
        raise InputError(unknown("adjustment", wishes.adjust, ADJUSTMENTS))
    _check_replaceable(out, paths)
    notes: list[str] = []
    pieces = (_of_rungs if "rungs" in stored.schema.manifest else _of_days)(stored, paths, name, wishes, notes)
    about = {"title": f"Predictions of {name}", "adjustment": wishes.adjust}
    with formats.keeping_open():
        output.write(out, pieces, lambda: about | {"comment": " ".join(notes)})
    for text in notes:
        note(text)


def _of_rungs(stored: Stored, paths: list[Path], name: str, wishes: Wishes, notes: list[str]) -> Iterator[xr.Dataset]:
    from hpcml.tasks.ladder import predicting

    if wishes.adjust != "none":
        raise InputError("a ladder takes its rain as it is, and has no adjustment.")
    if stated := wishes.reading.model_dump():
        raise InputError(f"a ladder takes no '{next(iter(stated))}'.")
    return predicting.predict(stored, paths, name, wishes.renamed, wishes.climate, wishes.km, wishes.draws, notes)


def _of_days(stored: Stored, paths: list[Path], name: str, wishes: Wishes, notes: list[str]) -> Iterator[xr.Dataset]:
    if (wishes.climate, wishes.km, wishes.draws) != (None, None, None):
        raise InputError("only a ladder takes a climate, a spacing or a number of draws.")
    trained, climate, method = Trained(stored), Climate(stored.schema), wishes.adjust
    files = ForeignSource(paths, stored.schema.manifest, stored.predictors, wishes.renamed, wishes.reading)
    source = ForeignDays(files, climate.months_for(method), stored.schema.manifest.get("lead", 0))
    adjust = None if method == "none" else _adjustment(method, source, climate)
    as_dataset, gaps, outside = trained.task.writer(stored, name), Counter[str](), []
    for inputs in applying.inputs_of(source, source.years, climate, adjust, trained.days_at_once, gaps):
        outside.append(inputs.outside)
        for _, forecast in trained.forecasts([name], inputs.x, inputs.days):
            yield as_dataset(inputs.days, files.calendar, forecast)
    notes.extend(applying.account(source, climate, outside, gaps))


def _adjustment(method: str, source: ForeignDays, climate: Climate) -> Adjustment:
    reference = climate.stored["reference"]
    if np.isin(reference, source.months).mean() < LEAST_SHARED:
        raise InputError(
            f"an adjustment compares the files with the training period, {reference[0] // 100} to "
            f"{reference[-1] // 100}, so they must cover it: {source.source.spans()}. Add the historical run."
        )
    observed = {name: climate.stored[name] for name in ("count", "total", "squares")}
    sums_of = functools.partial(applying.sums_of_year, source)
    return Adjustment(method, observed, reference, sums_of, source.years, climate.is_never_negative)


def _check_replaceable(out: Path, paths: list[Path]) -> None:
    if out.exists() and (out.resolve() in paths or not is_written_by_hpcml(out)):
        raise InputError(f"{out} exists, and is no earlier prediction. Choose another file with --out.")
