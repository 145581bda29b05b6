"""Running trained members over held-out samples, a piece at a time, and keeping the sums that scores need."""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from hpcml.chunks import cut
from hpcml.models.steps import LadderStep
from hpcml.tasks.common.ensembles import ENSEMBLE
from hpcml.tasks.ladder.data.shards import RungShards, steps_of
from hpcml.tasks.ladder.drawing import LadderMember
from hpcml.verify.draws import FieldSums, ModelSums

REFERENCE = "bilinear"

_VALUES_AT_ONCE = 2**22

Team = Mapping[str, Mapping[int, LadderMember]]  # by model and member


class Way(NamedTuple):
    """A pair of rungs: a single step, or a chain of steps from the coarsest rung."""

    start: int
    end: int


def ways_of(rungs: int) -> list[Way]:
    return [Way(rung, rung + 1) for rung in range(rungs - 1)] + [Way(0, end) for end in range(2, rungs)]


class Verification:
    """Sums for scoring some `rows` of one climate. `models` holds them by pair of rungs, then by model and member."""

    def __init__(self, shards: RungShards, climate: str, rows: np.ndarray, in_detail: bool = False) -> None:
        self.shards, self.rows, self.in_detail, self.groups = shards, rows, in_detail, shards.groups(rows)
        self.steps = steps_of(shards.manifest, climate)
        self.ways = {way: reduce(LadderStep.then, self.steps[slice(*way)]) for way in ways_of(len(self.steps) + 1)}
        self.truth = {way: FieldSums(self.groups, step.parents, in_detail) for way, step in self.ways.items()}
        self.models: dict[Way, dict[tuple[str, int | str], ModelSums]] = {way: {} for way in self.ways}

    def run(self, team: Team, draws: Mapping[str, int], samples: np.ndarray | None = None) -> "Verification":
        """Add the team's draws for the `samples`, by default all. `draws` gives each model's number per member."""
        most = max([1, *(draws[name] * len(members) for name, members in team.items())])
        for piece in self.pieces(np.arange(len(self.rows)) if samples is None else samples, most):
            rungs = [self.shards.rung(rung, self.rows[piece]) for rung in range(len(self.steps) + 1)]
            means: dict[Way, list[np.ndarray]] = {way: [] for way in self.ways}
            for name, members in team.items():
                drawn = {k: self._draw(member, rungs, piece, draws[name]) for k, member in members.items()}
                for way in self.ways:
                    for number, fields in drawn.items() if len(drawn) > 1 or samples is not None else ():
                        self._sums(way, name, number).add_against(piece, fields[way], rungs[way.end])
                    pooled = ensemble_of([fields[way] for fields in drawn.values()])
                    self._sums(way, name).add_against(piece, pooled, rungs[way.end])
                    means[way].append(pooled.mean(axis=1, keepdims=True))
            for way, step in self.ways.items():
                self.truth[way].add(piece, rungs[way.end][:, None])
                self._sums(way, REFERENCE).add_against(piece, step.bilinear(rungs[way.start])[:, None], rungs[way.end])
                if len(team) > 1:
                    self._sums(way, "blend").add_against(piece, np.mean(means[way], axis=0), rungs[way.end])
        return self

    def of_member(self, way: Way, name: str, number: int) -> ModelSums:
        """Return a member's sums. A model with a single member has only those of its ensemble."""
        return self.models[way].get((name, number)) or self.models[way][name, ENSEMBLE]

    def pieces(self, samples: np.ndarray, copies: int) -> list[np.ndarray]:
        return cut(samples, _VALUES_AT_ONCE // (copies * int(np.prod(self.steps[-1].fine_shape))))

    def _draw(
        self, member: LadderMember, rungs: list[np.ndarray], samples: np.ndarray, draws: int
    ) -> dict[Way, np.ndarray]:
        keys, found = self.shards.keys[self.rows[samples]], {}
        for start in range(len(self.steps)):
            steps = self.steps[start : start + 1] if start else self.steps
            for end, fields in enumerate(member.climb(start, steps, rungs[start], keys, draws), start + 1):
                found[Way(start, end)] = fields
        return found

    def _sums(self, way: Way, name: str, member: int | str = ENSEMBLE) -> ModelSums:
        if (name, member) not in self.models[way]:
            in_detail = self.in_detail and member == ENSEMBLE
            self.models[way][name, member] = ModelSums(self.groups, self.ways[way].parents, in_detail)
        return self.models[way][name, member]


def ensemble_of(members: list[np.ndarray]) -> np.ndarray:
    """Pool the members' draws or, if they do not sample, take their mean."""
    pooled = np.concatenate(members, axis=1)
    return pooled if members[0].shape[1] > 1 else pooled.mean(axis=1, keepdims=True)
