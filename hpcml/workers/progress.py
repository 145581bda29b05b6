"""Telling the user what is going on: bars on a terminal, plain lines in a log."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hpcml.errors import DiskFullError, Stopped

_LOG_EVERY_SECONDS = 30
_RELAY_EVERY_SECONDS = 0.2
_RELAY_MARK = "hpcml-progress "


class Progress:
    """Shows nothing, which suits all ranks but the leader. Subclasses show the progress."""

    def note(self, text: str) -> None:
        pass

    def advance(self, item: str, done: int, total: int, detail: str = "") -> None:
        pass

    def finish(self, item: str, text: str) -> None:
        self.note(f"{item}: {text}")

    def halt(self, full_disk: str | None) -> None:
        """Stop the run, because a worker process has had a signal or has found the disk full."""
        raise DiskFullError(full_disk) if full_disk else Stopped

    def receive(self, line: str) -> None:
        """Show a line of a worker process's output."""
        if line.startswith(_RELAY_MARK):
            method, arguments = json.loads(line.removeprefix(_RELAY_MARK))
            getattr(self, method)(*arguments)
        elif line.strip():
            self.note(line.rstrip())


class Log(Progress):
    def __init__(self) -> None:
        self._last_line: dict[str, float] = {}

    def note(self, text: str) -> None:
        sys.stderr.write(f"{time.strftime('%H:%M:%S')} {text}\n")
        sys.stderr.flush()

    def advance(self, item: str, done: int, total: int, detail: str = "") -> None:
        now = time.monotonic()
        if now - self._last_line.setdefault(item, now) >= _LOG_EVERY_SECONDS:
            self._last_line[item] = now
            self.note(f"{item}: {done} of {total} {detail}".rstrip())


class Bars(Progress):
    def __init__(self) -> None:
        from rich import console, progress

        self.display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self._bars: dict[str, progress.TaskID] = {}

    def note(self, text: str) -> None:
        self.display.console.print(text, markup=False, highlight=False, emoji=False)

    def advance(self, item: str, done: int, total: int, detail: str = "") -> None:
        if item not in self._bars:
            self._bars[item] = self.display.add_task(item, total=total, completed=done, detail=detail)
        self.display.update(self._bars[item], completed=done, total=total, detail=detail)

    def finish(self, item: str, text: str) -> None:
        if item in self._bars:
            self.display.remove_task(self._bars.pop(item))
        super().finish(item, text)


class Relay(Progress):
    """In a worker process: passes everything to the parent's `receive` through standard output."""

    def __init__(self) -> None:
        self._last_advance = 0.0

    def note(self, text: str) -> None:
        self._send("note", text)

    def advance(self, item: str, done: int, total: int, detail: str = "") -> None:
        if time.monotonic() - self._last_advance >= _RELAY_EVERY_SECONDS:
            self._last_advance = time.monotonic()
            self._send("advance", item, done, total, detail)

    def finish(self, item: str, text: str) -> None:
        self._send("finish", item, text)

    def halt(self, full_disk: str | None) -> None:
        self._send("halt", full_disk)

    def _send(self, method: str, *arguments: Any) -> None:
        sys.stdout.write(f"{_RELAY_MARK}{json.dumps([method, arguments])}\n")
        sys.stdout.flush()


def size(count: float) -> str:
    """Give a number of bytes to two digits."""
    unit, factor = ("GB", 1e9) if count >= 1e9 else ("MB", 1e6) if count >= 1e6 else ("kB", 1e3)
    return f"{float(f'{count / factor:.2g}'):,g} {unit}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{round(seconds / 60)} min"


@contextmanager
def showing(is_leader: bool) -> Iterator[Progress]:
    if is_leader and sys.stderr.isatty():
        bars = Bars()
        with bars.display:
            yield bars
    else:
        yield Log() if is_leader else Progress()
