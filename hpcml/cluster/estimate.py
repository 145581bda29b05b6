"""The device hours of an experiment, from what `hpcml bench` has measured. Nothing is guessed."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hpcml.bench import measurements
from hpcml.bench.measurements import Measurement
from hpcml.pipeline.members.member import Member, members_of
from hpcml.pipeline.members.trial import trials_of
from hpcml.pipeline.plan import Plan
from hpcml.pipeline.planning import stale_work


def estimate(plan: Plan, wants_gpus: bool, path: Path | None) -> str:
    """Describe the hours needed for the networks still to train, if any. `path` defaults to the run's bench.json."""
    own_file = measurements.file_of(plan.folder)
    known = measurements.read(path or own_file) if path or own_file.exists() else []
    stale = {member.name for member in stale_work(plan)[1]}
    networks = (member for member in members_of(plan) if member.model.row.is_network)
    missing = [member for member in networks if member.name in stale or not member.has_weights()]
    missing += [trial for trial in trials_of(plan) if trial.model.row.is_network and not trial.is_settled()]
    hours: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    unmeasured = []
    for member in missing:
        if found := _measurement_of(member, known, wants_gpus):
            seconds = member.model.steps(plan.expected_samples) * found.batch / found.samples_a_second
            unit = f"{'GPU' if found.gpus else 'core'} hours of {found.device}"
            hours[unit][member.model.name] += seconds * (found.gpus or found.cores) / 3600
        if not found or bool(found.gpus) != wants_gpus:
            unmeasured.append(member.model.name)

    lines = []
    for unit, by_model in hours.items():
        each = ", ".join(f"{name} {_rounded(amount)}" for name, amount in by_model.items())
        lines.append(f"Estimate: {_rounded(sum(by_model.values()))} {unit} ({each}).")
    if lines:
        lines.append("That is every step of the missing networks, without start-up, validation and predictions.")
    if unmeasured:
        ranks = plan.experiment.train.ranks
        where = f"on {'GPUs' if wants_gpus else 'CPUs'}{f' as {ranks} ranks' if ranks > 1 else ''}"
        script = "jobs/scaling.sh" if ranks > 1 else "jobs/benchmark.sh"
        lines += [
            f"No estimate of device hours for {', '.join(dict.fromkeys(unmeasured))}: not measured {where} with these "
            "settings. To get one, run this with your experiment file and any --set, then ask again:",
            f"    sbatch {'' if wants_gpus else '--gres=none '}{script} --experiment EXPERIMENT "
            f"--out {shlex.quote(str(plan.folder.path))}",
        ]
    return "\n".join(lines)


def _measurement_of(member: Member, known: Sequence[Measurement], wants_gpus: bool) -> Measurement | None:
    """Return the latest matching measurement, preferring the wanted kind of device, then the default placement."""
    experiment = member.plan.experiment
    wanted = (measurements.workload_of(experiment, member.model), member.part, experiment.train.ranks)
    fitting = [row for row in reversed(known) if (row.workload, row.part, row.ranks) == wanted]
    return max(fitting, key=lambda row: (bool(row.gpus) == wants_gpus, not (row.settings or row.scaling)), default=None)


def _rounded(hours: float) -> str:
    return f"{float(f'{hours:.2g}'):g}"
