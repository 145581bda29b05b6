"""The results in a run folder, which is all that the report and later predictions may read."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hpcml.data.shards import digests
from hpcml.data.shards.files import fingerprints_of
from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.experiment.sections import Predictors
from hpcml.store import atomic, fresh, products
from hpcml.store.arrays import read_arrays
from hpcml.store.checksums import damage_of
from hpcml.store.folder import RunFolder
from hpcml.store.members import MemberFolder

_TEXT_COLUMNS = dict.fromkeys(["model", "member", "split", "variable", "source"], str)

SCENARIO_MONTHLY, SCENARIO_MAPS = "monthly.csv", "maps"


def write_table(path: Path, table: pd.DataFrame) -> None:
    atomic.write_text(path, table.to_csv(index=False, float_format="%.8g"))


def read_table(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=_TEXT_COLUMNS, keep_default_na=False, na_values=[""])


def load_weights(files: MemberFolder, manifest: Mapping[str, Any]) -> dict[str, np.ndarray]:
    recipe = files.read_recipe()
    if not recipe or not files.is_whole(files.weights):
        raise damage_of(files.weights if recipe else files.recipe)
    has_values = "digests" in manifest and recipe.get("training") == digests.of_split(
        manifest, "train", recipe["variables"]
    )
    if not has_values and recipe.get("data") not in fingerprints_of(manifest):
        raise InputError(f"{files.path} was trained on other data than the run's scores. Finish it with 'hpcml run'.")
    return read_arrays(files.weights)


class StoredRun:
    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.product = folder, products.results(folder)
        self.results: dict[str, Any] = self.product.read()
        if not {"models", "data"} <= set(self.results):
            if fresh.exists(folder.results):
                raise damage_of(folder.results)
            raise InputError(f"{folder.path} has no scores yet. Finish it with 'hpcml run'.")
        self.models: list[str] = self.results["models"]
        self.parts: list[str] = self.results.get("parts", [""])

    @cached_property
    def schema(self) -> Schema:
        self.product.check_all(self.folder.schema)
        return Schema(self.results["data"], self.folder.schema)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Those of validation and the test period."""
        has_table = self.product.checksum(self.folder.table("scores")) is not None
        return self.table("scores") if has_table else read_table(products.checked_scores(self.folder))

    def table(self, name: str) -> pd.DataFrame:
        return read_table(self.product.checked(self.folder.table(name)))

    def recipe(self, model: str) -> dict[str, Any]:
        """The base, variables and settings that a model's members were trained with."""
        files = self.folder.member(model, self.results["members"][model][0], self.parts[0])
        if not (recipe := files.read_recipe()):
            raise damage_of(files.recipe)
        return {key: value for key, value in recipe.items() if key not in ("data", "training", "chosen")}

    @property
    def predictors(self) -> Predictors:
        """The settings by which the training files were read."""
        recipe = self.schema.manifest["recipe"]
        own = {key.partition(".")[2]: value for key, value in recipe.items() if key.startswith("predictors.")}
        return Predictors(files=[""], **own)
