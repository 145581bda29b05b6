"""What a member is made from, and how that differs from what the work in its folder was made from."""

from collections.abc import Mapping
from typing import Any

from hpcml.experiment import Experiment, own_code
from hpcml.experiment.defaults import KeptDefaults, is_same
from hpcml.experiment.variants import Model
from hpcml.models.table import Row, row_of
from hpcml.store.fingerprints import Recipe, as_stored, changes
from hpcml.store.folder import RunFolder

_NO_SETTINGS = ("format", "data", "training", "chosen", "found")
UNSTATED = {"optimiser": "adam"}  # what a stored recipe without these keys was trained with


def settings_of(experiment: Experiment, model: Model, number: int) -> Recipe:
    train = experiment.train
    precision = {"precision": train.precision} if model.row.is_network else {}
    common = {"base": model.base, "variables": model.variables, "seed": train.seed, "member": number}
    start = {"start": True} if "start" in model.settings else {}  # its path may change
    return as_stored(common | {"validation": train.validation} | precision | model.written | start)


def chosen_among(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """List the keys of a model's settings that differ from their defaults."""
    keys = (key for key in [*defaults, "loss", "start", "trials"] if key in settings)
    return sorted({key for key in keys if not is_same(settings[key], defaults.get(key))})


def setting_changes(stored: Recipe, settings: Recipe, model: Model) -> list[str]:
    """List the changed settings. One that only one side has counts if the user chose it, not if hpcml added it."""
    chosen = {*chosen_among(settings, model.row.defaults), *_chosen_in(stored, model.row)}
    keys = (stored.keys() & settings.keys() | chosen) - set(_NO_SETTINGS)
    keys -= set() if model.row.samples else {"draws"}  # which the evaluation then makes from the mean
    return changes(*({key: _meaning(recipe.get(key)) for key in keys} for recipe in (stored, settings)))


def with_kept_defaults(experiment: Experiment, folder: RunFolder) -> Experiment:
    """A run keeps the defaults that it began with, whatever a later version of hpcml makes of them."""
    kept = {}
    for model in experiment.trained_models:
        if stored := next((member.read_recipe() for member in folder.stored_members(model.name)), None):
            chosen = _chosen_in(stored, row_of(experiment.task, model.base))
            values = {key: value for key, value in (UNSTATED | stored).items() if key not in chosen}
            kept[model.name] = KeptDefaults(stored.get("base", ""), values)
        elif folder.member(model.name, 0, experiment.parts[0]).read_provenance():  # of format 1, without its recipe
            kept[model.name] = KeptDefaults(model.base, UNSTATED)
    return experiment.keeping(folder.defaults(), kept)


def _chosen_in(stored: Recipe, row: Row) -> list[str]:
    return stored["chosen"] if "chosen" in stored else chosen_among(stored, {**row.defaults, **row.adam})


def _meaning(value: Any) -> Any:
    """Drop the file's name from a reference to a user's function, since the file is compared by its digest."""
    return value.rpartition(":")[2] if own_code.is_reference(value) else value
