"""What the report says of the indices: their biases, their changes, and how those compare with the climate model's."""

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from hpcml.report.contents import Contents
from hpcml.tasks.common.ensembles import CLIMATE_MODEL, MAPPED_CLIMATE_MODEL
from hpcml.tasks.common.groups import Group, groups_of
from hpcml.verify.indices import INDICES, ROBUST_TO_BIAS


class Outlook:
    def __init__(self, contents: Contents) -> None:
        self.contents, self.stored = contents, contents.stored

    @cached_property
    def biases(self) -> pd.DataFrame:
        """Of the draws in the test period."""
        return self._table("indices", ["split", "variable"]).query("split == 'test'")

    @cached_property
    def indices(self) -> pd.DataFrame:
        """The mean's change is the headline's. Probabilities have no more than that, over the cells with labels."""
        table = self._table("scenario_indices", ["scenario", "model", "variable", "index", "quantity", "period"])
        if not self.contents.projections:
            return table
        means = self.contents.of_ensembles("changes").assign(index="mean", quantity="change")
        others = table[(table["index"] != "mean") | (table.quantity != "change")]
        return pd.concat([means, others]) if self.stored.schema.manifest.variables and len(others) else means

    @cached_property
    def groups(self) -> list[Group]:
        return list(groups_of(self.stored, self.contents.experiment, self.contents.projections))

    def heading(self, index: str, variable: str) -> str:
        heading, units = INDICES[index]
        return f"{heading}, {self.contents.units[variable] if units is None else units}".removesuffix(", ")

    def with_climate_model(self, scenario: str) -> list[str]:
        """The first model, and the climate model where the scenario's files have the target."""
        present = set(self.indices.model[self.indices.scenario == scenario])
        return [name for name in (self.contents.trained[0], CLIMATE_MODEL, MAPPED_CLIMATE_MODEL) if name in present]

    def cells(self, scenario: str, variable: str, quantity: str) -> dict[tuple[str, str], tuple[float, float, float]]:
        """By index and model, for the last period. A change of rain is in per cent."""
        rows = self.indices[(self.indices.scenario == scenario) & (self.indices.variable == variable)]
        rows = rows[rows.quantity.isin([quantity, *["percent"] * (quantity == "change")])]
        return {(row["index"], row.model): (row.value, row.low, row.high) for _, row in rows.iterrows()}

    def in_percent(self, variable: str) -> bool:
        return self.stored.schema.is_wetness([*self.contents.units].index(variable))

    def departures(self, scenario: str, variable: str) -> Iterator[tuple[str, str, str, tuple, tuple]]:
        """A model, a verb and an index for each change whose interval does not overlap the climate model's."""
        changes = self.cells(scenario, variable, "change")
        for (index, model), (value, low, high) in changes.items():
            driving = changes.get((index, CLIMATE_MODEL))
            is_judged = model in self.contents.trained and index in ROBUST_TO_BIAS
            if driving and is_judged and (low > driving[2] or high < driving[1]):
                verb = "reverses" if value * driving[0] < 0 else "damps" if abs(value) < abs(driving[0]) else "inflates"
                yield model, verb, INDICES[index][0], (value, low, high), driving

    def _table(self, name: str, columns: list[str]) -> pd.DataFrame:
        return self.stored.table(name) if self.stored.folder.table(name).exists() else pd.DataFrame(columns=columns)
