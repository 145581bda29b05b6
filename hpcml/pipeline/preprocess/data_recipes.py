"""What the shards are made from, and whether the stored ones still are."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

from hpcml.data import days
from hpcml.data.shards.manifest import Manifest
from hpcml.experiment import Experiment, periods
from hpcml.experiment.conditions import Condition
from hpcml.store.fingerprints import Recipe, as_stored, changes
from hpcml.store.inputs import InputFiles
from hpcml.store.versions import FORMAT_VERSION

READER = 3  # raise it when files are read differently, so that stored shards are checked against them again


def recipe_of(experiment: Experiment, inputs: Mapping[str, InputFiles], manifest: Manifest) -> Recipe:
    """Return the shards' recipe. Settings equivalent to the stored ones keep their spelling, and so the fingerprint."""
    contents = {f"{name} files' contents": files.contents for name, files in inputs.items()}
    return settings_of(experiment, manifest) | contents | {"format": FORMAT_VERSION, "reader": READER}


def settings_of(experiment: Experiment, manifest: Manifest) -> Recipe:
    if manifest and not setting_changes(experiment, manifest):
        return _settings_in(manifest.recipe)
    return as_stored(experiment.data_settings())


def setting_changes(experiment: Experiment, manifest: Manifest, only_training: bool = False) -> list[str]:
    """List the settings that differ in meaning from the stored shards'. A new setting at its default does not count."""
    old, new = _by_split(_settings_in(manifest.recipe)), _by_split(as_stored(experiment.data_settings()))
    defaults = experiment.section_defaults()
    # With a lead time, a day outside the season can still give the predictors.
    calendars, months = manifest.calendars, list(range(1, 13)) if manifest.lead else experiment.predictors.months
    differing = [
        key
        for key in old | new
        if not (only_training and key.startswith("split") and key.endswith(".test"))
        and _meaning(key, old.get(key, defaults.get(key)), calendars, months)
        != _meaning(key, new.get(key), calendars, months)
    ]
    return changes({key: old.get(key) for key in differing}, {key: new.get(key) for key in differing})


def file_changes(old: Recipe, new: Recipe) -> list[str]:
    """Say why the same settings may now give other values."""
    contents = [{key: value for key, value in recipe.items() if key.endswith("contents")} for recipe in (old, new)]
    return changes(*contents) or ["this version of hpcml reads the files otherwise than the one that made the shards"]


def _settings_in(recipe: Recipe) -> Recipe:
    return {key: value for key, value in recipe.items() if key not in ("format", "reader") and "contents" not in key}


def _by_split(settings: Recipe) -> Recipe:
    """Give each period a key of its own. A ladder stores both periods of a climate under one key."""
    splits = {key: value for key, value in settings.items() if key.startswith("split") and isinstance(value, dict)}
    others = {key: value for key, value in settings.items() if key not in splits}
    return others | {f"{key}.{name}": period for key, split in splits.items() for name, period in split.items()}


def _meaning(key: str, value: Any, calendars: list[str], months: list[int]) -> Any:
    if value and (key.startswith("split") or key == "target.coverage"):
        return [days.in_months(days.within(periods.parse(value), c), months, c).tolist() for c in calendars]
    if value and key == "target.where":
        parsed = (astuple(Condition.parse(text)) for text in value)
        return {(name, symbol, against, " ".join((items or "").split())) for name, symbol, against, items in parsed}
    return sorted(value) if value and key == "target.holdout" else value
