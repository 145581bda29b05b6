"""Whether Horovod is installed, and built for this torch."""

import importlib.util
import json
from pathlib import Path

from hpcml.errors import InputError

REBUILD = 'Run slurm/install_horovod.sh, or set train.backend = "torch".'


def uses_horovod(wanted: str) -> bool:
    return wanted == "horovod" or (wanted == "auto" and importlib.util.find_spec("horovod") is not None)


def check_horovod() -> None:
    """Refuse a Horovod that is missing or built for another torch. It would only warn, and might then crash."""
    import torch

    if not ((package := importlib.util.find_spec("horovod")) and package.origin):
        raise InputError(f"Horovod is not installed. {REBUILD}")
    built_for = json.loads(Path(package.origin).with_name("metadata.json").read_text()).get("pytorch")
    if built_for != torch.__version__:
        raise InputError(f"Horovod was built for torch {built_for}, and this is torch {torch.__version__}. {REBUILD}")
    try:
        from horovod.torch import cuda_built  # Horovod hides a failed load, and only lacks its functions
    except (ImportError, OSError) as error:
        raise InputError(f"Horovod does not load ({error}). {REBUILD}") from None
    if torch.cuda.is_available() and not cuda_built():
        raise InputError(f"Horovod was built without CUDA, so it cannot sum on the GPUs. Load CUDA's module. {REBUILD}")
