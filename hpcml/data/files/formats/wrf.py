"""The output of WRF, which has its times as text and its totals since the start of the simulation."""

from datetime import datetime
from pathlib import Path

import numpy as np
import xarray as xr

from hpcml.data.quantities.names import RUNNING_SINCE
from hpcml.errors import InputError

_TIME = {"standard_name": "time", "units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
_RAIN = {
    "RAINC": "convective_precipitation_amount",
    "RAINNC": "stratiform_precipitation_amount",
    "RAINSH": "shallow_convective_precipitation_amount",
    "PREC_ACC_C": "convective_precipitation_amount",
    "PREC_ACC_NC": "stratiform_precipitation_amount",
}


def as_cf(path: Path, dataset: xr.Dataset) -> xr.Dataset:
    """Give WRF output a CF time axis and attributes. Any other dataset is returned unchanged."""
    if "Times" not in dataset.variables or dataset["Times"].dims != ("Time",):
        return dataset
    texts = dataset["Times"].values.astype(str)
    try:
        dates = np.array([datetime.strptime(text, "%Y-%m-%d_%H:%M:%S") for text in texts], "datetime64[s]")
    except ValueError:
        raise InputError(f"{path}: 'Times' holds text that is no date, as in a file that WRF did not finish.") from None
    time = xr.Variable("Time", dates.astype(np.int64), _TIME)
    dataset = dataset.drop_vars(["Times", "XTIME"], errors="ignore").assign_coords(Time=time)
    start = str(dataset.attrs.get("SIMULATION_START_DATE", "its start"))
    for name, variable in dataset.variables.items():
        about = variable.attrs
        about.setdefault("long_name", str(about.get("description", "")).strip().lower() or str(name))
        if name in _RAIN:
            about["standard_name"] = _RAIN[str(name)]
        is_running = name in (*_RAIN, "SFROFF", "UDROFF") or about["long_name"].startswith("accumulated")
        if is_running and "_ACC_" not in str(name):  # those begin anew at each output
            about |= {RUNNING_SINCE: start, "cell_methods": "time: sum"}
            bucket = dataset.attrs.get("BUCKET_MM" if name in _RAIN else "BUCKET_J", 0)
            if bucket > 0 and f"I_{name}" in dataset.variables:
                about["bucket"] = f"I_{name} * {bucket:g}"
    return dataset
