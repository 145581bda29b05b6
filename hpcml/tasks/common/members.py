"""Loading a stored member, for every task."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from hpcml.data.shards import digests
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.experiment.variants import Model
from hpcml.store.arrays import read_arrays
from hpcml.store.checksums import damage_of
from hpcml.store.folder import RunFolder
from hpcml.store.members import MemberFolder
from hpcml.training import cards

if TYPE_CHECKING:
    from hpcml.training.objective import Objective


def load_weights(files: MemberFolder, manifest: Manifest) -> dict[str, np.ndarray]:
    check_weights(files, manifest)
    return read_arrays(files.weights)


def check_weights(files: MemberFolder, manifest: Manifest) -> None:
    """Refuse weights that are damaged, or that were trained on other values than the manifest describes."""
    recipe = files.read_recipe()
    if not recipe or not files.is_whole(files.weights):
        raise damage_of(files.weights if recipe else files.recipe)
    has_values = manifest.digests and recipe.get("training") == digests.of_split(manifest, "train", recipe["variables"])
    if not has_values and recipe.get("data") not in manifest.fingerprints:
        raise InputError(f"{files.path} was trained on other data than the run's scores. Finish it with 'hpcml run'.")


def members_to_start_from(model: Model) -> list[MemberFolder]:
    """The finished members in the run that `start` names: of the model with this name, or else of one like it."""
    run, by_name = RunFolder.at(model.settings["start"]), defaultdict(list)
    for files in run.stored_members():
        is_alike = files.read_recipe().get("base", "").rpartition(":")[2] == model.base.rpartition(":")[2]
        if is_alike and files.read_provenance():
            by_name[files.path.relative_to(run.path / "members").parts[0]].append(files)
    return by_name.get(model.name) or next(iter(by_name.values()), [])


def load_network(model: Model, schema: Schema, seed: int, weights: dict[str, np.ndarray]) -> Objective:
    """The member's network within its objective, ready to predict on a GPU if there is one."""
    import torch

    from hpcml.training import devices
    from hpcml.training.objective import objective_for

    with devices.seeded(seed):
        objective = objective_for(model, schema, seed)
    objective.network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    device = torch.device("cuda", torch.cuda.current_device()) if cards.count_gpus() else torch.device("cpu")
    devices.prepare_to_predict(objective.network, device)
    return objective
