"""The `[target]` table, which differs by task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hpcml.errors import unknown
from hpcml.experiment.conditions import Condition
from hpcml.experiment.sections import (
    BY_VARIABLE,
    GriddedInput,
    Names,
    Period,
    Predictors,
    TimeStep,
    Variables,
    as_list,
    check_variable,
    per_day,
)
from hpcml.models.table import CONSTRAINED_HEADS, Row


def _condition(text: str) -> str:
    Condition.parse(text)
    return text


class Target(GriddedInput):
    """Each task has its own kind. A key that a release adds is None by default, so that stored runs stay current."""

    files: Names | None = None
    catalogue: str | None = None

    @property
    def lead_days(self) -> int:
        return 0

    @property
    def names_in_files(self) -> list[str]:
        """The variables that a scenario's files may hold too."""
        return []

    def adapt(self, rows: Mapping[str, Row]) -> Mapping[str, Row]:
        """The task's models, with the defaults that depend on the target."""
        return rows

    def check_model(self, name: str, settings: Mapping[str, Any]) -> None:
        pass

    def check_ranking(self, score: str) -> None:
        raise ValueError("report.rank_by: only the fields task has a choice of ranking")

    def check_predictors(self, predictors: Predictors) -> None:
        if predictors.step != "1D" or predictors.history:
            raise ValueError("predictors: only the storms task takes a 'history', or a 'step' other than \"1D\"")


class EventsTarget(Target):
    time: Annotated[Names, Field(max_length=2)] | None = None
    time_format: str | None = None
    utc_offset: Annotated[float, Field(ge=-12, le=14)] | None = None
    where: Annotated[list[Annotated[str, AfterValidator(_condition)]], BeforeValidator(as_list)] = []
    coverage: Period | None = None

    only_with_files: ClassVar[tuple[str, ...]] = ("region", "select", *BY_VARIABLE)

    @property
    def conditions(self) -> list[Condition]:
        return [Condition.parse(text) for text in self.where]

    @property
    def names_in_files(self) -> list[str]:
        return [condition.name for condition in self.conditions if self.files]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.catalogue is None) == (self.files is None):
            raise ValueError("give either 'catalogue', a CSV file of events, or 'files', NetCDF to threshold")
        source = "catalogue" if self.catalogue else "files"
        for key in self.only_with_files if self.catalogue else ("time", "time_format", "utc_offset"):
            if getattr(self, key):
                raise ValueError(f"'{key}' does not go with '{source}'")
        if self.catalogue and not self.time:
            raise ValueError("'time' must name the catalogue's date column, or its start and end columns")
        if self.catalogue and any(condition.units for condition in self.conditions):
            raise ValueError("where: compare a catalogue's column with a bare number, or a text in quotes")
        if self.files and not (self.where and all(isinstance(c.value, float) for c in self.conditions)):
            raise ValueError("""'where' must compare a variable with a number, as in ["pr >= 20"]""")
        if self.files:
            self.check_names([check_variable(c.name) for c in self.conditions], *BY_VARIABLE)
        return self


class StormsTarget(EventsTarget):
    position: tuple[str, str] | None = None
    step: TimeStep = "1D"

    only_with_files: ClassVar[tuple[str, ...]] = ("select", *BY_VARIABLE)

    @property
    def labels_a_day(self) -> int:
        return per_day(self.step)

    def check_predictors(self, predictors: Predictors) -> None:
        if predictors.steps_a_day % self.labels_a_day:
            raise ValueError(f"target.step, {self.step}, is no multiple of predictors.step, {predictors.step}")

    def check_model(self, name: str, settings: Mapping[str, Any]) -> None:
        if settings.get("dropout") == "auto":
            raise ValueError(f"{name}: dropout must be a number in this task")

    @model_validator(mode="after")
    def _check_position(self) -> Self:
        if bool(self.catalogue) != bool(self.position):
            raise ValueError("a 'catalogue', and nothing else, needs 'position': its latitude and longitude columns")
        return self


class FieldsTarget(Target):
    files: Names
    variables: Variables
    ordered: bool | None = None
    regrid: bool | None = None
    lead: Annotated[int, Field(ge=0, le=366, strict=True)] | None = None
    holdout: Annotated[Names, BeforeValidator(lambda ids: [str(one) for one in as_list(ids)])] | None = None

    @property
    def lead_days(self) -> int:
        return self.lead or 0

    @property
    def names_in_files(self) -> list[str]:
        return self.variables

    def adapt(self, rows: Mapping[str, Row]) -> Mapping[str, Row]:
        head = "additive" if self.ordered else "shared"
        return {name: replace(row, defaults={**row.defaults, "head": head}) for name, row in rows.items()}

    def check_ranking(self, score: str) -> None:
        from hpcml.verify.indices import INDICES

        if score not in (known := ["skill", "crps", *(index for index in INDICES if index != "mean")]):
            raise ValueError(f"report.rank_by: {unknown('score', score, known)}")

    def check_model(self, name: str, settings: Mapping[str, Any]) -> None:
        if name.lower() == "persistence":
            raise ValueError("models: the name 'persistence' is taken; choose another")
        if settings["head"] in CONSTRAINED_HEADS and not self.ordered:
            raise ValueError(f"{name}: the {settings['head']} head keeps an order, and needs target.ordered = true")
        if settings.get("loss") == "bernoulli-gamma" and self.ordered:
            raise ValueError(f"{name}: the bernoulli-gamma loss cannot keep the order of target.variables")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.catalogue:
            raise ValueError("the fields task takes NetCDF 'files', and no 'catalogue'")
        if self.ordered and len(self.variables) < 2:
            raise ValueError("'ordered' needs two or more variables, the lowest first")
        self.check_names(self.variables, *BY_VARIABLE)
        return self


class LadderTarget(Target):
    variables: Names
    accumulated: bool | None = None

    def check_model(self, name: str, settings: Mapping[str, Any]) -> None:
        if name.lower() in ("bilinear", "truth"):
            raise ValueError(f"models: the name '{name}' is taken; choose another")

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in Target.model_fields:
            if getattr(self, key):
                raise ValueError(f"the ladder takes no '{key}' here; its files go into [[rungs]] or [climates.NAME]")
        return self


TARGETS: dict[str, type[Target]] = {
    "events": EventsTarget,
    "fields": FieldsTarget,
    "storms": StormsTarget,
    "ladder": LadderTarget,
}
