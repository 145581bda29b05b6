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
from hpcml.tasks.common.ensembles import ENSEMBLE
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
        self.experiment, self.shards, self.manifest = experiment, shards, shards.manifest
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
        self.fewest_days: dict[str, int] = {}  # of a split, in any climate

    def evaluate(self) -> Evaluation:
        details: dict[str, list[pd.DataFrame]] = {}
        for climate, team in self.teams.items():
            if validation := self._validation(climate):
                self._score(validation, climate, "validation")
            trial = Verification(self.shards, climate, self.shards.rows_of(climate, "test"), True).run(team, self.draws)
            self._score(trial, climate, "test")
            for way in trial.ways:
                for kind, table in tables.details(trial, way, self.manifest.rungs[way.end]).items():
                    details.setdefault(kind, []).append(table.assign(variable=self.variable(climate, way)))
        found = {kind: pd.concat(own) for kind, own in details.items()}
        found["example"] = tables.example(trial, self.teams[self.held_out], self.experiment.report.date)
        verdicts: list[dict[str, Any]] = []
        if len(self.teams) > 1:
            verdicts, found["climates"] = climates.compare(trial, self.teams, self.draws)

        skill = {split: {name: _mean(own) for name, own in of.items()} for split, of in self.skill.items()}
        self.rows[:0] = [
            (
                name,
                ENSEMBLE,
                split,
                ensembles.ALL_VARIABLES,
                "crps_skill",
                *bootstrap.summary(values, self.fewest_days[split]),
            )
            for split, own in skill.items()
            for name, values in own.items()
        ]
        ranked = sorted(skill["validation"], key=lambda name: -skill["validation"][name][0]) or list(skill["test"])
        return Evaluation(
            pd.DataFrame(self.rows, columns=ensembles.SCORE_COLUMNS),
            {name: self._predictions(name, trial) for name in ranked},
            Fitted(invariance=verdicts),
            climates.notes(verdicts),
            ensembles.leads(ranked, skill["test"], self.fewest_days["test"]) if skill["validation"] else {},
            found,
            len(set(trial.groups)),
        )

    def variable(self, climate: str, way: Way) -> str:
        return f"{self.manifest.name}_{part_name(climate, *(self.manifest.rungs[rung] for rung in way))}"

    def _validation(self, climate: str) -> Verification | None:
        """On the folds that every model has, each by the members that held it out."""
        team, rows = self.teams[climate], self.shards.rows_of(climate, "train")
        folds = [set(blocks.fold_of(list(members)).tolist()) for members in team.values()]
        if self.experiment.train.validation == "none" or not folds or not (shared := set.intersection(*folds)):
            return None
        fold = blocks.fold_of(self.shards.groups(rows))
        is_used = np.isin(fold, list(shared))
        trial = Verification(self.shards, climate, rows[is_used])
        for number in sorted(shared):
            own = {name: {k: m for k, m in all_.items() if blocks.fold_of(k) == number} for name, all_ in team.items()}
            trial.run(own, dict.fromkeys(team, 2), np.flatnonzero(fold[is_used] == number))
        return trial

    def _score(self, trial: Verification, climate: str, split: str) -> None:
        for way, models in trial.models.items():
            numbered = {(name, k): None for name, members in self.teams[climate].items() for k in members}
            for name, member in models | (numbered if split == "test" else {}):
                sums = trial.of_member(way, name, member) if isinstance(member, int) else models[name, member]
                scores = sums.scores(trial.truth[way], models[REFERENCE, ENSEMBLE])
                label = (name, member, split, self.variable(climate, way))
                self.rows += [
                    (*label, metric, *bootstrap.summary(values, sums.days)) for metric, values in scores.items()
                ]
                if member == ENSEMBLE and way.end == way.start + 1:
                    self.skill[split].setdefault(name, []).append(scores["crps_skill"])
                    self.fewest_days[split] = min(sums.days, self.fewest_days.get(split, sums.days))

    def _predictions(self, name: str, trial: Verification) -> Iterator[xr.Dataset]:
        """Of the last step, in the last climate."""
        manifest, step, start = self.manifest, trial.steps[-1], len(trial.steps) - 1
        y, x = manifest.dimensions
        frame = RungGrid((y, x), step.fine_shape, xr.load_dataset(self.shards.folder / COORDINATES))
        time = files.time_axis(self.shards.seconds[trial.rows], manifest.climates[self.held_out].calendar)
        team = {model: own for model, own in self.teams[self.held_out].items() if name in (model, "blend")}
        copies = max([1, *(self.draws[model] * len(own) for model, own in team.items())])
        for own in trial.pieces(np.arange(len(trial.rows)), copies):
            coarse, keys = self.shards.rung(start, trial.rows[own]), self.shards.keys[trial.rows[own]]
            rain = files.forecast(team, self.draws, start, [step], coarse, keys) if team else None
            yield files.as_dataset(manifest.name, frame, time[own], rain or Forecast(step.bilinear(coarse)))


def _mean(resampled: list[np.ndarray]) -> np.ndarray:
    """Where one climate has a single day, none has an interval."""
    return np.mean([own[: min(map(len, resampled))] for own in resampled], axis=0)
