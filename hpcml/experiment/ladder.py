"""An experiment whose data are rungs of rain, from coarse to fine, in one or more climates."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from hpcml.errors import unknown
from hpcml.experiment import variants
from hpcml.experiment.experiment import Experiment
from hpcml.experiment.periods import Period
from hpcml.experiment.sections import Names, Section, Split
from hpcml.experiment.targets import LadderTarget

LARGEST_RATIO = 16


class Rung(Section):
    km: Annotated[float, Field(gt=0, le=10000)]
    files: Names | None = None


class ClimateTable(Section):
    files: dict[str, Names]  # by the rung's km
    split: Split | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for km in self.files:
            if not km.replace(".", "", 1).isdigit():
                raise ValueError(f"files: '{km}' is no spacing in km; write files = {{ 3 = \"fine/*.nc\" }}")
        return self


def part_name(climate: str, coarse: float, fine: float) -> str:
    return f"{climate}_{coarse:g}to{fine:g}" if climate else f"{coarse:g}to{fine:g}"


class LadderExperiment(Experiment):
    """A ladder's experiment. Without `[climates]`, it has one climate named "". Users do not set `predictors`."""

    target: LadderTarget
    rungs: Annotated[list[Rung], Field(min_length=2, max_length=8)]
    climates: dict[str, ClimateTable] = {}

    only_task: ClassVar[str | None] = "ladder"
    derived: ClassVar[tuple[str, ...]] = ("predictors",)

    @property
    def spacings(self) -> list[float]:
        return [rung.km for rung in self.rungs]

    @property
    def files(self) -> dict[str, list[list[str] | None]]:
        """The files of each climate and rung. A rung without files is averaged from the next finer one."""
        by_km = {name: {float(km): files for km, files in c.files.items()} for name, c in self.climates.items()}
        of_climates = {name: [files.get(km) for km in self.spacings] for name, files in by_km.items()}
        return of_climates or {"": [rung.files for rung in self.rungs]}

    @property
    def splits(self) -> dict[str, Split]:
        return {name: climate.split or self.split for name, climate in self.climates.items()} or {"": self.split}

    @property
    def parts(self) -> list[str]:
        """One part for each step and climate. The finest steps come first, since they take longest."""
        return [part_name(name, *step) for step in list(pairwise(self.spacings))[::-1] for name in self.files]

    def test_period(self, part: str) -> Period:
        return self.splits[part.rpartition("_")[0]].test

    @property
    def inputs(self) -> dict[str, list[str]]:
        return {
            f"{climate} {km:g} km".strip(): patterns
            for climate, of_rungs in self.files.items()
            for km, patterns in zip(self.spacings, of_rungs, strict=True)
            if patterns
        }

    def data_settings(self) -> dict[str, Any]:
        splits = {f"split {name}".strip(): split.model_dump(mode="json") for name, split in self.splits.items()}
        target = {key: value for key, value in super().data_settings().items() if key.startswith(("task", "target"))}
        return target | splits | {"rungs": self.spacings, "climates": list(self.climates)}

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, settings: dict[str, Any]) -> dict[str, Any]:
        for table in ("predictors", "scenarios", "stations"):
            if settings.get(table):
                raise ValueError(f"the ladder takes no [{table}]; its files go into [[rungs]] or [climates.NAME]")
        climates = settings.get("climates")
        tables = climates.values() if isinstance(climates, dict) else ()
        splits = [table.get("split") for table in tables if isinstance(table, dict)]
        last = {"split": splits[-1]} if splits and all(splits) else {}
        return last | settings | {"predictors": {"files": ["rungs"], "variables": ["rain"]}}

    @model_validator(mode="after")
    def _check_rungs(self) -> Self:
        variants.check_names("climates", self.climates, ())
        if self.climates and any(rung.files for rung in self.rungs):
            raise ValueError("with [climates], each climate names its own files, and [[rungs]] only their km")
        for name, climate in self.climates.items():
            for km in (km for km in climate.files if float(km) not in self.spacings):
                raise ValueError(f"climates.{name}.files: {unknown('rung', km, map('{:g}'.format, self.spacings))}")
        given = {tuple(map(bool, of_rungs)) for of_rungs in self.files.values()}
        if len(given) > 1:
            raise ValueError("climates: all must have files for the same rungs, or their networks cannot be compared")
        has_files = given.pop()
        for (coarse, fine), is_given in zip(pairwise(self.spacings), has_files, strict=False):
            if not 1 < coarse / fine <= LARGEST_RATIO:
                raise ValueError(f"rungs: list them from coarse to fine, each at most {LARGEST_RATIO} times finer")
            if not is_given and not math.isclose(coarse / fine, round(coarse / fine)):
                raise ValueError(f"rungs: {coarse:g} km has no files, and is no whole multiple of {fine:g} km")
        if not has_files[-1]:
            raise ValueError(f"rungs: the finest, {self.spacings[-1]:g} km, needs files")
        return self

    def _check_date(self) -> None:
        """The report takes the nearest test sample."""

    def _with_paths(self, anchor: Callable[[list[str]], list[str]]) -> Self:
        rungs = [rung.model_copy(update={"files": rung.files and anchor(rung.files)}) for rung in self.rungs]
        climates = {
            name: climate.model_copy(update={"files": {km: anchor(files) for km, files in climate.files.items()}})
            for name, climate in self.climates.items()
        }
        return self.model_copy(update={"rungs": rungs, "climates": climates})
