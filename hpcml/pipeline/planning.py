"""Turning an experiment into a plan, after every check that can be made before the work starts."""

import shlex
from dataclasses import replace
from typing import Any

import numpy as np

from hpcml.data.shards.files import ShardFiles
from hpcml.data.shards.schema import Schema
from hpcml.errors import InputError
from hpcml.experiment import Experiment, own_code, periods
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline import finding
from hpcml.pipeline.apply import scenarios
from hpcml.pipeline.members import starts
from hpcml.pipeline.members.member import Member, cost_of, members_of
from hpcml.pipeline.members.member_recipes import with_kept_defaults
from hpcml.pipeline.plan import Plan, Queued, stored_manifest
from hpcml.pipeline.preprocess import data_recipes
from hpcml.pipeline.preprocess.sharding import Preprocess
from hpcml.store import atomic, fresh
from hpcml.store.folder import RunFolder
from hpcml.tasks import TASKS
from hpcml.tasks.common.sources import SPLITS, Extent, Sources
from hpcml.workers.progress import Progress


def make_plan(
    experiment: Experiment,
    folder: RunFolder,
    force: bool,
    ranks: int,
    progress: Progress,
    queued: Queued | None = None,
) -> tuple[Plan, Preprocess]:
    """Check the experiment, and return its plan and its first work item. A refusal changes nothing on disk.

    If the plan is for a `queued` job, its scenarios were checked on submission, and a later fault fails only that one.
    """
    folder.check()
    digests = atomic.read_json(folder.digests)
    plan, preprocess = _checked(experiment, folder, force, ranks, digests, progress, queued)
    folder.create(experiment.section_defaults())
    atomic.write_json(folder.digests, digests)
    return plan, preprocess


def preview(experiment: Experiment, folder: RunFolder, force: bool, progress: Progress) -> Plan:
    """Make the checks of `make_plan` without writing anything, and return a plan that only shows what is missing.

    In a new folder nothing can be stale, so the input files are not read through.
    """
    folder.check()
    has_work = fresh.exists(folder.shards("")) or fresh.exists(folder.path / "members")
    digests = atomic.read_json(folder.digests) if has_work else None
    plan, preprocess = _checked(experiment, folder, force, 1, digests, progress)
    return replace(plan, extent=preprocess.sources.extent() if preprocess.sources else _stored_extent(plan))


def _stored_extent(plan: Plan) -> Extent:
    manifest = plan.manifest
    training, test = (sum(part.samples for part in manifest.parts if part.split == split) for split in SPLITS)
    resized = sum(4 * manifest.shape[0] * int(size) ** 2 for size in plan.experiment.resolutions[1:])
    manifest = manifest.changed(target_shape=manifest.shape) if manifest.rungs else manifest
    return Extent(manifest, training, test, sum(part.bytes for part in manifest.parts) + (training + test) * resized)


def stored_plan(experiment: Experiment, folder: RunFolder) -> Plan:
    """Return a plan that only shows what is missing. It assumes that the input files have not changed."""
    experiment, manifest = with_kept_defaults(experiment, folder), stored_manifest(folder)
    recipe = manifest.recipe
    if not manifest or data_recipes.setting_changes(experiment, manifest):
        recipe = data_recipes.settings_of(experiment, manifest)
    found = {name: scenarios.stored_inputs(experiment, folder, name) for name in experiment.scenarios}
    inputs = {name: stored for name, stored in found.items() if stored}
    return Plan(
        experiment, folder, recipe, scenario_inputs=inputs, code=atomic.read_json(folder.digests).get("code", {})
    )


def stale_work(plan: Plan) -> tuple[list[str], list[Member]]:
    """Return the settings of the training data that differ from the stored shards', and the members that are stale."""
    manifest, members = stored_manifest(plan.folder), members_of(plan)
    changes = data_recipes.setting_changes(plan.experiment, manifest, only_training=True) if manifest else []
    return changes, [member for member in members if (member.files.has_work() if changes else member.stale_changes())]


def found_by(plan: Plan) -> tuple[str, list[str]]:
    """Return what `Queued` records: the fingerprint of the data, and the names of the stale work items."""
    changes, members = stale_work(plan)
    return plan.data_fingerprint, [Preprocess.name] * bool(changes) + [member.name for member in members]


def _checked(
    experiment: Experiment,
    folder: RunFolder,
    force: bool,
    ranks: int,
    digests: dict[str, Any] | None,
    progress: Progress,
    queued: Queued | None = None,
) -> tuple[Plan, Preprocess]:
    _check_code_is_named(experiment)
    experiment = with_kept_defaults(experiment, folder)
    _check_models(experiment, ranks)
    finder, task = finding.Finder(experiment, folder, digests, progress, queued), TASKS[experiment.task]
    # Open the files before hashing them, which reads every byte, so that a misspelt variable is refused at once.
    sources = None if stored_manifest(folder) else task.open_sources(experiment, finder.paths)

    recipe, inputs = finder.data()
    code = {source: own_code.digest_of(source) for source in experiment.code_sources}
    if digests is not None:
        digests["code"] = code
    plan = Plan(experiment, folder, recipe, force, queued, inputs, code=code)
    plan = replace(plan, scenario_inputs=finder.scenarios(plan), stations=finder.stations())
    for model in plan.models.values():
        for key in model.own_code:
            model.own_function(key)

    if not plan.manifest:
        sources = sources or task.open_sources(experiment, plan.paths)  # report a wrong setting before stale work
    _check_stale_work(plan, progress)
    _check_sizes(plan, sources)
    _check_starts(plan)
    for scenario in scenarios.scenarios_of(plan):
        if not queued and scenario.inputs.paths and not scenario.is_done():
            scenario.open(sources.describe() if sources else plan.manifest, experiment.predictors.months)
    if experiment.scenarios and not all(member.files.has_work() for member in members_of(plan)):
        for text in task.warming_notes(sources.describe() if sources else plan.manifest):
            progress.note(text)
    return plan, Preprocess(plan, sources)


def _check_sizes(plan: Plan, sources: Sources | None) -> None:
    models = list(
        {member.model.name: member.model for member in members_of(plan) if not member.files.has_work()}.values()
    )
    stored = ShardFiles(plan.folder, SOURCE_GRID)
    if sources:
        plan.task.check_sizes(models, sources.describe(), sources.count_points)
    elif stored.manifest:
        plan.task.check_sizes(models, stored.manifest, lambda: len(Schema(stored.manifest, stored.folder).points))


def _check_starts(plan: Plan) -> None:
    """Refuse a start that has seen the test period, also if that period has changed since the training."""
    offered: dict[tuple[str, str], list[starts.Start]] = {}
    for member in (member for member in members_of(plan) if "start" in member.model.settings):
        model, part = member.model, member.part
        if member.files.read_provenance() and not member.changes():
            seen = starts.seen_by_start(member.files)
        elif RunFolder.at(model.settings["start"]) == plan.folder:
            raise InputError(f"{model.name}: a run cannot start from itself. Choose a new folder with --out.")
        else:
            if (model.name, part) not in offered:
                offered[model.name, part] = starts.starts_of(model, plan.task, part)
            seen = np.concatenate([start.seen for start in offered[model.name, part]])
        test = [
            seen[(first <= seen) & (seen <= last)] for first, last in periods.bounds(plan.experiment.test_period(part))
        ]
        if problem := starts.leak(seen, np.concatenate(test)):
            raise InputError(f"{model.name}: {problem}")


def _check_stale_work(plan: Plan, progress: Progress) -> None:
    changes, members = stale_work(plan)
    if changes:
        lines = [f"the shards, and so every member: {'; '.join(changes)}"]
        is_agreed = plan.may_replace(Preprocess.name, True)
    else:
        by_model = {member.model.name: member.stale_changes() for member in members}
        lines = [f"members of {name}: {'; '.join(changes)}" for name, changes in by_model.items()]
        is_agreed = not any(member.is_protected() for member in members)
    loss = f"discards {'up to ' * bool(changes)}{cost_of(members)}"
    if not is_agreed:
        advice = "Submit it again with --force" if plan.force else "Add --force"
        raise InputError(
            f"{plan.folder.path} holds work that other settings or files made:\n"
            + "".join(f"  {line}\n" for line in lines)
            + f"{advice} to redo just that, or choose another folder with --out."
            + f" --force {loss}." * bool(members)
        )
    if members:
        progress.note(f"--force {loss}: {'; '.join(lines)}")


def _check_code_is_named(experiment: Experiment) -> None:
    """Refuse code that is named only by a file inside a run folder, since someone else may have written that file."""
    file = experiment.file
    if not file or not (unnamed := experiment.unnamed_code) or file.name not in ("experiment.toml", "demo.toml"):
        return
    for folder in map(RunFolder, file.parents[:3]):
        is_written_by_run = (
            file in (folder.settings, folder.path / "synthetic/demo.toml") or folder.submissions in file.parents
        )
        if is_written_by_run and (folder.is_run() or fresh.exists(folder.path / "members")):
            raise InputError(
                f"{file} lies in a run folder, which executes no code, and it names {', '.join(unnamed)}. "
                "If you trust that code, name it yourself:" + "".join(f" --code {shlex.quote(s)}" for s in unnamed)
            )


def _check_models(experiment: Experiment, ranks: int) -> None:
    if ranks > 1 and experiment.train.ranks not in (1, ranks):
        raise InputError(f"train.ranks is {experiment.train.ranks}, but {ranks} ranks were launched.")
    ranks = max(ranks, experiment.train.ranks)
    for model in experiment.trained_models:
        model.row.check_installed()
        if (batch := min((model.settings | each).get("batch", ranks) for each in model.candidates)) < ranks:
            raise InputError(f"{model.name}: a batch of {batch} cannot be split over {ranks} ranks.")
        if model.search and not (model.row.is_network or TASKS[experiment.task].members_predict):
            raise InputError(f'{model.name} cannot be searched. It chooses its own penalty, if that is "search".')
