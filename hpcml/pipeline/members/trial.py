"""The work item that tries one candidate of a search on one validation fold."""

import time
from collections.abc import Collection
from functools import cached_property

import numpy as np

from hpcml.errors import MemberError
from hpcml.pipeline.members import fitting
from hpcml.pipeline.members.fitting import Assignment
from hpcml.pipeline.members.member import Member, member_name
from hpcml.pipeline.members.search import ROUNDS, Search, places
from hpcml.pipeline.plan import Plan
from hpcml.store import atomic, removing
from hpcml.store.members import MemberFolder
from hpcml.workers.worker import Seat


def rounds_of(plan: Plan, models: Collection[str] | None = None) -> list[list["Trial"]]:
    """List the trials of these models, or of all, by round. A model whose members have begun has none."""
    searches = [Search(plan, m) for m in plan.models.values() if m.search and (models is None or m.name in models)]
    searches = [search for search in searches if not search.stored_outcome()]
    return [
        [
            Trial(search, number, place, fold, part)
            for search in searches
            for place in range(places(len(search.model.candidates), number))
            for fold in folds
            for part in plan.experiment.parts
        ]
        for number, folds in enumerate(ROUNDS if searches else ())
    ]


def trials_of(plan: Plan) -> list["Trial"]:
    return [trial for trials in rounds_of(plan) for trial in trials]


def retry_failed_searches(plan: Plan, models: Collection[str], before: float) -> None:
    """Retry only a search without a winner. In any other, jobs may be in a round that a failure has decided."""
    trials = [trial for trials in rounds_of(plan, models) for trial in trials]
    lost = {name for name, search in {t.model.name: t.search for t in trials}.items() if search.has_failed()}
    for trial in (trial for trial in trials if trial.model.name in lost):
        trial.forget_failure(before)


class Trial(Member):
    """It trains as a member does, but keeps only its error. Earlier rounds decide which candidate has its place."""

    def __init__(self, search: Search, round_number: int, place: int, fold: int, part: str) -> None:
        self.search, self.round_number, self.place = search, round_number, place
        self.plan, self.model, self.number, self.fold, self.part = search.plan, search.model, fold, fold, part
        self.name = member_name(self.model.name, f"trial-{place}-fold-{fold}", part)
        self.claim = self.plan.folder.claim(f"members/{self.name}")

    @property
    def candidate(self) -> int:
        return (self.search.entrants(self.round_number) or [])[self.place]

    @cached_property
    def files(self) -> MemberFolder:  # type: ignore[override]
        return self.search.files(self.candidate, self.number, self.part)

    def found(self) -> dict:
        return {"settings": self.model.candidates[self.candidate]}

    def is_done(self) -> bool:
        return bool(self.search.entrants(self.round_number) and atomic.read_json(self.files.provenance))

    def failure(self) -> str | None:
        return atomic.read_json(self.files.failure).get("cause") if self.search.entrants(self.round_number) else None

    def _prepare_folder(self, seat: Seat) -> bool:
        removing.check_ours(self.plan.folder.path, self.files.path)
        removing.remove_drafts(self.plan.folder.path, self.files.path)
        return False

    def _make(self, seat: Seat) -> None:
        started, assignment = time.monotonic(), self.assignment()
        fit = self._fit(assignment, seat)
        if (self.model.row.samples and fit.curve) or not self.plan.task.members_predict:
            error = next(point["validation"] for point in fit.curve if point["step"] == fit.provenance["kept_step"])
        else:
            error = _squared_error(assignment, fit.predict)
        if not np.isfinite(error):
            raise MemberError("some of its predictions are not finite.")
        if seat.replicas.is_leader:
            seconds = (time.monotonic() - started + fit.earlier_seconds) * seat.replicas.size
            atomic.write_record(self.files.provenance, {**self.found(), "error": error, "seconds": seconds})
            self.remove(self.files.checkpoint)
            tried = ", ".join(f"{key} = {value}" for key, value in self.found()["settings"].items())
            seat.progress.finish(self.name, f"{tried}: error {error:.4f}")


def _squared_error(assignment: Assignment, predict: fitting.Predict) -> float:
    """That of the validation days as a share of the training variance, in which each variable counts alike."""
    shards, tally = assignment.shards, assignment.shards.tally(assignment.training_rows)
    variables = max(1, len(shards.manifest.variables))
    errors, variances = np.zeros(variables), np.zeros(variables)
    for rows in shards.pieces(assignment.validation_rows):
        y = shards.targets(rows)
        mean, is_known = predict(rows)["mean"], ~np.isnan(y)
        if shards.manifest.variables:
            is_known &= ~np.isnan(mean).all(0) | np.isnan(mean).all()  # a point without training values is left out
        for total, values in ((errors, np.square(mean - y)), (variances, tally.variance)):
            total += np.where(is_known, values, 0).reshape(len(y), variables, -1).sum((0, 2), dtype=float)
    return float((errors / np.maximum(variances, 1e-30)).mean())
