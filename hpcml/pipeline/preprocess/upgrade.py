"""Adding checksums and digests to shards and members that were stored without them. No value changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data.grids import latlon
from hpcml.data.shards import digests
from hpcml.data.shards.files import ShardFiles, write_manifest
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.members.member import Member, members_of
from hpcml.pipeline.members.member_recipes import setting_changes
from hpcml.pipeline.plan import Plan
from hpcml.store.arrays import read_arrays
from hpcml.store.fingerprints import fingerprint
from hpcml.tasks.common.ensembles import member_seed
from hpcml.tasks.common.results import read_results
from hpcml.tasks.common.task import MemberOutput
from hpcml.tasks.common.trained import predictor

_DAYS_COMPARED = 16
_MOST_DIFFERENCE = 0.02  # of the predictions' range, which is far more than another processor's rounding


def add_digests(plan: Plan) -> None:
    """Add the missing digests. They are computed from the stored shards, so call this before replacing any."""
    source = ShardFiles(plan.folder, SOURCE_GRID)
    if not (manifest := source.manifest) or source.damaged():
        return
    if is_lacking := not manifest.digests:
        manifest = source.describe(manifest, source.folder)
    for member in members_of(plan):
        _check_weights(member, manifest)
    _vouch_for_members(plan, manifest.fingerprint, manifest)
    for files in ShardFiles.all_of(plan.folder) if is_lacking else ():
        is_resized = files.resolution != SOURCE_GRID and files.manifest.fingerprint == manifest.fingerprint
        if is_resized and not files.damaged():
            pairs = zip(files.manifest.parts, manifest.parts, strict=True)
            parts = [part.changed(source=origin.crc32) for part, origin in pairs]
            resized = files.manifest.changed(parts=parts, digests=manifest.digests)
            write_manifest(files.folder, files.describe(resized, files.folder))
    if is_lacking:
        write_manifest(source.folder, manifest)


def add_digests_of_remade(plan: Plan, manifest: Manifest) -> None:
    """Give digests to members whose shards were deleted, if the files, settings and statistics are unchanged."""
    first_fingerprint = fingerprint({key: value for key, value in plan.data_recipe.items() if key != "reader"})
    earlier = read_results(plan.folder).data
    if earlier.fingerprint != first_fingerprint or _target_of(earlier) == _target_of(manifest):
        _vouch_for_members(plan, first_fingerprint, manifest)


def _check_weights(member: Member, manifest: Manifest) -> None:
    """Refuse weights without a checksum that no longer give the predictions stored with them."""
    files, model, plan, recipe = member.files, member.model, member.plan, member.stored_recipe()
    is_unchecked = "training" not in recipe and recipe.get("data") == manifest.fingerprint and plan.task.members_predict
    if not is_unchecked or setting_changes(recipe, member.settings, model):
        return
    if not (files.read_provenance() and files.is_whole(files.weights) and files.is_whole(files.predictions)):
        return
    shards, size = Shards(plan.folder.shards(SOURCE_GRID)), model.row.resolution
    rows, seed = shards.rows("test")[:_DAYS_COMPARED], member_seed(recipe["seed"], member.number)
    x = shards.samples(rows) if size == SOURCE_GRID else latlon.resize(shards.samples(rows), int(size))
    stored = MemberOutput(files.predictions).part("test", slice(len(rows)))
    try:
        predict = predictor(plan.task, model, shards, seed, read_arrays(files.weights))
        found = predict(shards.standardise(x, model.variables), shards.days[rows])["mean"]
    except Exception:  # damaged arrays can fail in any way
        found = np.full(stored.shape, np.inf)
    if not np.allclose(found, stored, 1e-3, _MOST_DIFFERENCE * (np.nanmax(stored) - np.nanmin(stored)), equal_nan=True):
        raise InputError(
            f"{member.name} no longer gives the predictions that were stored with it, so one of its files is damaged. "
            f"Restore it, or delete {files.weights} to train it again."
        )


def _target_of(manifest: Manifest) -> list[Any]:
    kinds = [(variable.units, variable.is_rain) for variable in manifest.variables]
    return [kinds, *((split.samples, split.target, f"{split.mean:.4g}") for split in manifest.training_summaries)]


def _vouch_for_members(plan: Plan, data: str, manifest: Manifest) -> None:
    """Give the `manifest`'s digests to the members that were trained on the shards with the fingerprint `data`."""
    folders = {files.path: (files, files.read_recipe()) for files in plan.folder.stored_members()}
    folders |= {member.files.path: (member.files, member.stored_recipe()) for member in members_of(plan)}
    for files, recipe in folders.values():
        provenance = files.read_provenance()
        if "training" in recipe or recipe.get("data") != data or not _has_scaling(provenance, recipe, manifest):
            continue
        recipe |= {"training": digests.of_split(manifest, "train", recipe["variables"])}
        if provenance:
            files.finish(
                recipe, provenance, {"data": data, "samples": digests.of_predicted(manifest, recipe["variables"])}
            )
        else:
            files.begin(recipe)


def _has_scaling(provenance: Mapping[str, Any], recipe: Mapping[str, Any], manifest: Manifest) -> bool:
    if not manifest.channels or "scaling" not in provenance:
        return True
    mean, std = Schema(manifest, Path()).scaling(recipe["variables"])
    stored = provenance["scaling"]
    return bool(np.allclose([stored["mean"], stored["std"]], [mean, std], rtol=1e-5, atol=1e-5 * std))
