"""Recipes, which say what a product was made from, and their fingerprints."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Recipe = dict[str, Any]


def fingerprint(recipe: Recipe) -> str:
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]


def changes(old: Recipe, new: Recipe) -> list[str]:
    """What differs, in words. Keys that end in 'contents' or 'data' hold digests, which tell nobody anything."""
    new = json.loads(json.dumps(new))
    return [
        f"the {key} changed"
        if key.endswith(("contents", "data"))
        else f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in sorted(old | new)
        if old.get(key) != new.get(key)
    ]


def digest_files(paths: Iterable[Path], known: dict[str, Any]) -> str:
    """One digest of the files' contents, whatever their names and order.

    `known` remembers each file's digest by its size and times, so that unchanged files are read only once.
    """
    digests = set()
    for path in paths:
        status = path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if known.get(str(path), {}).get("stamp") != stamp:
            with path.open("rb") as file:
                known[str(path)] = {"stamp": stamp, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
        digests.add(known[str(path)]["sha256"])
    return fingerprint({"files": sorted(digests)})
