"""The perfect-model test: a run's methods, trained on a climate model's past and judged by that model's own future."""

from typing import Any

import numpy as np
import pandas as pd

from hpcml.data import days
from hpcml.data.files.netcdf import find_files
from hpcml.data.grids.regrid import Grid
from hpcml.data.predictors.new_files import NewFiles
from hpcml.data.series.daily import DailyVariable
from hpcml.errors import InputError, unknown
from hpcml.experiment import Experiment
from hpcml.experiment.sections import BY_VARIABLE, STATEMENTS
from hpcml.tasks.common.ensembles import CLIMATE_MODEL, MAPPED_CLIMATE_MODEL
from hpcml.tasks.common.own_values import OwnValues
from hpcml.tasks.common.results import StoredRun
from hpcml.tasks.fields import climate_model
from hpcml.verify.indices import ROBUST_TO_BIAS

_FEWEST_YEARS = 10  # after the reference period


def settings_for(stored: StoredRun, experiment: Experiment, scenario: str) -> dict[str, Any]:
    """The tables of the test's experiment. A predictor that is the target itself is left out, as are static ones."""
    if scenario not in experiment.scenarios:
        raise InputError(unknown("scenario", scenario, experiment.scenarios))
    section, manifest, notes = experiment.scenarios[scenario], stored.results.data, list[str]()
    paths, day_start = find_files(section.files), experiment.predictors.day_start
    if not (found := climate_model.open_variables(OwnValues(paths, section, manifest, day_start, notes))):
        raise InputError(
            f"the files of {scenario} hold none of the target's variables, so there is no truth to judge by. Add "
            f'them, or name one as in variables = {{ tmax = "tasmax" }}. {" ".join(notes)}'.strip()
        )
    targets = {manifest.variables[number].name: _name_in_files(variable) for number, variable in found.items()}
    reading = section.of_predictors(experiment.predictors.variables)
    files = NewFiles(paths, manifest, experiment.predictors, reading.variables, reading)
    last_year = int((section.reference or experiment.split.train)[-1][-1][:4])
    if not section.periods and days.stamps(files.days[-1:], files.calendar)[0] // 10000 < last_year + _FEWEST_YEARS:
        raise InputError(f"the files of {scenario} have no future to judge by: {files.spans()}. Add a later run.")
    names = {name: _name_in_files(variable) for name, variable in files.variables.items()}
    if not (names := {name: in_files for name, in_files in names.items() if in_files not in targets.values()}):
        raise InputError("every predictor is one of the target's variables, which the test must not show.")

    def renamed(tables: dict[str, Any], keys: tuple[str, ...], known: dict[str, str]) -> dict[str, Any]:
        return {key: {known[name]: v for name, v in tables.get(key, {}).items() if name in known} for key in keys}

    stated, settings = section.model_dump(), experiment.model_dump(exclude_none=True, exclude_unset=True)
    inputs = names | {index: index for index in experiment.predictors.indices or ()}
    grid, constants = next(iter(files.variables.values())).grid, stored.schema.constants
    assert grid is not None
    points = stored.schema.points
    predictors = settings["predictors"] | renamed(settings["predictors"], (*BY_VARIABLE, "transform"), inputs)
    predictors |= renamed(stated, STATEMENTS, names) | {"variables": list(names.values()), "valid": {}}
    predictors["region"] = region = _box(np.array(manifest.lat), np.array(manifest.lon), grid, 0)
    inner = _box(constants["lat"].flat[points], constants["lon"].flat[points], grid, grid.spacing)
    target = renamed(stated, STATEMENTS, targets) | {"variables": list(targets.values()), "lead": manifest.lead}
    target["region"] = {axis: np.clip(inner[axis], region[axis][0], region[axis][1]).tolist() for axis in region}
    target["ordered"] = manifest.ordered and len(targets) > 1
    models, unused = {}, ["start"] if target["ordered"] else ["start", "head"]
    for model in experiment.trained_models:
        chosen = {key: value for key, value in model.written.items() if key not in unused}
        if variables := [inputs[name] for name in model.variables if name in inputs]:
            models[model.name] = {"base": model.base, "variables": variables, **chosen}
    same = {"files": section.files, "select": section.select}
    read_as = {key: predictors[key] | target[key] for key in STATEMENTS}
    timing = section.model_dump(include={"reference", "periods", "warming"}, exclude_none=True)
    timing.setdefault("reference", settings["split"]["train"])
    return {
        "task": experiment.task,
        "predictors": predictors | same,
        "target": target | same,
        "split": _split(settings["split"], experiment, files),
        "train": experiment.train.model_dump(exclude_none=True, exclude={"head"}) | {"models": list(models)},
        "models": models,
        "scenarios": {scenario: same | read_as | timing},
        "report": experiment.report.model_dump(include={"months"}, exclude_none=True),
    }


def recovered(table: pd.DataFrame) -> pd.DataFrame:
    """From a scenario's table of indices: each model's change beside the true one. That of rain is in per cent."""
    keys = ["variable", "index", "period"]
    changes = table[table.quantity.isin(["change", "percent"]) & table["index"].isin(ROBUST_TO_BIAS)]
    if CLIMATE_MODEL not in set(changes.model):
        raise InputError("the climate model has no change to judge by. The test's report says why.")
    changes = changes.drop_duplicates(["model", *keys], keep="last")
    truth = changes[changes.model == CLIMATE_MODEL].set_index(keys)[["value", "low", "high"]].add_prefix("true_")
    methods = changes[~changes.model.isin([CLIMATE_MODEL, MAPPED_CLIMATE_MODEL])].join(truth, on=keys, how="inner")
    errors = table[table.quantity == "map_rmse"].set_index(["model", *keys]).value.rename("map_rmse")
    found = methods.join(errors, on=["model", *keys]).assign(share=lambda rows: 100 * rows.value / rows.true_value)
    found["share"] = found.share.where(found.true_low * found.true_high > 0)  # a share of no change means nothing
    columns = ["value", "low", "high", "true_value", "true_low", "true_high", "share", "map_rmse"]
    return found.sort_values(keys, kind="stable").set_index([*keys, "model"])[columns]


def _split(stated: dict[str, Any], experiment: Experiment, files: NewFiles) -> dict[str, Any]:
    """A historical run may end before the test period. The last tenth of the training period then stands in for it."""
    train, test = (
        np.intersect1d(files.days, days.within(p, files.calendar))
        for p in (experiment.split.train, experiment.split.test)
    )
    if len(test) or len(train) < 10:
        return stated
    parts = dict(zip(("train", "test"), np.split(train, [len(train) * 9 // 10]), strict=True))
    return {name: [days.spell(day, files.calendar) for day in part[[0, -1]]] for name, part in parts.items()}


def _name_in_files(variable: DailyVariable) -> str:
    layout = variable.layouts[0]
    return layout.name if layout.level is None else f"{layout.name}@{layout.level:g}"


def _box(lat: np.ndarray, lon: np.ndarray, grid: Grid, margin: float) -> dict[str, list[float]]:
    """The region around some places, as far as the climate model's grid reaches."""
    middle = float(np.median(lon))
    lon, reached = ((values - middle + 180) % 360 - 180 + middle for values in (lon, grid.lon))
    return {
        axis: [float(max(wanted.min() - margin, had.min())), float(min(wanted.max() + margin, had.max()))]
        for axis, wanted, had in (("lat", lat, grid.lat), ("lon", lon, reached))
    }
