"""Recipes, which say what a product was made from, and their fingerprints."""

import hashlib
import json
from typing import Any

Recipe = dict[str, Any]


def fingerprint(recipe: Recipe) -> str:
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:16]


def as_stored(value: Any) -> Any:
    """The value as it comes back from a JSON file, with lists for tuples."""
    return json.loads(json.dumps(value))


def changes(old: Recipe, new: Recipe) -> list[str]:
    """Describe in words what differs. Keys that end in 'contents' hold digests, whose values are not shown."""
    new = as_stored(new)
    return [
        f"the {key} changed"
        if key.endswith("contents")
        else f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in sorted(old | new)
        if old.get(key) != new.get(key)
    ]
