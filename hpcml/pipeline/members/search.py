"""The search for a model's settings, as a race over the validation folds.

All candidates train on the first fold, and ever fewer of the best on the later ones. Who goes on
follows from the errors alone, so the winner is the same however the trials are spread over workers.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from hpcml.data.shards import digests
from hpcml.errors import MemberError
from hpcml.experiment.variants import Model
from hpcml.pipeline.members import member_recipes
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic
from hpcml.store.fingerprints import as_stored, fingerprint
from hpcml.store.members import MemberFolder

ROUNDS = ((0,), (1,), (2,), (3, 4))  # the folds of each
_ONE_IN = (1, 5, 9, 16)  # of the candidates takes part

Errors = Mapping[int, Mapping[int, float]]  # by candidate, then fold; infinite for a trial that failed


def places(candidates: int, round_number: int) -> int:
    return min(candidates, max(2, math.ceil(candidates / _ONE_IN[round_number])))


def best_first(errors: Errors) -> list[int]:
    """Rank the candidates by how far they came, and then by their mean error."""
    return sorted(errors, key=lambda n: (-len(errors[n]), fmean(errors[n].values()), n))


def allowance(errors: Errors, winner: int) -> float:
    """Estimate the share by which choosing has lowered the winner's error (Tibshirani and Tibshirani, 2009)."""
    best = (min(of_one.get(fold, math.inf) for of_one in errors.values()) for fold in errors[winner])
    total = sum(errors[winner].values())
    return 1 - sum(best) / total if total else 0


@dataclass
class Search:
    plan: Plan
    model: Model
    _field: dict[int, list[int]] = field(default_factory=dict)

    def files(self, candidate: int, fold: int, part: str) -> MemberFolder:
        """A trial's folder is named after all that it is made from, so none is stale, and a wider search reuses it."""
        model = self.model.settled(self.model.candidates[candidate])
        values = digests.of_split(self.plan.manifest, "train", model.variables)
        recipe = member_recipes.settings_of(self.plan.experiment, model, fold) | {"training": values, "part": part}
        recipe.pop("validation")
        return MemberFolder(self.plan.folder.trials(model.name) / fingerprint(recipe))

    def record(self, candidate: int, fold: int, part: str) -> dict[str, Any]:
        """The `error` and `seconds` of a finished trial, or the `cause` of its failure."""
        files = self.files(candidate, fold, part)
        return atomic.read_json(files.provenance) or atomic.read_json(files.failure)

    def entrants(self, round_number: int) -> list[int] | None:
        """The candidates of a round, or None until the round before is over."""
        count = len(self.model.candidates)
        if not round_number:
            return list(range(count)) if self.plan.manifest.digests else None
        if round_number not in self._field and (errors := self.errors(round_number)):
            self._field[round_number] = best_first(errors)[: places(count, round_number)]
        return self._field.get(round_number)

    def errors(self, rounds: int = len(ROUNDS)) -> Errors | None:
        found: dict[int, dict[int, float]] = {}
        for round_number, folds in enumerate(ROUNDS[:rounds]):
            if not (entrants := self.entrants(round_number)):
                return None
            for candidate, fold in ((candidate, fold) for candidate in entrants for fold in folds):
                records = [self.record(candidate, fold, part) for part in self.plan.experiment.parts]
                if not all(records):
                    return None
                found.setdefault(candidate, {})[fold] = fmean(record.get("error", math.inf) for record in records)
        return found

    def has_failed(self) -> bool:
        errors = self.errors()
        return errors is not None and math.inf in errors[best_first(errors)[0]].values()

    def stored_outcome(self) -> dict[str, Any]:
        """That of a member which has begun. All members must have the same settings, whatever became of the trials."""
        manifest = self.plan.manifest
        training = digests.of_split(manifest, "train", self.model.variables) if manifest.digests else None
        for files in self.plan.folder.stored_members(self.model.name):
            recipe = files.read_recipe()
            settings = member_recipes.settings_of(self.plan.experiment, self.model, recipe.get("member", 0))
            is_current = recipe.get("training") == training and not member_recipes.setting_changes(
                recipe, settings, self.model
            )
            if is_current and recipe.get("found"):
                return recipe["found"]
        return {}

    def outcome(self) -> dict[str, Any]:
        """The winner's `settings`, its `allowance` and the `trials`, as a member's recipe keeps them under "found"."""
        if stored := self.stored_outcome():
            return stored
        if not (errors := self.errors()):
            raise MemberError("its search is not finished. Run it again.")
        winner, parts = best_first(errors)[0], self.plan.experiment.parts
        records = {n: [self.record(n, fold, part) for fold in errors[n] for part in parts] for n in errors}
        causes = {n: next((record["cause"] for record in records[n] if "cause" in record), "") for n in errors}
        if causes[winner]:
            raise MemberError(f"no candidate of its search finished every fold. One failed so: {causes[winner]}")
        trials = [
            {
                "settings": self.model.candidates[n],
                "errors": [error if math.isfinite(error) else None for error in errors[n].values()],
                "seconds": round(sum(record.get("seconds", 0) for record in records[n]), 2),
                "cause": causes[n],
            }
            for n in best_first(errors)
        ]
        return as_stored({"settings": trials[0]["settings"], "allowance": allowance(errors, winner), "trials": trials})
