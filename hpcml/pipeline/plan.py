"""A plan: one command's snapshot of the settings and of what its input files contain."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from hpcml.data.shards.blocks import FOLDS
from hpcml.data.shards.files import ShardFiles
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.errors import InputError
from hpcml.experiment import Experiment
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID
from hpcml.store.fingerprints import Recipe, fingerprint
from hpcml.store.folder import RunFolder
from hpcml.store.inputs import InputFiles
from hpcml.tasks import TASKS, Task
from hpcml.tasks.common.members import members_to_start_from
from hpcml.tasks.common.results import StoredRun, read_results
from hpcml.tasks.common.sources import Extent


@dataclass(frozen=True)
class Queued:
    """The state of the run when a job was submitted. --force applies only to work that was stale at that time."""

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
    inputs: dict[str, InputFiles] = field(default_factory=dict)  # empty if only the stored shards are used
    scenario_inputs: dict[str, tuple[InputFiles, int]] = field(default_factory=dict)  # each with its number of pieces
    stations: InputFiles | None = None
    code: dict[str, str] = field(default_factory=dict)  # the digest of each of the user's files and modules
    extent: Extent = field(default_factory=Extent)  # only in a preview

    @property
    def task(self) -> Task:
        return TASKS[self.experiment.task]

    @property
    def paths(self) -> dict[str, list[Path]]:
        return {name: list(files.paths) for name, files in self.inputs.items()}

    @cached_property
    def data_fingerprint(self) -> str:
        return fingerprint(self.data_recipe)

    @cached_property
    def models(self) -> dict[str, Model]:
        return {model.name: _with_start(model.with_code(self.code)) for model in self.experiment.trained_models}

    @property
    def manifest(self) -> Manifest:
        """The manifest of this plan's shards, or the results' copy if they were deleted. Empty until they are made."""
        manifest = stored_manifest(self.folder)
        return manifest if self.data_fingerprint in manifest.fingerprints else Manifest()

    @property
    def expected_samples(self) -> float:
        """In a preview, about how many samples a member will train on."""
        return self.extent.training_samples * (1 - (self.experiment.train.validation == "folds") / FOLDS)

    def stored_run(self) -> StoredRun:
        return StoredRun(self.folder, self.code)

    def may_replace(self, name: str, for_its_data: bool) -> bool:
        """Whether the user has agreed to lose this stale work."""
        queued = self.queued
        return self.force and (
            not queued or name in queued.stale or (for_its_data and queued.data == self.data_fingerprint)
        )

    def shards(self, resolution: str) -> Shards:
        files = ShardFiles(self.folder, resolution)
        if self.data_fingerprint not in files.manifest.fingerprints:
            raise InputError(f"another submission has replaced the shards in {self.folder.path}.")
        return Shards(files.folder)


def _with_start(model: Model) -> Model:
    """Identify a start by the weights of its first member. One that is gone makes no member stale."""
    if "start" not in model.settings or not (members := members_to_start_from(model)):
        return model
    return replace(model, settings=model.settings | {"start contents": members[0].checksum(members[0].weights)})


def stored_manifest(folder: RunFolder) -> Manifest:
    return ShardFiles(folder, SOURCE_GRID).manifest or read_results(folder).data
