"""Where a run stands, from its folder and Slurm's queue. It needs neither torch nor the input files."""

import json
from collections import Counter
from dataclasses import asdict, dataclass
from statistics import mean
from typing import Literal

from hpcml.cluster.submission import Submission, known_jobs
from hpcml.data.shards.files import ShardFiles
from hpcml.errors import SlurmError
from hpcml.experiment import Experiment
from hpcml.models.table import SOURCE_GRID
from hpcml.pipeline.apply.scenarios import scenarios_of
from hpcml.pipeline.members.member import Member, members_of
from hpcml.pipeline.planning import stored_plan
from hpcml.pipeline.stages import stages_of
from hpcml.store import atomic, fresh
from hpcml.store.folder import RunFolder
from hpcml.workers.progress import duration

STATES = ("done", "running", "waiting", "failed")


@dataclass(frozen=True)
class MemberStatus:
    state: Literal["done", "running", "waiting", "failed"]
    detail: str = ""  # the cause of a failure; or who trains it, and how far it is saved


@dataclass(frozen=True)
class Status:
    members: dict[str, MemberStatus]
    stages: dict[str, str]  # each is "done", "running" or "waiting"
    jobs: list[str]
    is_active: bool  # a job is queued, or a process is at work
    cause: str | None  # what ended the latest submission early
    other_failures: dict[str, str]  # of scenarios and shards
    seconds_left: float | None  # of training, at the present pace; None until there is one

    @property
    def is_finished(self) -> bool:
        return set(self.stages.values()) == {"done"}

    @property
    def failures(self) -> dict[str, str]:
        return {
            name: member.detail for name, member in self.members.items() if member.state == "failed"
        } | self.other_failures

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"is_finished": self.is_finished}, indent=1)

    def __str__(self) -> str:
        counts: dict[str, Counter[str]] = {}
        for name, member in self.members.items():
            counts.setdefault(name.partition("/")[0], Counter())[member.state] += 1
        width = max(map(len, ["model", *counts]))
        rows = [("model", *STATES), *((model, *(count[s] for s in STATES)) for model, count in counts.items())]
        table = [f"{name:<{width}}" + "".join(f"{cell:>9}" for cell in cells) for name, *cells in rows]
        details = [f"{name} {member.state}: {member.detail}" for name, member in self.members.items() if member.detail]
        details += [f"{name} failed: {cause}" for name, cause in self.other_failures.items()]
        summary = [", ".join(f"{name}: {state}" for name, state in self.stages.items())]
        if self.seconds_left is not None:
            summary.append(f"Time left in training: about {duration(self.seconds_left)}.")
        if self.cause:
            summary.append(f"A job ended early: {self.cause}")
        if not self.is_finished and not self.is_active:
            summary.append("Nothing is running or queued. Submit or run it again to do what is missing.")
        return "\n\n".join("\n".join(block) for block in (table, details, self.jobs, summary) if block)


def status_of(folder: RunFolder) -> Status:
    submissions = Submission.all_of(folder)
    candidates = [path for path in [folder.settings, *(s.settings for s in submissions)] if fresh.exists(path)]
    jobs, is_queued, crash = _jobs(submissions)
    is_active = is_queued or bool(folder.workers())
    if not candidates:  # a run adopts its settings once it has shards
        return Status(
            {},
            {"preprocess": "running" if is_active else "waiting"},
            jobs,
            is_active,
            _cause(submissions, crash),
            {},
            None,
        )

    plan = stored_plan(Experiment.load(max(candidates, key=lambda path: path.stat().st_mtime_ns)), folder)
    members = members_of(plan)
    states = {member.name: _member_status(member) for member in members}
    stages: dict[str, str] = {}
    for stage in stages_of(plan, members):
        is_ready = all(state == "done" for state in stages.values())
        is_held = is_ready and any(item.claim.living_holder() for item in stage.items)
        stages[stage.name] = "done" if is_ready and stage.is_settled() else "running" if is_held else "waiting"
    failed = {scenario.name: why for scenario in scenarios_of(plan) if (why := scenario.failure())}
    is_finished = set(stages.values()) == {"done"}
    cause = _cause(submissions, crash) if not is_finished else crash
    used = {SOURCE_GRID, *(member.model.row.resolution for member in members)}
    for files in () if is_active else [shards for shards in ShardFiles.all_of(folder) if shards.resolution in used]:
        if damaged := files.damaged(reads_all=False):
            failed[f"shards/{files.resolution}"] = f"{damaged[0]} is missing or damaged. Run or submit it again."
    return Status(states, stages, jobs, is_active, cause, failed, _seconds_left(members, states))


def _cause(submissions: list[Submission], crash: str | None) -> str | None:
    return (atomic.read_json(submissions[-1].failure).get("cause") if submissions else None) or crash


def _member_status(member: Member) -> MemberStatus:
    if member.is_done():
        return MemberStatus("done")
    if cause := member.failure():
        return MemberStatus("failed", cause)
    holder, progress = member.claim.living_holder(), _progress(member)
    if not holder and (damage := member.damage()):
        return MemberStatus("failed", f"its {damage}. Run or submit it again.")
    saved = f"saved at step {progress['step']} of {progress['steps']}" if progress else ""
    return MemberStatus("running" if holder else "waiting", ", ".join(filter(None, [str(holder or ""), saved])))


def _progress(member: Member) -> dict[str, float]:
    is_current = fresh.exists(member.files.checkpoint) and not member.stale_changes()
    return atomic.read_json(member.files.progress) if is_current else {}


def _jobs(submissions: list[Submission]) -> tuple[list[str], bool, str | None]:
    """Lines on the jobs that are queued or have just ended badly, whether any is queued, and the first that failed."""
    try:
        known = known_jobs(submissions)
    except SlurmError as error:
        return [f"The jobs' states are not known: {error}"], True, None
    lines: Counter[str] = Counter()
    for submission, purpose, job in known:
        if job.state == "RUNNING":
            lines[f"job {job.id} ({purpose}): running, {job.time_left} to its limit"] += 1
        elif job.is_active:
            lines[f"job {job.array} ({purpose}): {job.state.lower()}, reason {job.reason}"] += 1
        elif job.state != "COMPLETED" and submission == submissions[-1]:
            lines[f"job {job.array} ({purpose}): {job.state.lower()}"] += 1
    shown = [line + (f" ({count} tasks)" if count > 1 else "") for line, count in lines.items()]
    if submissions and any(submissions[-1].path.glob("*.out")):
        shown.append(f"Logs: {submissions[-1].path}")
    crashed = [job for source, _, job in known if source == submissions[-1] and job.has_failed]
    crash = f"job {crashed[0].id} ended as {crashed[0].state.lower()}; its log says why." if crashed else None
    return shown, any(job.is_active for *_, job in known), crash


def _seconds_left(members: list[Member], states: dict[str, MemberStatus]) -> float | None:
    """Estimate the training time left. An untimed model is taken to be like others of its kind, network or shallow."""
    timed: list[tuple[Member, float]] = []
    spent: dict[Member, float] = {}
    for member in members:
        if states[member.name].state == "done":
            timed.append((member, member.files.read_provenance().get("seconds", 0)))
        elif states[member.name].state != "failed":
            progress = _progress(member)
            spent[member] = progress.get("seconds", 0)
            timed += [(member, spent[member] * progress["steps"] / progress["step"])] if progress else []
    running = sum(state.state == "running" for state in states.values())
    left = []
    for member, seconds in spent.items():
        same = [total for other, total in timed if other.model.name == member.model.name]
        alike = same or [total for other, total in timed if other.model.row.is_network == member.model.row.is_network]
        if not alike and member.model.row.is_network:
            return None
        left.append(max(0, mean(alike or [0]) - seconds))
    return max(*left, sum(left) / running) if running and timed else None
