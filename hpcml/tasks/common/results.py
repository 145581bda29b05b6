"""The results in a run folder, which are all that the report and later predictions may read."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from hpcml.data.shards.manifest import Manifest, Record
from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.experiment.sections import Predictors
from hpcml.experiment.variants import Model
from hpcml.models.table import row_of
from hpcml.store import atomic, fresh, products
from hpcml.store.checksums import damage_of
from hpcml.store.folder import RunFolder

_TEXT_COLUMNS = dict.fromkeys(["model", "member", "split", "variable", "source", "scenario"], str)

SCENARIO_MONTHLY = "monthly.csv"


class Fitted(Record):
    """What the evaluation has learned from the members' held-out predictions."""

    blend: dict[str, Any] = {}  # each model's weight; for fields, those of each variable
    thresholds: dict[str, float] = {}
    calibration: dict[str, list[float]] = {}
    draws: dict[str, int] = {}  # how many each model of fields makes
    base_rate: float | None = None
    invariance: list[dict[str, Any]] = []


class Results(Record):
    """The content of results.json. An empty one, which is false, stands for a file that is missing or damaged."""

    fingerprint: str = ""
    predicts_by: str = ""  # the fingerprint of all that a prediction takes from the run
    task: str = ""
    models: list[str] = []  # in the order in which validation ranks them
    members: dict[str, list[int]] = {}  # the finished ones of each model
    parts: list[str] = [""]
    failures: dict[str, str] = {}
    fitted: Fitted = Fitted.model_construct()
    station_contents: str | None = None
    leads: dict[str, tuple[float, float, float]] = {}
    notes: list[str] = []
    data: Manifest = Manifest.model_construct()

    def __bool__(self) -> bool:
        return bool(self.models and self.data)


def read_results(folder: RunFolder) -> Results:
    return folder.records.read(folder.results, _trusted)


def _trusted(content: dict[str, Any]) -> Results:
    return Results.parse(products.if_plainly_named(content))


def write_table(path: Path, table: pd.DataFrame) -> None:
    atomic.write_text(path, table.to_csv(index=False, float_format="%.8g"))


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=_TEXT_COLUMNS, keep_default_na=False, na_values=[""])


class StoredRun:
    """A run that has been scored. `code` has the digest of each file of the user's networks that the user has named."""

    def __init__(self, folder: RunFolder, code: Mapping[str, str] | None = None) -> None:
        self.folder, self.product, self.code = folder, products.results(folder), code or {}
        self.results = read_results(folder)
        if not self.results:
            if fresh.exists(folder.results):
                raise damage_of(folder.results)
            raise InputError(f"{folder.path} has no scores yet. Finish it with 'hpcml run'.")
        self.models = self.results.models

    @cached_property
    def schema(self) -> Schema:
        self.product.check_all(self.folder.schema)
        return Schema(self.results.data, self.folder.schema)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Those of validation and the test period."""
        has_table = self.product.checksum(self.folder.table("scores")) is not None
        return self.table("scores") if has_table else read_table(products.checked_scores(self.folder))

    def table(self, name: str) -> pd.DataFrame:
        return read_table(self.product.checked(self.folder.table(name)))

    def model(self, name: str) -> Model:
        """A model with the settings that its members were trained with."""
        files = self.folder.member(name, self.results.members[name][0], self.results.parts[0])
        if not (recipe := files.read_recipe()):
            raise damage_of(files.recipe)
        settings = {key: recipe[key] for key in recipe.keys() - {"data", "training", "chosen", "variables", "member"}}
        settings |= settings.pop("found", {}).get("settings", {})
        row = row_of(self.results.task, recipe["base"])
        return Model(name, recipe["base"], row, recipe["variables"], settings, self.code)

    @property
    def predictors(self) -> Predictors:
        """The settings by which the training files were read."""
        recipe = self.results.data.recipe
        settings = {key.partition(".")[2]: value for key, value in recipe.items() if key.startswith("predictors.")}
        return Predictors(files=[""], **settings)
