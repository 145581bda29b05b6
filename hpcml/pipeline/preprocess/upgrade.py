"""Adding checksums and digests to shards and members that were stored without them. No value changes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.data.shards.files import ShardFiles
from hpcml.data.shards.schema import Schema
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.members import member_recipes
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic, products
from hpcml.store.fingerprints import fingerprint


def add_digests(plan: Plan) -> None:
    """From the stored shards, so this comes before any of them is replaced."""
    source = ShardFiles(plan.folder, SOURCE_GRID)
    if not (manifest := source.manifest) or source.damaged():
        return
    if is_lacking := "digests" not in manifest:
        manifest = source.describe(manifest, source.folder)
    _vouch_for_members(plan, manifest["fingerprint"], manifest)
    for files in ShardFiles.all_of(plan.folder) if is_lacking else ():
        is_resized = files.resolution != SOURCE_GRID and files.manifest["fingerprint"] == manifest["fingerprint"]
        if is_resized and not files.damaged():
            pairs = zip(files.manifest["parts"], manifest["parts"], strict=True)
            parts = [part | {"source": origin["crc32"]} for part, origin in pairs]
            resized = files.manifest | {"parts": parts, "digests": manifest["digests"]}
            atomic.write_record(files.manifest_path, files.describe(resized, files.folder))
    if is_lacking:
        atomic.write_record(source.manifest_path, manifest)


def add_digests_of_remade(plan: Plan, manifest: Mapping[str, Any]) -> None:
    """Where the stored shards are gone, the same files and settings vouch for members whose statistics agree."""
    first_fingerprint = fingerprint({key: value for key, value in plan.data_recipe.items() if key != "reader"})
    earlier = products.results(plan.folder).read().get("data", {})
    if earlier.get("fingerprint") != first_fingerprint or _target_of(earlier) == _target_of(manifest):
        _vouch_for_members(plan, first_fingerprint, manifest)


def _target_of(manifest: Mapping[str, Any]) -> list[Any]:
    accounts = [
        about["splits"]["train"] for about in [manifest, *manifest.get("climates", {}).values()] if "splits" in about
    ]
    kinds = [(variable["units"], variable["is_rain"]) for variable in manifest.get("variables", ())]
    return [kinds, *((one["samples"], one.get("target"), f"{one.get('mean', 0):.4g}") for one in accounts)]


def _vouch_for_members(plan: Plan, data: str, manifest: Mapping[str, Any]) -> None:
    """For those that were trained on the shards of the fingerprint `data`, whose values the `manifest` describes."""
    folders = {files.path: (files, files.read_recipe()) for files in plan.folder.stored_members()}
    folders |= {member.files.path: (member.files, member.stored_recipe()) for member in members_of(plan)}
    for files, recipe in folders.values():
        provenance = files.read_provenance()
        if "training" in recipe or recipe.get("data") != data or not _has_scaling(provenance, recipe, manifest):
            continue
        recipe |= {"training": member_recipes.training_digest(manifest, recipe["variables"])}
        if provenance:
            samples = member_recipes.prediction_digest(manifest, recipe["variables"])
            files.finish(recipe, provenance, {"data": data, "samples": samples})
        else:
            files.begin(recipe)


def _has_scaling(provenance: Mapping[str, Any], recipe: Mapping[str, Any], manifest: Mapping[str, Any]) -> bool:
    if "statistics" not in manifest or "scaling" not in provenance:
        return True
    mean, std = Schema(dict(manifest), Path()).scaling(recipe["variables"])
    stored = provenance["scaling"]
    return bool(np.allclose([stored["mean"], stored["std"]], [mean, std], rtol=1e-5, atol=1e-5 * std))
