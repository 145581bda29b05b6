"""Reading, overriding and writing an experiment file."""

import copy
import glob
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar, Self

import tomli_w
from pydantic import PrivateAttr, SerializeAsAny, ValidationError, ValidationInfo, field_validator, model_validator

from hpcml.errors import InputError, naming, unknown
from hpcml.experiment import defaults, own_code, periods, variants
from hpcml.experiment.sections import (
    STATEMENTS,
    ModelTable,
    Predictors,
    Reading,
    Report,
    Scenario,
    Section,
    Split,
    Stations,
    Train,
    Tuning,
    as_list,
)
from hpcml.experiment.targets import TARGETS, Target
from hpcml.models.table import MODELS, OWN_ROWS, SOURCE_GRID

_SECTIONS_WITH_DEFAULTS = ("predictors", "target", "train")


class Experiment(Section):
    """Everything that a run does, checked. Make one with `load` or `from_dict`."""

    task: str
    predictors: Predictors
    target: SerializeAsAny[Target]
    split: Split
    train: Train
    models: dict[str, ModelTable] = {}
    stations: Stations | None = None
    scenarios: dict[str, Scenario] = {}
    report: Report = Report()

    only_task: ClassVar[str | None] = None  # the task that a subclass is for, if that task's files have other tables
    derived: ClassVar[tuple[str, ...]] = ()  # tables that are computed from others, and not written to the file

    _name: str = PrivateAttr("experiment")
    _file: Path | None = PrivateAttr(None)
    _named_code: frozenset[str] = PrivateAttr(frozenset())
    _kept: Mapping[str, defaults.KeptDefaults] = PrivateAttr({})

    @classmethod
    def load(cls, path: str | Path, overrides: Mapping[str, Any] | None = None) -> "Experiment":
        """Read a TOML file. `overrides` maps dotted keys to values, as in `{"train.members": 5}`."""
        path = Path(path).expanduser()
        settings = read_toml(path)
        with naming(path):
            for key, value in (overrides or {}).items():
                _override(settings, key, value)
            experiment = cls.from_dict(settings, folder=path.parent, name=path.stem)
        experiment._file = path.resolve()
        return experiment

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any], folder: str | Path = ".", name: str = "experiment") -> "Experiment":
        """Make an experiment from the tables of its file, with paths relative to `folder`."""
        task = check_task(settings.get("task", "events"))  # errors about keys would hide a wrong task
        settings = _with_own_code(settings, Path(folder).resolve())
        escaped = Path(glob.escape(str(Path(folder).resolve())))
        kind = next((kind for kind in Experiment.__subclasses__() if kind.only_task == task), Experiment)
        try:
            experiment = kind.model_validate(settings)
        except ValidationError as error:
            raise InputError(explain(error)) from None
        # With absolute paths, it means the same from any working directory.
        experiment = experiment._with_paths(lambda patterns: [str(escaped / expanduser(path)) for path in patterns])
        if catalogue := experiment.target.catalogue:
            path = {"catalogue": str(Path(folder).resolve() / expanduser(catalogue))}
            experiment = experiment.model_copy(update={"target": experiment.target.model_copy(update=path)})
        experiment._name = name
        return experiment

    @property
    def name(self) -> str:
        """The name of the default run folder."""
        return self._name

    @property
    def file(self) -> Path | None:
        """The file that it was read from."""
        return self._file

    @property
    def trained_models(self) -> list[variants.Model]:
        bases = (str(table.base) for table in self.models.values() if own_code.is_reference(table.base))
        rows = self.target.adapt(MODELS[self.task] | dict.fromkeys(bases, OWN_ROWS[self.task]))
        return variants.resolve(rows, self.train, self.models, self.predictors.channels, self._kept)

    @property
    def resolutions(self) -> list[str]:
        """The resolutions at which the models need shards, the source grid first."""
        sizes = {model.row.resolution for model in self.trained_models} - {SOURCE_GRID}
        return [SOURCE_GRID, *sorted(sizes, key=int)]

    @property
    def parts(self) -> list[str]:
        """The parts of a member that are trained separately. Most tasks have one part, without a name."""
        return [""]

    def test_period(self, part: str) -> periods.Period:
        return self.split.test

    @property
    def inputs(self) -> dict[str, list[str]]:
        """The patterns of the files that make the shards."""
        target = [glob.escape(self.target.catalogue)] if self.target.catalogue else self.target.files or []
        return {"predictor": self.predictors.files, "target": target}

    @property
    def code_sources(self) -> list[str]:
        """The user's files and modules that the models need."""
        references = (reference for model in self.trained_models for reference in model.own_code.values())
        return list(dict.fromkeys(map(own_code.source_of, references)))

    @property
    def unnamed_code(self) -> list[str]:
        """The `code_sources` that have not been given to `with_code`."""
        return [source for source in self.code_sources if source not in self._named_code]

    def with_code(self, sources: Iterable[str | Path]) -> Self:
        """Return a copy that loads the user's functions from these files or modules, matched by their names."""
        named = [own_code.absolute(str(source)) for source in sources]

        def moved(table: Any) -> Any:
            references = {key: getattr(table, key, "") for key in own_code.KEYS}
            update = {key: own_code.among(ref, named) for key, ref in references.items() if own_code.is_reference(ref)}
            return table.model_copy(update=update)

        tables = {name: moved(table) for name, table in self.models.items()}
        experiment = self.model_copy(update={"train": moved(self.train), "models": tables})
        experiment._named_code = self._named_code | set(named)
        return experiment

    def section_defaults(self) -> dict[str, Any]:
        """Return the defaults of the settings outside the models, by dotted keys."""
        kinds = {name: type(getattr(self, name)) for name in _SECTIONS_WITH_DEFAULTS} | {"scenarios": Scenario}
        return {key: value for name, kind in kinds.items() for key, value in defaults.defaults_of(name, kind).items()}

    def keeping(self, of_sections: Mapping[str, Any], of_models: Mapping[str, defaults.KeptDefaults]) -> Self:
        """Return a copy with the defaults that a run began with."""
        try:
            update: dict[str, Any] = {
                name: defaults.with_defaults(name, getattr(self, name), of_sections) for name in _SECTIONS_WITH_DEFAULTS
            }
            update["scenarios"] = {
                name: defaults.with_defaults("scenarios", section, of_sections)
                for name, section in self.scenarios.items()
            }
            experiment = self.model_copy(update=update)
            experiment._kept = of_models
            experiment.to_toml()
        except ValidationError as error:
            raise InputError(f"the run has stored a default that is not valid: {explain(error)}") from None
        return experiment

    def data_settings(self) -> dict[str, Any]:
        """Return the shards' settings. Unset keys are left out, so that adding one to hpcml makes no run stale."""
        settings: dict[str, Any] = {"task": self.task}
        for section in ("predictors", "target", "split"):
            values = getattr(self, section).model_dump(mode="json", exclude={"files", "catalogue"})
            settings |= {f"{section}.{key}": value for key, value in values.items() if value not in (None, {})}
        return settings

    def to_toml(self) -> str:
        """Write out every setting as resolved. Loading this text gives the same work."""
        settings = self.model_dump(exclude_none=True, exclude={"train": set(Tuning.model_fields)})
        settings = {key: table for key, table in settings.items() if key not in self.derived}
        models = self.trained_models
        settings["train"]["models"] = [model.name for model in models]
        settings["models"] = {m.name: {"base": m.base, "variables": m.variables, **m.written} for m in models}
        return tomli_w.dumps(settings)

    @field_validator("task")
    @classmethod
    def _check_task(cls, task: str) -> str:
        return check_task(task)

    @field_validator("target", mode="before")
    @classmethod
    def _target_of_task(cls, table: Any, info: ValidationInfo) -> Any:
        return TARGETS[info.data.get("task", "events")].model_validate(table)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.target.check_predictors(self.predictors)
        for model in self.trained_models:
            for candidate in model.candidates:
                self.target.check_model(model.name, model.settings | candidate)
        variants.check_names("scenarios", self.scenarios, ("validation", "test"))
        for name, scenario in self.scenarios.items():
            try:
                known = [*self.predictors.variables, *self.target.names_in_files]
                scenario.check_names(known, "variables", *STATEMENTS)
            except ValueError as error:
                raise ValueError(f"scenarios.{name}.{error}") from None
        variants.check_names("group", {scenario.group for scenario in self.scenarios.values() if scenario.group}, ())
        if self.report.rank_by:
            self.target.check_ranking(self.report.rank_by)
        self._check_date()
        if not set(self.report.months or ()) <= set(self.predictors.months):
            raise ValueError("report.months must be among predictors.months")
        if self.stations:
            if not (variables := getattr(self.target, "variables", None)):
                raise ValueError(f"the {self.task} task has no use for [stations]")
            self.stations.check_names(variables, "variables")
        return self

    def _check_date(self) -> None:
        if (date := self.report.date) and not periods.overlap([(date, date)], self.split.test):
            raise ValueError(f"report.date, {date}, is not in the test period")

    def _with_paths(self, anchor: Callable[[list[str]], list[str]]) -> Self:
        def moved(section: Any) -> Any:
            return section.model_copy(update={"files": anchor(section.files)}) if section and section.files else section

        sections = {name: moved(getattr(self, name)) for name in ("predictors", "target", "stations")}
        sections["scenarios"] = {name: moved(scenario) for name, scenario in self.scenarios.items()}
        return self.model_copy(update=sections)


def read_toml(path: Path, advice_if_absent: str = "") -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {advice_if_absent}".strip()) from None
    except ValueError as error:
        raise InputError(
            f"{path} is not valid TOML in UTF-8: {error}. "
            "Look for curly quotes, no-break spaces, or a backslash in a path (write /)."
        ) from None


def check_task(task: Any) -> str:
    if not isinstance(task, str) or task not in MODELS:
        raise InputError(unknown("task", str(task), MODELS))
    return task


def parse_reading(tables: Mapping[str, Any]) -> Reading:
    try:
        return Reading.model_validate({key: table for key, table in tables.items() if table})
    except ValidationError as error:
        raise InputError(explain(error)) from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse `key=value` texts into overrides. A value is read as TOML, or as text if the shell removed its quotes."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write key=value, as in train.members=5.")
        try:
            overrides[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            if text.lstrip().startswith(("[", "{")):
                raise InputError(
                    f"--set {assignment}: the value is not TOML. Protect its quotes from the shell, "
                    """as in --set 'train.models=["tree", "lenet"]'."""
                ) from None
            overrides[key.strip()] = text
    return overrides


def _with_own_code(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Copy the settings, with absolute paths of starts and the user's functions, and each of those a variant."""
    result = copy.deepcopy(dict(settings))
    train, tables = result.get("train"), result.setdefault("models", {})
    if not isinstance(train, dict) or not isinstance(tables, dict):
        return result
    for reference in filter(own_code.is_reference, names := as_list(train.get("models"))):
        table = tables.setdefault(name := reference.rpartition(":")[2], {})
        if isinstance(table, dict) and table.setdefault("base", reference) != reference:
            raise InputError(f"train.models: two models are named '{name}'. Give one a [models.NAME] with a 'base'.")
        train["models"] = names = [name if listed == reference else listed for listed in names]
    for table in (table for table in [train, *tables.values()] if isinstance(table, dict)):
        table |= {
            key: own_code.anchored(table[key], folder) for key in own_code.KEYS if own_code.is_reference(table.get(key))
        }
        if isinstance(start := table.get("start"), str) and start:
            table["start"] = os.path.normpath(folder / expanduser(start))
    return result


def _override(settings: dict[str, Any], dotted_key: str, value: Any) -> None:
    *tables, key = [part.strip("\"'") for part in dotted_key.split(".")]
    for table in tables:
        settings = settings.setdefault(table, {})
        if not isinstance(settings, dict):
            raise InputError(f"cannot set {dotted_key}, since '{table}' is not a table.")
    settings[key] = value


def explain(error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        # Pydantic also names the branch of a union that it tried, as in "list[str]".
        place = ".".join(part for part in problem["loc"] if isinstance(part, str) and "[" not in part)
        if problem["type"] == "value_error":
            cause = str(problem["ctx"]["error"])
        elif problem["type"] == "missing":
            cause = "is required"
        else:
            cause = f"{problem['msg'].replace('Input ', '')}, not {problem['input']!r}"
        lines.append(f"{place}: {cause}" if place else cause)
    return "\n".join(dict.fromkeys(lines))
