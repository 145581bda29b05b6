"""Claims, by which workers on a shared file system make sure that only one does each unit.

A unit's claims are numbered files, made with `os.link`, which is atomic on NFS too. The highest number
counts. Files are emptied and never removed, so of two workers that find a claim free, only one can make
the next number.
"""

import json
import os
import socket
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil

from hpcml.scheduler import JobStep
from hpcml.store import atomic, fresh


@dataclass(frozen=True)
class Holder:
    host: str
    pid: int
    started: float  # tells a process from a later one with the same number
    step: JobStep | None = None

    @classmethod
    def this_process(cls) -> "Holder":
        return cls(socket.gethostname(), os.getpid(), _start_time(psutil.Process()), JobStep.current())

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Holder":
        step = fields.get("step")
        return cls(str(fields["host"]), int(fields["pid"]), float(fields["started"]), step and JobStep(**step))

    def __str__(self) -> str:
        return f"job {self.step.job} on {self.host}" if self.step else f"process {self.pid} on {self.host}"

    def is_here(self) -> bool:
        return self.host == socket.gethostname()

    def is_beside_this_process(self) -> bool:
        """Tell whether the holder runs on this machine and, under Slurm, in the same job step."""
        return self.is_here() and self.step == JobStep.current()

    def is_gone(self) -> bool:
        """Tell whether the holder has ended for certain, as this machine's process table or Slurm shows."""
        if not self.is_here():
            return bool(self.step and self.step.is_over())
        try:
            process = psutil.Process(self.pid)
            return process.status() == psutil.STATUS_ZOMBIE or abs(_start_time(process) - self.started) > 2
        except (psutil.NoSuchProcess, ValueError, OverflowError):
            return True


def _start_time(process: psutil.Process) -> float:
    """Seconds after boot, which a corrected clock does not move."""
    return round(process.create_time() - psutil.boot_time(), 2)


@dataclass(frozen=True)
class Claim:
    folder: Path

    def holder(self) -> Holder | None:
        """Who took the claim last and has not released it, living or not."""
        return self._latest()[1]

    def living_holder(self) -> Holder | None:
        holder = self.holder()
        return holder if holder and not holder.is_gone() else None

    def take(self) -> bool:
        number, holder = self._latest()
        if holder and not holder.is_gone():
            return False
        path = self.folder / str(number + 1)
        with atomic.draft(path) as draft:
            draft.write_text(json.dumps(asdict(Holder.this_process()) | {"claim": str(self.folder)}), encoding="utf-8")
            try:
                os.link(draft, path)
            except FileExistsError:
                # NFS can report this for a link that it did make, when its first reply was lost.
                return draft.stat().st_nlink == 2
        return True

    def release(self) -> None:
        # Truncating needs no free space, so this works on a full disk.
        if number := self._latest()[0]:  # the user may have deleted it
            os.truncate(self.folder / str(number), 0)

    def _latest(self) -> tuple[int, Holder | None]:
        """Return the latest claim's number and holder. A garbled claim, or one copied with its run, has no holder."""
        names = (path.name for path in self.folder.iterdir()) if fresh.exists(self.folder) else ()
        number = max((int(name) for name in names if name.isdecimal() and name == str(int(name))), default=0)
        fields = atomic.read_json(self.folder / str(number)) if number else {}
        if fresh.is_another_folder(fields.get("claim"), self.folder):
            return number, None
        try:
            return number, Holder.from_json(fields)
        except (KeyError, TypeError, ValueError):
            return number, None
