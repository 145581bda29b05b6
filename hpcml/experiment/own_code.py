"""A user's own functions, named as `file.py:function` or `package.module:function`.

A run knows such code by the digest of its file. It is executed only once the user has named that file in this process,
in an experiment or to `predict`, and never because a run folder does.
"""

import hashlib
import importlib
import importlib.util
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from hpcml.errors import InputError

KEYS = ("base", "loss")  # the settings that can name a function

_allowed: dict[str, str] = {}  # from a digest to the file or module that has it
_loaded: dict[str, ModuleType] = {}


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(.+\.py|[\w.]+):\w+", value))


def source_of(reference: str) -> str:
    return reference.rpartition(":")[0]


def anchored(reference: str, folder: Path) -> str:
    return str(folder / Path(reference).expanduser()) if source_of(reference).endswith(".py") else reference


def absolute(source: str) -> str:
    return str(Path(source).expanduser().resolve()) if source.endswith(".py") else source


def among(reference: str, sources: list[str]) -> str:
    """The same function in the one of `sources` that has the path of its file, or else its name."""
    source, _, name = reference.rpartition(":")
    namesakes = [one for one in sources if Path(one).name == Path(source).name]
    return f"{min(namesakes, key=lambda one: one != absolute(source), default=source)}:{name}"


def allow(source: str) -> str:
    """Returns the digest of the file or module."""
    try:
        spec = None if source.endswith(".py") else importlib.util.find_spec(source)
        digest = hashlib.sha256(Path(spec.origin if spec and spec.origin else source).read_bytes()).hexdigest()[:16]
    except (OSError, ImportError, ValueError):
        raise InputError(f"there is no file or module {source}.") from None
    _allowed[digest] = source
    return digest


def function(settings: Mapping[str, Any], key: str) -> Callable[..., Any]:
    """From a member's settings, which have the reference under `key` and its digest under `<key> contents`."""
    reference, digest = settings[key], settings[f"{key} contents"]
    if digest not in _loaded:
        if digest not in _allowed or allow(_allowed[digest]) != digest:
            raise InputError(
                f"the model was trained with {reference}, and a run's folder executes no code. Name that file, "
                f"exactly as it was then: --code {source_of(reference)}"
            )
        _loaded[digest] = _execute(_allowed[digest], digest)
    if not callable(found := getattr(_loaded[digest], reference.rpartition(":")[2], None)):
        raise InputError(f"{_allowed[digest]} has no function '{reference.rpartition(':')[2]}'.")
    return found


def _execute(source: str, digest: str) -> ModuleType:
    try:
        if not source.endswith(".py"):
            return importlib.import_module(source)
        module = sys.modules[f"_own_{digest}"] = ModuleType(f"_own_{digest}")
        module.__file__ = source
        sys.path.append(str(Path(source).parent))  # last, so that its neighbours hide no library
        # Python's own loader would trust its cached bytecode after an edit within the same second.
        exec(compile(Path(source).read_bytes(), source, "exec"), vars(module))
        return module
    except Exception as error:
        raise InputError(f"{source} cannot be loaded: {type(error).__name__}: {error}") from error
