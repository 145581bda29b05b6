"""Named arrays in a safetensors file, which holds no code."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hpcml.store import atomic, fresh
from hpcml.store.checksums import damage_of
from hpcml.store.versions import FORMAT_VERSION


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        if fresh.exists(path):
            return load_file(path)
    except SafetensorError:
        pass
    raise damage_of(path)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # safetensors stores an array's memory as it lies, whatever its strides.
    ordered = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    with atomic.writing(path) as temporary:
        temporary.write_bytes(save(ordered, {"format_version": str(FORMAT_VERSION)}))
