"""A user's own functions, named as `file.py:function` or `package.module:function`.

A run knows such code by the digest of its file. It is executed only where the user has named that file, in an
experiment or to `predict`, and never because a run folder does.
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


def is_reference(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"(.+\.py|[\w.]+):\w+", value))


def source_of(reference: str) -> str:
    return reference.rpartition(":")[0]


def anchored(reference: str, folder: Path) -> str:
    return str(folder / Path(reference).expanduser()) if source_of(reference).endswith(".py") else reference


def absolute(source: str) -> str:
    return str(Path(source).expanduser().resolve()) if source.endswith(".py") else source


def among(reference: str, sources: list[str]) -> str:
    """Point the reference at the one of `sources` that has the same path, or else the same file name."""
    source, _, name = reference.rpartition(":")
    namesakes = [named for named in sources if Path(named).name == Path(source).name]
    return f"{min(namesakes, key=lambda named: named != absolute(source), default=source)}:{name}"


def digest_of(source: str) -> str:
    try:
        spec = None if source.endswith(".py") else importlib.util.find_spec(source)
        return hashlib.sha256(Path(spec.origin if spec and spec.origin else source).read_bytes()).hexdigest()[:16]
    except (OSError, ImportError, ValueError):
        raise InputError(f"there is no file or module {source}.") from None


def function(reference: str, digest: str, named: Mapping[str, str]) -> Callable[..., Any]:
    """Load a function from the one of the `named` files or modules whose contents have this digest."""
    sources = (source for source, known in named.items() if known == digest and digest_of(source) == digest)
    if not (source := next(sources, None)):
        raise InputError(
            f"the model was trained with {reference}, and a run's folder executes no code. Name that file, "
            f"exactly as it was then: --code {source_of(reference)}"
        )
    module = sys.modules.get(f"_own_{digest}") or _execute(source, digest)
    if not callable(found := getattr(module, reference.rpartition(":")[2], None)):
        raise InputError(f"{source} has no function '{reference.rpartition(':')[2]}'.")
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
        sys.modules.pop(f"_own_{digest}", None)
        raise InputError(f"{source} cannot be loaded: {type(error).__name__}: {error}") from error
