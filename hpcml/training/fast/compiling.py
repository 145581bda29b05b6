"""Compiling a kernel with Numba, once for each installation."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES


def cached(decorator: Callable[..., Any], signature: Any, function: Any, **options: Any) -> Any:
    # This names the cache's files, or a race or a failed write could leave the code of another processor or version.
    made_from = Path(function.__code__.co_filename).read_bytes() + f"{numba.__version__} {FEATURES}".encode()
    function.__qualname__ = f"{function.__name__.lstrip('_')}_{zlib.crc32(made_from):x}"
    try:
        return decorator(signature, cache=True, error_model="numpy", _nrt=False, **options)(function)
    except Exception:  # the cache is damaged, or has nowhere to go; any other error comes again
        return decorator(signature, error_model="numpy", _nrt=False, **options)(function)
