"""Writing a safetensors file in pieces, which its library cannot do: an index in JSON, then the bare arrays."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hpcml.store import atomic
from hpcml.store.versions import FORMAT_VERSION


def write_in_pieces(path: Path, layout: Mapping[str, np.ndarray], pieces: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Write arrays whose rows arrive in `pieces`. `layout` has a stand-in with each array's whole shape and type."""
    index: dict[str, Any] = {"__metadata__": {"format_version": str(FORMAT_VERSION)}}
    filled, end = {}, 0
    for name, like in sorted(layout.items(), key=lambda item: -item[1].itemsize):  # so that all are aligned
        kind = f"{like.dtype.kind.upper()}{8 * like.itemsize}"
        index[name] = {"dtype": kind, "shape": like.shape, "data_offsets": [end, end + like.nbytes]}
        filled[name], end = end, end + like.nbytes
    header = json.dumps(index).encode()
    header += b" " * (-len(header) % 8)
    with atomic.writing(path) as temporary, temporary.open("wb") as file:
        start = file.write(len(header).to_bytes(8, "little") + header)
        for piece in pieces:
            for name, values in piece.items():
                file.seek(start + filled[name])
                filled[name] += file.write(np.ascontiguousarray(values, layout[name].dtype.newbyteorder("<")).data)
        if uneven := [name for name in layout if filled[name] != index[name]["data_offsets"][1]]:
            raise ValueError(f"the pieces of {uneven[0]} do not add up to its shape")
