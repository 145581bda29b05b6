"""Applying a finished run to new files. It needs neither the shards nor the files that it was trained on."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from hpcml.data.files import formats, output
from hpcml.data.predictors.adjustment import LEAST_SHARED, Adjustment
from hpcml.data.predictors.climate import TrainingClimate
from hpcml.data.predictors.new_files import NewDays, NewFiles
from hpcml.errors import InputError, unknown
from hpcml.experiment.sections import Reading
from hpcml.store.products import is_written_by_hpcml
from hpcml.tasks.common import new_inputs
from hpcml.tasks.common.ensembles import REFERENCES
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.common.trained import TrainedModels

ADJUSTMENTS = ("none", "monthly", "anomaly")


class PredictOptions(NamedTuple):
    """What `Run.predict` takes."""

    model: str | None
    renamed: Mapping[str, str]
    adjust: str
    climate: str | None
    km: float | None
    draws: int | None
    reading: Reading


def predict(
    stored: StoredRun, paths: list[Path], out: Path, options: PredictOptions, note: Callable[[str], None]
) -> None:
    names = [name for name in stored.models if name not in REFERENCES]
    name = options.model or next(iter(names), "")
    if name not in names:
        raise InputError(unknown("trained model", name, names))
    if options.adjust not in ADJUSTMENTS:
        raise InputError(unknown("adjustment", options.adjust, ADJUSTMENTS))
    _check_replaceable(out, paths)
    notes: list[str] = []
    pieces = (_of_rungs if "rungs" in stored.schema.manifest else _of_days)(stored, paths, name, options, notes)
    about = {"title": f"Predictions of {name}", "adjustment": options.adjust}
    with formats.keeping_open():
        output.write(out, pieces, lambda: about | {"comment": " ".join(notes)})
    for text in notes:
        note(text)


def _of_rungs(
    stored: StoredRun, paths: list[Path], name: str, options: PredictOptions, notes: list[str]
) -> Iterator[xr.Dataset]:
    from hpcml.tasks.ladder import predicting

    if options.adjust != "none":
        raise InputError("a ladder takes its rain as it is, and has no adjustment.")
    if stated := options.reading.model_dump():
        raise InputError(f"a ladder takes no '{next(iter(stated))}'.")
    return predicting.predict(stored, paths, name, options.renamed, options.climate, options.km, options.draws, notes)


def _of_days(
    stored: StoredRun, paths: list[Path], name: str, options: PredictOptions, notes: list[str]
) -> Iterator[xr.Dataset]:
    if (options.climate, options.km, options.draws) != (None, None, None):
        raise InputError("only a ladder takes a climate, a spacing or a number of draws.")
    trained, climate, method = TrainedModels(stored), TrainingClimate(stored.schema), options.adjust
    files = NewFiles(paths, stored.schema.manifest, stored.predictors, options.renamed, options.reading)
    source = NewDays(files, climate.months_for(method), stored.schema.manifest.get("lead", 0))
    adjust = None if method == "none" else _adjustment(method, source, climate)
    as_dataset, gaps, outside = trained.task.writer(stored, name), Counter[str](), []
    for inputs in new_inputs.inputs_of(source, source.years, climate, adjust, trained.days_at_once, gaps):
        outside.append(inputs.outside)
        for _, forecast in trained.forecasts([name], inputs.x, inputs.days):
            yield as_dataset(inputs.days, files.calendar, forecast)
    notes.extend(new_inputs.account(source, climate, outside, gaps))


def _adjustment(method: str, source: NewDays, climate: TrainingClimate) -> Adjustment:
    reference = climate.stored["reference"]
    if np.isin(reference, source.months).mean() < LEAST_SHARED:
        raise InputError(
            f"an adjustment compares the files with the training period, {reference[0] // 100} to "
            f"{reference[-1] // 100}, so they must cover it: {source.source.spans()}. Add the historical run."
        )
    observed = {name: climate.stored[name] for name in ("count", "total", "squares")}
    sums_of = functools.partial(new_inputs.sums_of_year, source)
    return Adjustment(method, observed, reference, sums_of, source.years, climate.is_never_negative)


def _check_replaceable(out: Path, paths: list[Path]) -> None:
    if out.exists() and (out.resolve() in paths or not is_written_by_hpcml(out)):
        raise InputError(f"{out} exists, and is no earlier prediction. Choose another file with --out.")
