"""From `train.models` and the `[models.NAME]` tables to the models to train, each with all its settings."""

import math
import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpcml.errors import unknown
from hpcml.experiment import own_code, spaces
from hpcml.experiment.defaults import KeptDefaults
from hpcml.experiment.sections import ModelTable, Train
from hpcml.models.table import Row

RESERVED_NAMES = ("blend", "climatology", "climate-model", "climate-model-qdm")

_USUAL_SAMPLES = 1000
_RANGE_OF_STEPS = (0.4, 2.0)  # times the usual ones


@dataclass(frozen=True)
class Model:
    """One model of an experiment: a built-in one, or a variant of one."""

    name: str
    base: str
    row: Row
    variables: list[str]
    settings: dict[str, Any]
    code: Mapping[str, str] = field(default_factory=dict)  # the digest of each file that the user has named
    search: Mapping[str, Any] = field(default_factory=dict)  # lists and ranges; `settings` has a stand-in for each
    trials: int | None = None

    @cached_property
    def candidates(self) -> list[dict[str, Any]]:
        return spaces.candidates(self.search, self.trials)

    @property
    def written(self) -> dict[str, Any]:
        """Its settings as an experiment file gives them, with the lists and ranges of a search."""
        return self.settings | dict(self.search) | ({"trials": self.trials} if self.search and self.trials else {})

    def settled(self, values: Mapping[str, Any]) -> "Model":
        """Return a copy with these values in place of its search."""
        return replace(self, settings=self.settings | dict(values), search={})

    @property
    def own_code(self) -> dict[str, str]:
        """The user's functions that this model names, by their setting."""
        named = {key: {"base": self.base, **self.settings}.get(key) for key in own_code.KEYS}
        return {key: str(value) for key, value in named.items() if own_code.is_reference(value)}

    def steps(self, samples: float = _USUAL_SAMPLES) -> int:
        """The steps of a member with so many training samples; none for a shallow method."""
        if (steps := self.settings.get("steps", 0)) != "auto":
            return steps
        least, most = _RANGE_OF_STEPS
        usual = self.row.usual_steps or self.row.defaults["steps"]
        return round(usual * min(max((samples / _USUAL_SAMPLES) ** 0.5, least), most))

    def for_samples(self, samples: float) -> "Model":
        """Return a copy whose steps are a number."""
        return replace(self, settings=self.settings | {"steps": self.steps(samples)}) if self.row.is_network else self

    def with_code(self, code: Mapping[str, str]) -> "Model":
        """Return a copy whose settings identify the user's functions by their files' contents, not their paths."""
        known_as: dict[str, Any] = {}
        for key, reference in self.own_code.items():
            known_as |= {key: Path(reference).name, f"{key} contents": code.get(own_code.source_of(reference))}
        return replace(self, settings=self.settings | known_as, code=code)

    def own_function(self, key: str) -> Callable[..., Any] | None:
        """The user's function that the setting `base` or `loss` names, if it names one."""
        if key not in self.own_code:
            return None
        return own_code.function(self.settings[key], self.settings[f"{key} contents"], self.code)

    def builder(self) -> Any:
        """Return the function that makes its network, or the module of its shallow method."""
        return self.own_function("base") or pkgutil.resolve_name(self.row.code)


def resolve(
    rows: Mapping[str, Row],
    train: Train,
    tables: Mapping[str, ModelTable],
    variables: list[str],
    kept: Mapping[str, KeptDefaults],
) -> list[Model]:
    """List the models. Later settings win: the row, `kept` defaults, `[train]`, the base's table, the variant's."""
    lineages, groups = _define(rows, tables)
    for name, table in tables.items():
        if name not in lineages and name not in groups:
            raise ValueError(f"models: {unknown('model', name, lineages)} A new name needs a 'base'.")
        bases = [lineages[member][0] for member in groups.get(name, [name])]
        _check_table(name, table, [rows[base] for base in bases], variables)
    names: list[str] = []
    for name in train.models:
        if name not in lineages and name not in groups:
            raise ValueError(f"train.models: {unknown('model', name, [*lineages, *groups])}")
        names += groups.get(name, [name])

    models = []
    for name in dict.fromkeys(names):
        base = lineages[name][0]
        lineage = [tables[step] for step in lineages[name] if step in tables]
        given = {key: value for table in [train, *lineage] for key, value in table.given().items()}
        row = kept[name].applied_to(rows[base]) if name in kept and kept[name].is_for(base) else rows[base]
        layered = {**row.defaults, **{"adam": row.adam, "paper": row.paper}.get(given.get("solver", ""), {}), **given}
        chosen = next((table.variables for table in lineage[::-1] if table.variables), variables)
        settings = {key: layered[key] for key in row.defaults}
        if _takes_own_loss(row) and own_code.is_reference(given.get("loss")):
            settings["loss"] = given["loss"]
        if row.is_network and "start" in given:
            settings["start"] = given["start"]
        models.append(_with_search(Model(name, base, row, chosen, settings, trials=given.get("trials"))))
        for candidate in models[-1].candidates:
            _check_eof_counts(models[-1].settled(candidate), variables)
    return models


def _with_search(model: Model) -> Model:
    """Move lists and ranges into its search. The candidate that needs most memory stands in for them."""
    model = replace(model, search={key: value for key, value in model.settings.items() if spaces.is_space(key, value)})
    if any(map(own_code.is_reference, model.search.get("loss", ()))):
        raise ValueError(f"{model.name}: a loss of your own cannot be searched. Make a variant that has it")
    try:
        largest = max(model.candidates, key=lambda c: math.prod(c.get(key, 1) for key in ("batch", "width", "blocks")))
    except ValueError as error:
        raise ValueError(f"{model.name}: {error}") from None
    return replace(model, settings=model.settings | largest)


def check_names(table: str, names: Iterable[str], taken: Iterable[str]) -> None:
    """Refuse names that cannot name files, or that differ only in letter case, which some file systems ignore."""
    used = {name.lower() for name in taken}
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,79}", name):
            raise ValueError(f"{table}: '{name}' names files, so use up to 80 letters, digits and _ . + -")
        if name.lower() in used:
            raise ValueError(f"{table}: the name '{name}' is taken; choose another")
        used.add(name.lower())


def _define(
    rows: Mapping[str, Row], tables: Mapping[str, ModelTable]
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the tables that shape each model, base first, and the models that each list of bases expands to."""
    lineages = {name: [name] for name in rows}
    groups = {}
    for name, table in tables.items():
        if table.base is None or (table.base == name and name in rows):
            continue
        if isinstance(table.base, str):
            made = {name: [table.base, name]}
        else:
            made = {f"{base}-{name}": [base, name, f"{base}-{name}"] for base in table.base}
            groups[name] = list(made)
        check_names("models", dict.fromkeys([name, *made]), [*lineages, *RESERVED_NAMES])
        for base, *_ in made.values():
            if base not in rows:
                raise ValueError(f"models.{name}.base: {unknown('model', base, rows)}")
        lineages |= made
    return lineages, groups


def _takes_own_loss(row: Row) -> bool:
    return row.is_network and not row.samples


def _check_table(name: str, table: ModelTable, rows: list[Row], variables: list[str]) -> None:
    available = dict.fromkeys(key for row in rows for key in row.defaults)
    if own_code.is_reference(table.loss) and any(map(_takes_own_loss, rows)):
        available["loss"] = None
    if any(row.is_network for row in rows):
        available["start"] = None
    for key in table.given():
        if key not in ("solver", "trials") and key not in available:
            raise ValueError(f"models.{name}: this model has no '{key}'. It has: {', '.join(available)}.")
    for variable in table.variables or ():
        if variable not in variables:
            raise ValueError(f"models.{name}.variables: {unknown('variable', variable, variables)}")


def _check_eof_counts(model: Model, variables: list[str]) -> None:
    counts = model.settings.get("eofs")
    if isinstance(counts, dict):
        for variable in counts:
            if variable not in variables:
                raise ValueError(f"eofs of {model.name}: {unknown('variable', variable, variables)}")
        for variable in model.variables:
            if variable not in counts:
                raise ValueError(f"eofs of {model.name}: no count is given for '{variable}'")
