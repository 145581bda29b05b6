"""From NetCDF files to trained, scored ensembles."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hpcml.api import Experiment, InputError, Run, inspect, open_run, run, submit
    from hpcml.cluster.tasks import MemberTask
    from hpcml.energy_budget.comparison import budget

__version__ = "0.4.0"
__all__ = ["Experiment", "InputError", "MemberTask", "Run", "budget", "inspect", "open_run", "run", "submit"]

_HOMES = {"MemberTask": "hpcml.cluster.tasks", "budget": "hpcml.energy_budget.comparison"}


def __getattr__(name: str) -> Any:
    """Loads the API on first use, so that importing one model or score brings in nothing else."""
    if name not in __all__:
        raise AttributeError(f"module 'hpcml' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES.get(name, "hpcml.api")), name)
