"""A job: one command's snapshot of the settings and of what its input files contain."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpcml.data.shards.files import ShardFiles, fingerprints_of
from hpcml.data.shards.reader import Shards
from hpcml.errors import InputError
from hpcml.experiment import Experiment, own_code
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID
from hpcml.store import products
from hpcml.store.fingerprints import Recipe, fingerprint
from hpcml.store.folder import RunFolder
from hpcml.store.inputs import InputFiles
from hpcml.tasks import TASKS, Task


@dataclass(frozen=True)
class Queued:
    """What was found when a job was submitted. Its --force covers that, and nothing that happened while it waited."""

    submitted: float
    data: str | None = None  # the fingerprint of the settings and files that make the shards
    stale: Collection[str] = ()  # the names of members, and "preprocess" for the shards


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    folder: RunFolder
    data_recipe: Recipe
    force: bool = False
    queued: Queued | None = None
    inputs: dict[str, InputFiles] = field(default_factory=dict)  # none where it rests on the shards alone
    scenario_inputs: dict[str, tuple[InputFiles, int]] = field(default_factory=dict)  # each with its number of pieces
    stations: InputFiles | None = None
    code: dict[str, str] = field(default_factory=dict)  # the digest of each of the user's files and modules

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Workers and ranks get the job from the process in which the user named its code."""
        vars(self).update(state)
        for source in self.code:
            with suppress(InputError):  # only those who need it are to fail
                own_code.allow(source)

    @property
    def task(self) -> Task:
        return TASKS[self.experiment.task]

    @property
    def paths(self) -> dict[str, list[Path]]:
        return {name: list(files.paths) for name, files in self.inputs.items()}

    @cached_property
    def data_fingerprint(self) -> str:
        return fingerprint(self.data_recipe)

    @property
    def manifest(self) -> dict[str, Any]:
        """That of this job's shards, or the results' copy if they were deleted. Empty until they have been made."""
        manifest = stored_manifest(self.folder)
        return manifest if self.data_fingerprint in fingerprints_of(manifest) else {}

    def may_replace(self, name: str, for_its_data: bool) -> bool:
        """Whether the user has agreed to lose this stale work."""
        queued = self.queued
        return self.force and (
            not queued or name in queued.stale or (for_its_data and queued.data == self.data_fingerprint)
        )

    def with_digests(self, model: Model) -> Model:
        """Its settings know the user's functions by the contents of their files, and not by their paths."""
        for key, reference in model.own_code.items():
            known_as = {key: Path(reference).name, f"{key} contents": self.code.get(own_code.source_of(reference))}
            model = replace(model, settings=model.settings | known_as)
        return model

    def shards(self, resolution: str) -> Shards:
        files = ShardFiles(self.folder, resolution)
        if self.data_fingerprint not in fingerprints_of(files.manifest):
            raise InputError(f"another submission has replaced the shards in {self.folder.path}.")
        return Shards(files.folder)


def stored_manifest(folder: RunFolder) -> dict[str, Any]:
    return ShardFiles(folder, SOURCE_GRID).manifest or products.results(folder).read().get("data", {})
