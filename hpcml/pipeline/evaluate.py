"""The work item that turns finished members into scores and prediction files."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
from threadpoolctl import threadpool_limits

from hpcml.data.shards import blocks
from hpcml.data.shards.files import EXTRAS
from hpcml.data.shards.manifest import Manifest
from hpcml.data.shards.reader import Shards
from hpcml.experiment.variants import Model
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.members.member import Member, member_name
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.preprocess import data_recipes
from hpcml.store import atomic, fresh, products
from hpcml.store.arrays import write_arrays
from hpcml.store.fingerprints import fingerprint
from hpcml.store.folder import RunFolder
from hpcml.tasks.common.ensembles import allowing_for_search
from hpcml.tasks.common.results import Results, read_results, write_table
from hpcml.tasks.common.task import Evaluation, MemberOutput, Task
from hpcml.verify import bootstrap
from hpcml.workers.worker import Seat, claim_if_unsettled

_SCORING = 4  # raised when scores or the files beside them change, so that stored runs are scored again
_ONLY_OF_SHARDS = ("parts", "files")
_STATIONS_GONE = "The files of [stations] are gone, so there are no scores at those stations."


class Evaluate:
    name = "evaluate"

    def __init__(self, plan: Plan, members: Sequence[Member]) -> None:
        self.plan, self.folder = plan, plan.folder
        order = [model.name for model in plan.experiment.trained_models]
        self.members = sorted(members, key=lambda member: (order.index(member.model.name), member.number))
        self.claim, self.product = plan.folder.claim(self.name), products.results(plan.folder)

    def is_settled(self) -> bool:
        stations, folder = self.plan.stations, self.folder
        return (
            self.product.is_current(self._fingerprint())
            and (not stations or stations.contents == read_results(folder).station_contents)
            and fresh.exists(folder.scores)
            and folder.scores.read_bytes().startswith(folder.table("scores").read_bytes())
        )

    def do(self, seat: Seat) -> None:
        plan, shards, made_from = self.plan, self.plan.shards(SOURCE_GRID), self._fingerprint()
        outputs = self._outputs()
        experiment = plan.experiment if plan.stations else plan.experiment.model_copy(update={"stations": None})
        with threadpool_limits(1, "blas"):  # on a busy machine, threads make small products many times slower
            evaluation = plan.task.evaluate(experiment, plan.models | self._settled_models(outputs), shards, outputs)
        evaluation = replace(evaluation, scores=allowing_for_search(evaluation.scores, outputs))
        if plan.stations:
            plan.stations.check_unchanged()

        notes = self._notes(outputs, evaluation.test_blocks) + evaluation.notes
        notes += [_STATIONS_GONE] * bool(plan.experiment.stations and not plan.stations)
        results = Results(
            fingerprint=made_from,
            predicts_by=self._predicts_by(shards, outputs),
            task=plan.experiment.task,
            models=list(evaluation.predictions),
            members={name: list(members) for name, members in outputs.items()},
            parts=plan.experiment.parts,
            failures={member.name: cause for member in self.members if (cause := member.failure())},
            fitted=evaluation.fitted,
            station_contents=plan.stations.contents if plan.stations else None,
            leads=dict(evaluation.leads),
            notes=notes,
            data=Manifest(
                **{key: value for key, value in shards.manifest.given().items() if key not in _ONLY_OF_SHARDS}
            ),
        )
        with self.product.replacing(results.as_json()) as staging:
            self._write(RunFolder(staging), evaluation, shards)
            old = read_results(self.folder)
            if old and (old.fingerprint, old.station_contents) != (results.fingerprint, results.station_contents):
                products.set_aside_dependents(self.folder, old.predicts_by != results.predicts_by)
        for note in notes:
            seat.progress.note(note)

    def set_aside_if_untrue(self) -> None:
        """So that scores of other members or data cannot pass for this plan's. Those that only lack some stay."""
        if (results := read_results(self.folder)) and not self._are_true(results) and claim_if_unsettled(self):
            try:
                products.set_aside_results(self.folder)
            finally:
                self.claim.release()

    def _are_true(self, results: Results) -> bool:
        unchanged = {member.name for member in self.members if not member.changes()}
        scored = {
            member_name(model, number, part)
            for model, numbers in results.members.items()
            for number in numbers
            for part in results.parts
        }
        return scored <= unchanged and results.data.has_values_of(self.plan.manifest)

    def _outputs(self) -> dict[str, dict[int, MemberOutput]]:
        outputs: dict[str, dict[int, MemberOutput]] = {}
        unfinished = {(member.model.name, member.number) for member in self.members if not member.is_done()}
        for member in self.members:
            if (member.model.name, member.number) not in unfinished:
                predictions = self.folder.member(member.model.name, member.number).predictions
                allowance = member.files.read_recipe().get("found", {}).get("allowance", 0)
                outputs.setdefault(member.model.name, {})[member.number] = MemberOutput(predictions, allowance)
        return outputs

    def _settled_models(self, outputs: dict[str, dict[int, MemberOutput]]) -> dict[str, Model]:
        one_of_each = {member.model.name: member for member in self.members if member.model.name in outputs}
        return {name: member.settled_model() for name, member in one_of_each.items()}

    def _write(self, out: RunFolder, evaluation: Evaluation, shards: Shards) -> None:
        from hpcml.data.files import output

        for name, pieces in evaluation.predictions.items():
            about = {"title": f"Test-period predictions of {name}", "comment": shards.manifest.target}
            output.write(out.predictions(name), pieces, about.copy)
        for name, table in evaluation.tables.items():
            write_table(out.table(name), table)
        for name, arrays in evaluation.arrays.items():
            write_arrays(out.schema / name, arrays)
        if evaluation.maps:
            output.write_whole(out.maps("test"), evaluation.maps)
        for name in EXTRAS:
            if fresh.exists(shards.folder / name):
                with atomic.writing(out.schema / name) as temporary:
                    shutil.copyfile(shards.folder / name, temporary)
        for path in (out.table("scores"), out.scores):
            atomic.write_text(path, marked(evaluation.scores, self.plan.task).to_csv(index=False))

    def _fingerprint(self) -> str:
        states = [[m.name, m.files.read_provenance() if m.is_done() else m.failure()] for m in self.members]
        stations = self.plan.experiment.stations
        return fingerprint(
            {
                "scoring": _SCORING,
                "data": self.plan.manifest.fingerprint,
                "members": states,
                **self.plan.experiment.report.model_dump(include={"date", "rank_by"}),
                "draws": [model.settings.get("draws") for model in self.plan.models.values()],
                "stations": stations and stations.model_dump(mode="json", exclude={"files"}),
            }
        )

    def _predicts_by(self, shards: Shards, outputs: dict[str, dict[int, MemberOutput]]) -> str:
        """All that a scenario takes from the run, so that new scores of the same models leave it as it is."""
        used = (member for member in self.members if member.number in outputs.get(member.model.name, ()))
        return fingerprint(
            {
                "scoring": _SCORING,
                "members": [[m.name, m.settings, m.files.checksum(m.files.weights)] for m in used],
                "settings": data_recipes.settings_of(self.plan.experiment, shards.manifest),
                "data": shards.manifest.model_dump(include={"digests", "channels", "variables", "checksums"}),
            }
        )

    def _notes(self, outputs: dict[str, dict[int, MemberOutput]], test_blocks: int) -> list[str]:
        experiment, notes = self.plan.experiment, []
        if experiment.train.validation == "none":
            notes.append(
                "Without validation, any thresholds come from the training days, and there is no ranking or blend."
            )
        else:
            folds = {name: len(set(blocks.fold_of([*members]))) for name, members in outputs.items()}
            for count in sorted(set(folds.values()) - {blocks.FOLDS}):
                names = ", ".join(name for name in folds if folds[name] == count)
                notes.append(
                    f"Validation scores rest on {count} of the {blocks.FOLDS} folds for {names}. "
                    f"{blocks.FOLDS} finished members would use every training day."
                )
        if test_blocks < bootstrap.FEWEST_BLOCKS:
            notes.append(f"The test period has only {test_blocks} blocks of days, so its intervals are too narrow.")
        return notes


def marked(scores: pd.DataFrame, task: Task) -> pd.DataFrame:
    """With the last column of scores.csv, which says what each score is of."""
    return scores.assign(of=["draws" if task.is_of_draws(metric) else "mean" for metric in scores.metric])
