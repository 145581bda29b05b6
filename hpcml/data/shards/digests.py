"""Digests of the values in the shards, by which a member knows whether it was trained on them.

A digest is a sum over samples, so it does not depend on the files that they came from or on how parts are cut.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import deflate
import numpy as np

from hpcml.data.shards.manifest import Digests, Manifest, SplitDigests
from hpcml.store.fingerprints import fingerprint

PartDigests = dict[str, list[int]]  # for each dataset; that of the predictors has one for each variable

_DATING = ("second", "twin")  # with the day, they tell the samples of a ladder apart
_RENUMBERED = "group"  # left out, since earlier test samples change its numbers
_SHAPING = ("calendar", "target_shape", "history", "ordered", "rungs")


def seeds_of(days: np.ndarray, targets: Mapping[str, np.ndarray]) -> list[int]:
    """Return a checksum seed for each sample from its time, so that equal values at other times differ."""
    times = np.column_stack([days, *(targets[name] for name in _DATING if name in targets)]).astype("<i8")
    return [deflate.crc32(time.tobytes()) for time in times]


def of_predictors(x: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
    return _sums(x if x.ndim > 3 else x[:, None], seeds)  # a ladder has no axis of variables


def of_targets(targets: Mapping[str, np.ndarray], seeds: Sequence[int]) -> PartDigests:
    # NaN has many bit patterns.
    return {
        name: _sums(np.where(np.isnan(values), np.nan, values)[:, None], seeds).tolist()
        for name, values in targets.items()
        if name != _RENUMBERED
    }


def of_shards(manifest: Manifest, parts: Iterable[PartDigests], constants: Mapping[str, np.ndarray]) -> Digests:
    """Digest each split, by predictor and for everything else together, and also the order of the rows."""
    sums: dict[str, dict[str, np.ndarray]] = {"train": {}, "test": {}}
    for part, digests in zip(manifest.parts, parts, strict=True):
        for name, values in digests.items():
            key = f"{part.climate} {name}".strip()
            sums[part.split][key] = sums[part.split].get(key, 0) + np.array(values, np.int64)
    shaping = {
        "shape": manifest.shape[1:],
        "kinds": [(variable.is_rain, variable.is_temperature) for variable in manifest.variables],
        "groups": [climate.splits["train"].groups for climate in manifest.climates.values()],
        "places": np.round(constants.get("positions", 0), 3).astype("f4").tolist(),
        "seen": np.ravel(constants.get("seen", ())).tolist(),
        **{key: manifest.given().get(key) for key in _SHAPING},
    }
    shaped_by, names, found = fingerprint(shaping), [channel.name for channel in manifest.channels], {}
    for split, datasets in sums.items():
        predictors = dict(zip(names, datasets.pop("x").tolist(), strict=True)) if names else {}
        others = {name: values.tolist() for name, values in datasets.items()}
        found[split] = SplitDigests(predictors=predictors, others=fingerprint(others | {"shaped by": shaped_by}))
    stretches = groupby(manifest.parts, lambda part: part.split)
    rows = fingerprint({"splits": [(split, sum(part.samples for part in parts)) for split, parts in stretches]})
    return Digests(**found, rows=rows)


def of_split(manifest: Manifest, split: str, variables: Sequence[str]) -> str:
    """Return the digest of what a model with these predictors reads in a split."""
    digests: SplitDigests = getattr(manifest.digests, split)
    return fingerprint({"x": [digests.predictors.get(name) for name in variables], "others": digests.others})


def of_predicted(manifest: Manifest, variables: Sequence[str]) -> str:
    """Return the digest of what a member's stored predictions depend on: the test samples and the rows' order."""
    assert manifest.digests
    return of_split(manifest, "test", variables) + manifest.digests.rows


def _sums(values: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
    """Sum the checksums of samples x variables x anything, giving a number for each variable."""
    rows = np.ascontiguousarray(values, "<f4").reshape(*values.shape[:2], int(np.prod(values.shape[2:])))
    return np.array(
        [
            sum(deflate.crc32(row.data, seed) for row, seed in zip(rows[:, variable], seeds, strict=True))
            for variable in range(rows.shape[1])
        ],
        np.int64,
    )
