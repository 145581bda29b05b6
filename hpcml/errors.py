"""The ways in which work ends early without being a bug."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The user's settings or files are refused. The message names the cause and the remedy."""

    exit_status = 2
    is_echo = False  # true on the ranks of a group that raise it only so as to stop with their leader


class SlurmError(InputError):
    """One of Slurm's commands failed."""


class DiskFullError(InputError):
    """The disk is full. It ends the whole run, since all other work would also fail after using its compute time."""

    exit_status = 1


class UnfinishedError(InputError):
    """The jobs of a run have ended, and work is left."""

    exit_status = 1


class Stopped(SystemExit):
    """A signal asked the work to end, and what could be saved is saved."""

    exit_status = 3

    def __init__(self, code: int = exit_status) -> None:
        super().__init__(code)


class MemberError(RuntimeError):
    """One member is unusable, for a reason on which all of its ranks agree."""


class MemberWarning(UserWarning):
    """A run ended with members that failed."""


@contextmanager
def naming(where: object) -> Iterator[None]:
    """Prefix the message of any `InputError` raised inside with `where`, a file or a setting."""
    try:
        yield
    except DiskFullError:
        raise
    except InputError as refusal:
        raise InputError(f"{where}: {refusal}") from None


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """A message that refuses `name` and suggests a valid one, if any is near."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    if not by_lower_case:
        return f"unknown {kind} '{name}'; there are none."
    typed = name.lower()
    least_likeness = 0.5 if len(typed) == 2 else 0.7  # one slip is half of a name of two letters
    longer = sorted((choice for choice in by_lower_case if typed and choice.startswith(typed)), key=len)
    near = difflib.get_close_matches(typed, by_lower_case, n=1, cutoff=least_likeness) or longer
    suggestion = f" Did you mean '{by_lower_case[near[0]]}'?" if near else ""
    choices = sorted(by_lower_case.values())
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return f"unknown {kind} '{name}'.{suggestion} Valid: {listed}."
