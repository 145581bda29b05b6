"""Running a network's training to its end, from its checkpoint if it has one, and saving as it goes."""

from __future__ import annotations

import io
import pickle
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpcml.errors import DiskFullError, InputError, Stopped
from hpcml.store import atomic, fresh
from hpcml.store.members import MemberFolder
from hpcml.workers.worker import Seat

if TYPE_CHECKING:
    from hpcml.training.supervised import SupervisedTraining

_SECONDS_BETWEEN_PAUSES = 0.1
_MOST_STEPS_BETWEEN_PAUSES = 100  # steps are only queued on a GPU, so their measured pace can be too high


def train(
    training: SupervisedTraining, name: str, path: Path, every_seconds: float, attempt: dict[str, Any], seat: Seat
) -> tuple[list[dict[str, Any]], float]:
    """Train to the end. Return the records of all attempts, this one last, and the seconds that earlier ones took."""
    import torch

    trainer = training.trainer
    steps = sum(phase.steps for phase in trainer.phases)
    history: dict[str, Any] = _resume(training, path) if fresh.exists(path) else {"attempts": [], "seconds": 0.0}
    first_step = trainer.state.step
    if first_step:
        seat.progress.note(f"{name}: resuming after step {first_step}")
    attempts = [*history["attempts"], {"from_step": first_step, **attempt}]
    started = saved = time.monotonic()
    pauses = [(first_step, started)]

    def save() -> None:
        """Write the checkpoint. The state is the same on every rank, so only the leader calls this."""
        nonlocal saved
        seconds = history["seconds"] + time.monotonic() - started
        content = io.BytesIO()  # torch's own writer hides that a disk is full
        torch.save({"trainer": trainer.state_dict(), "attempts": attempts, "seconds": seconds}, content)
        with atomic.writing(path) as temporary:
            temporary.write_bytes(content.getbuffer())
        progress = {"step": trainer.state.step, "steps": steps, "seconds": seconds}
        atomic.write_json(MemberFolder(path.parent).progress, progress)
        saved = time.monotonic()

    def pause() -> int:
        """Save if it is time, and give the steps until the next pause."""
        if time.monotonic() - saved >= every_seconds:
            save()
        wanted = _pace(*pauses[-2:]) * min(every_seconds, _SECONDS_BETWEEN_PAUSES)
        return max(1, min(int(wanted), _MOST_STEPS_BETWEEN_PAUSES))

    next_pause = 0
    for state in training.run():
        seat.progress.advance(name, state.step, steps, describe_losses(state.curve))
        if state.step >= next_pause:
            pauses.append((state.step, time.monotonic()))
            try:
                # Here the ranks also agree to stop, if any of them has had a signal.
                next_pause = state.step + seat.replicas.on_leader(pause)
            except Stopped:
                if seat.replicas.is_leader:
                    with suppress(DiskFullError):  # all ranks must leave for the same reason
                        save()
                        seat.progress.finish(name, f"stopped, and saved after step {state.step}")
                raise
    if trainer.state.step > first_step:
        # Time only the later half, since the first steps include loading and warming up.
        half = [point for point in pauses if 2 * point[0] <= first_step + trainer.state.step][-1]
        attempts[-1]["steps_a_second"] = float(f"{_pace(half, (trainer.state.step, time.monotonic())):.4g}")
    return attempts, history["seconds"]


def describe_losses(curve: list[dict[str, float]]) -> str:
    return f"({', '.join(f'{k} loss {v:.3f}' for k, v in curve[-1].items() if k != 'step')})" if curve else ""


def _pace(earlier: tuple[int, float], later: tuple[int, float]) -> float:
    """Return the steps a second between two (step, time) pairs."""
    return (later[0] - earlier[0]) / (later[1] - earlier[1])


def _resume(training: SupervisedTraining, path: Path) -> dict[str, Any]:
    import torch

    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, and does not read them
            if archive.testzip():
                raise zipfile.BadZipFile
        saved = torch.load(path, map_location="cpu", weights_only=True)
        training.trainer.load_state_dict(saved.pop("trainer"))
    except (OSError, RuntimeError, EOFError, KeyError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile):
        raise InputError(f"the checkpoint {path} is damaged. Delete it to train this member from the start.") from None
    return saved
