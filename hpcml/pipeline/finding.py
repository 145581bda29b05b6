"""Finding an experiment's input files, and doing without those that were purged after the run had read them."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpcml.data.files.netcdf import find_files
from hpcml.data.shards.files import ShardFiles
from hpcml.errors import InputError, naming
from hpcml.experiment import Experiment
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.apply import scenarios
from hpcml.pipeline.plan import Plan, Queued, stored_manifest
from hpcml.pipeline.preprocess import data_recipes
from hpcml.store import fresh
from hpcml.store.fingerprints import Recipe
from hpcml.store.folder import RunFolder
from hpcml.store.inputs import InputFiles
from hpcml.workers.progress import Progress


class Finder:
    """Finds input files. They count as purged only under patterns that the run has used, so that a typo is refused.

    `digests` caches the files' hashes. If it is None, no file is read.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: RunFolder,
        digests: dict[str, Any] | None,
        progress: Progress,
        queued: Queued | None,
    ) -> None:
        self.experiment, self.folder, self.digests = experiment, folder, digests
        self.progress, self.queued, self.shards = progress, queued, ShardFiles(folder, SOURCE_GRID)

    @cached_property
    def paths(self) -> dict[str, list[Path]]:
        """The files that the shards are made from."""
        try:
            if (catalogue := self.experiment.target.catalogue) and not Path(catalogue).is_file():
                raise InputError(f"target.catalogue: there is no file {catalogue}.")
            return {name: find_files(patterns) for name, patterns in self.experiment.inputs.items()}
        except InputError as refusal:
            raise InputError(f"{refusal}{self._advice()}") from None

    def data(self) -> tuple[Recipe, dict[str, InputFiles]]:
        """Return the shards' recipe and input files. There are no files if the stored shards are used as they are."""
        manifest = self.shards.manifest
        has_same_settings = manifest and not data_recipes.setting_changes(self.experiment, manifest)
        if has_same_settings and (self._were_submitted() or self._are_purged()) and not self.shards.damaged():
            if not self._were_submitted():
                unchecked = manifest.recipe.get("reader") != data_recipes.READER
                self.progress.note(
                    "input files are gone, so the shards are used as they are, whatever has changed in other files."
                    + " An earlier hpcml made them, and may have misread the files; see CHANGELOG.md." * unchecked
                    + f" To make new ones from the files that remain, delete {self.shards.folder}."
                )
            return manifest.recipe, {}
        inputs = {name: InputFiles.read(paths, self.digests) for name, paths in self.paths.items()}
        return data_recipes.recipe_of(self.experiment, inputs, stored_manifest(self.folder)), inputs

    def scenarios(self, plan: Plan) -> dict[str, tuple[InputFiles, int]]:
        """Return each scenario's files and number of chunks. A finished scenario stays valid without its files."""
        found = {}
        for name, section in self.experiment.scenarios.items():
            stored = scenarios.stored_inputs(self.experiment, self.folder, name)
            if not (self.queued or stored):
                with naming(f"scenarios.{name}"):
                    find_files(section.files)
            remaining = self._remaining(section.files)
            found[name] = remaining, scenarios.count_pieces(remaining)
            if stored and remaining.is_part_of(stored[0].digests):
                as_stored = scenarios.ScenarioWork(replace(plan, scenario_inputs={name: stored}), name)
                if not remaining.paths or as_stored.is_done():
                    self.progress.note(f"files of {as_stored.name} are gone, so it cannot be made again")
                    found[name] = stored
        return found

    def stations(self) -> InputFiles | None:
        if not (section := self.experiment.stations):
            return None
        try:
            return InputFiles.read(find_files(section.files), self.digests)
        except InputError:
            if self._adopted and self._adopted.stations and self._adopted.stations.files == section.files:
                return None
            raise

    @cached_property
    def _adopted(self) -> Experiment | None:
        """The settings that the run last worked with."""
        with suppress(InputError):
            return Experiment.load(self.folder.settings) if fresh.exists(self.folder.settings) else None
        return None

    def _were_submitted(self) -> bool:
        """Tell whether the shards belong to this plan's submission, which ignores files that have arrived since."""
        if not (queued := self.queued) or not (status := fresh.status(self.shards.manifest_path)):
            return False
        return queued.data in self.shards.manifest.fingerprints or status.st_mtime > queued.submitted

    def _are_purged(self) -> bool:
        if not self._adopted or _normal(self._adopted.inputs) != _normal(self.experiment.inputs):
            return False
        manifest, is_lacking = self.shards.manifest, False
        if not all(self._remaining([pattern]).paths for group in self.experiment.inputs.values() for pattern in group):
            return True
        for name, patterns in self.experiment.inputs.items():
            remaining = self._remaining(patterns)
            if remaining.is_part_of(manifest.files.get(name, ())):
                is_lacking = True
            elif remaining.contents != manifest.recipe.get(f"{name} files' contents"):
                return False
        return is_lacking

    def _remaining(self, patterns: list[str]) -> InputFiles:
        paths: set[Path] = set()
        for pattern in patterns:
            with suppress(InputError):
                paths.update(find_files([pattern]))
        return InputFiles.read(sorted(paths), self.digests)

    def _advice(self) -> str:
        if not self.shards.manifest:
            return ""
        if damaged := self.shards.damaged():
            return f" The files are needed, since {self.shards.folder / damaged[0]} is missing or damaged."
        if data_recipes.setting_changes(self.experiment, self.shards.manifest):
            return " The files are needed, since the shards were made with other settings."
        return f" To go on from the shards alone, run {self.folder.settings} with --out {self.folder.path}."


def _normal(inputs: dict[str, list[str]]) -> dict[str, set[str]]:
    return {name: set(map(os.path.normpath, patterns)) for name, patterns in inputs.items()}
