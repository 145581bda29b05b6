"""Scores of each step and chain in each climate, the comparison of the climates, and the test period's files."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hpcml.data.shards import blocks
from hpcml.data.shards.schema import COORDINATES
from hpcml.experiment import Experiment
from hpcml.experiment.ladder import part_name
from hpcml.experiment.variants import Model
from hpcml.tasks.common import ensembles
from hpcml.tasks.common.ensembles import ALL_VARIABLES, ENSEMBLE
from hpcml.tasks.common.forecast import Forecast
from hpcml.tasks.common.results import Fitted
from hpcml.tasks.common.task import Evaluation, Outputs
from hpcml.tasks.ladder import climates, files, tables
from hpcml.tasks.ladder.data.grid import RungGrid
from hpcml.tasks.ladder.data.shards import RungShards
from hpcml.tasks.ladder.drawing import LadderMember, draws_each
from hpcml.tasks.ladder.verification import REFERENCE, Team, Verification, Way
from hpcml.verify import bootstrap


class Evaluator:
    def __init__(
        self, experiment: Experiment, models: Mapping[str, Model], shards: RungShards, outputs: Outputs
    ) -> None:
        self.experiment, self.shards, self.manifest, self.outputs = experiment, shards, shards.manifest, outputs
        seed = {"seed": experiment.train.seed}
        seeded = {name: replace(model, settings=model.settings | seed) for name, model in models.items()}
        self.teams: dict[str, Team] = {
            climate: {
                name: {
                    k: LadderMember(seeded[name], k, output.path.parent, self.manifest, climate)
                    for k, output in members.items()
                }
                for name, members in outputs.items()
            }
            for climate in self.manifest.climates
        }
        self.held_out = list(self.teams)[-1]
        wanted = {model.name: model.settings.get("draws", 1) for model in experiment.trained_models}
        self.draws = {name: draws_each(wanted[name], len(members)) for name, members in outputs.items()}
        self.rows: list[tuple] = []
        self.skill: dict[str, dict[str, list[np.ndarray]]] = {"validation": {}, "test": {}}  # of each step
        self.fewest_days: dict[str, int] = {}  # the fewest simulations or rain days that any climate has in a split

    def evaluate(self) -> Evaluation:
        details: dict[str, list[pd.DataFrame]] = {}
        for climate, team in self.teams.items():
            if validation := self._validation(climate):
                self._score(validation, climate, "validation")
            rows = self.shards.rows_of(climate, "test")
            verification = Verification(self.shards, climate, rows, in_detail=True).run(team, self.draws)
            self._score(verification, climate, "test")
            for way in verification.ways:
                for kind, table in tables.details(verification, way, self.manifest.rungs[way.end]).items():
                    details.setdefault(kind, []).append(table.assign(variable=self.variable(climate, way)))
        found = {kind: pd.concat(parts) for kind, parts in details.items()}
        found["example"] = tables.example(verification, self.teams[self.held_out], self.experiment.report.date)
        verdicts: list[dict[str, Any]] = []
        if len(self.teams) > 1:
            verdicts, found["climates"] = climates.compare(verification, self.teams, self.draws)

        skill = {split: {name: _mean(steps) for name, steps in of.items()} for split, of in self.skill.items()}
        self.rows[:0] = [
            (name, ENSEMBLE, split, ALL_VARIABLES, "crps_skill", *bootstrap.summary(values, self.fewest_days[split]))
            for split in skill
            for name, values in skill[split].items()
        ]
        errors = {n: (1 - s[0]) * ensembles.search_factor(n, self.outputs) for n, s in skill["validation"].items()}
        ranked = sorted(errors, key=errors.__getitem__) or list(skill["test"])
        return Evaluation(
            pd.DataFrame(self.rows, columns=ensembles.SCORE_COLUMNS),
            {name: self._predictions(name, verification) for name in ranked},
            Fitted(invariance=verdicts),
            climates.notes(verdicts),
            ensembles.leads(ranked, skill["test"], self.fewest_days["test"]) if skill["validation"] else {},
            found,
            len(set(verification.groups)),
        )

    def variable(self, climate: str, way: Way) -> str:
        return f"{self.manifest.name}_{part_name(climate, *(self.manifest.rungs[rung] for rung in way))}"

    def _validation(self, climate: str) -> Verification | None:
        """Verify each member on the fold that it held out, using only the folds that every model has."""
        team, rows = self.teams[climate], self.shards.rows_of(climate, "train")
        folds = [set(blocks.fold_of(list(members)).tolist()) for members in team.values()]
        if self.experiment.train.validation == "none" or not folds or not (shared := set.intersection(*folds)):
            return None
        fold = blocks.fold_of(self.shards.groups(rows))
        is_used = np.isin(fold, list(shared))
        verification = Verification(self.shards, climate, rows[is_used])
        for number in sorted(shared):
            holders = {name: {k: m for k, m in team[name].items() if blocks.fold_of(k) == number} for name in team}
            verification.run(holders, dict.fromkeys(team, 2), np.flatnonzero(fold[is_used] == number))
        return verification

    def _score(self, verification: Verification, climate: str, split: str) -> None:
        for way, models in verification.models.items():
            numbered = {(name, k): None for name, members in self.teams[climate].items() for k in members}
            for name, member in models | (numbered if split == "test" else {}):
                sums = verification.of_member(way, name, member) if isinstance(member, int) else models[name, member]
                scores = sums.scores(verification.truth[way], models[REFERENCE, ENSEMBLE])
                label = (name, member, split, self.variable(climate, way))
                self.rows += [
                    (*label, metric, *bootstrap.summary(values, sums.days)) for metric, values in scores.items()
                ]
                if member == ENSEMBLE and way.end == way.start + 1:
                    self.skill[split].setdefault(name, []).append(scores["crps_skill"])
                    self.fewest_days[split] = min(sums.days, self.fewest_days.get(split, sums.days))

    def _predictions(self, name: str, verification: Verification) -> Iterator[xr.Dataset]:
        """Yield a model's test predictions for the finest step, in the last climate."""
        manifest, step, start = self.manifest, verification.steps[-1], len(verification.steps) - 1
        y, x = manifest.dimensions
        grid = RungGrid((y, x), step.fine_shape, xr.load_dataset(self.shards.folder / COORDINATES))
        time = files.time_axis(self.shards.seconds[verification.rows], manifest.climates[self.held_out].calendar)
        team = {model: members for model, members in self.teams[self.held_out].items() if name in (model, "blend")}
        copies = max([1, *(self.draws[model] * len(members) for model, members in team.items())])
        for samples in verification.pieces(np.arange(len(verification.rows)), copies):
            rows = verification.rows[samples]
            coarse, keys = self.shards.rung(start, rows), self.shards.keys[rows]
            rain = files.forecast(team, self.draws, start, [step], coarse, keys) if team else None
            yield files.as_dataset(manifest.name, grid, time[samples], rain or Forecast(step.bilinear(coarse)))


def _mean(resampled: list[np.ndarray]) -> np.ndarray:
    """Average resampled scores over the steps and climates. If one of them has no interval, the mean has none."""
    return np.mean([scores[: min(map(len, resampled))] for scores in resampled], axis=0)
