"""The defaults that a run began with, which it keeps when a later version of hpcml changes them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from hpcml.experiment.sections import Section, Tuning
from hpcml.models.table import Row

S = TypeVar("S", bound=Section)


class KeptDefaults(NamedTuple):
    """The stored settings of one model that the user had left at their defaults."""

    base: str
    values: Mapping[str, Any]

    def is_for(self, base: str) -> bool:
        """Tell whether they are for this base model. A user's function is matched by its name, wherever its file is."""
        return self.base.rpartition(":")[2] == base.rpartition(":")[2]

    def applied_to(self, row: Row) -> Row:
        # The default head follows from the target, and not from the version.
        changed = {
            key: value
            for key, value in self.values.items()
            if key in row.defaults and key != "head" and not is_same(value, row.defaults[key])
        }
        return replace(row, defaults={**row.defaults, **Tuning.model_validate(changed).given()}) if changed else row


def is_same(one: Any, other: Any) -> bool:
    """Compare two settings, taking a tuple to equal a list, since JSON stores it as one."""
    return (list(one) if isinstance(one, tuple) else one) == (list(other) if isinstance(other, tuple) else other)


def defaults_of(name: str, kind: type[Section]) -> dict[str, Any]:
    """Return a section's defaults by dotted keys, such as `train.members`."""
    fields = kind.model_fields.items()
    return {
        f"{name}.{key}": field.default for key, field in fields if isinstance(field.default, str | int | float | list)
    }


def with_defaults(name: str, section: S, kept: Mapping[str, Any]) -> S:
    """Return the section with the `kept` value of each key that the user has not set."""
    changed = {
        key: kept[f"{name}.{key}"]
        for key in set(type(section).model_fields) - section.model_fields_set
        if not is_same(kept.get(f"{name}.{key}", getattr(section, key)), getattr(section, key))
    }
    return section.model_validate(section.model_dump(exclude_unset=True) | changed) if changed else section
