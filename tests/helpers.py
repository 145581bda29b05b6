import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from safetensors.numpy import load_file

from hpcml.data.predictors.source import PredictorSource
from hpcml.experiment.sections import Predictors

ROOT = Path(__file__).parents[1]
GPU = pytest.param("cuda:0", marks=pytest.mark.gpu)
HPCML = [sys.executable, "-m", "hpcml"]
QUICK = {
    "split.train": ["2001", "2002"],
    "split.test": ["2003", "2003"],
    "train.models": ["nls-eof", "tree", "lenet"],
    "models.lenet.steps": 30,
    "models.tree.trees": 20,
}
TREES = {"train.models": ["tree"], "train.members": 2, "models.tree.trees": 5}


def has_mpi():
    return shutil.which("mpirun") and importlib.util.find_spec("mpi4py")


def command(*arguments, launcher=(), status=0, cwd=None):
    line = [*launcher, *HPCML, *map(str, arguments)]
    result = subprocess.run(line, capture_output=True, text=True, timeout=300, cwd=cwd, stdin=subprocess.DEVNULL)
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def sets(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def weights(run, member):
    return load_file(Path(run, "members", member, "weights.safetensors"))


def provenance(run, member):
    return json.loads(Path(run, "members", member, "provenance.json").read_text())


def assert_same_arrays(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)


def stored(run, resolution="source"):
    """The manifest and arrays of a run's shards, read with h5py alone."""
    folder = Path(run, "shards", resolution)
    manifest = json.loads((folder / "manifest.json").read_text())
    arrays = {name: [] for name in ("x", "y", "time")}
    for part in manifest["parts"]:
        with h5py.File(folder / part["file"]) as file:
            for name, pieces in arrays.items():
                pieces.append(file[name][:])
    return manifest, {name: np.concatenate(pieces) for name, pieces in arrays.items()}


def files_below(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def times_below(folder):
    """A file that is replaced gets another inode, whatever its times."""
    found = {str(path.relative_to(folder)): path.stat() for path in folder.rglob("*") if path.is_file()}
    return {name: (status.st_ino, status.st_mtime_ns) for name, status in found.items()}


def damage(path, way):
    """The file keeps its time. Returns what is left of it."""
    content, status = path.read_bytes(), path.stat()
    if way == "deleted":
        return path.unlink()
    third = len(content) // 3
    left = {"zeroed": content[:-third] + bytes(third), "truncated": content[:-third], "emptied": b""}[way]
    assert left != content
    path.write_bytes(left)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return left


def edit_json(path, changes):
    """None removes a key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if changes.get(key, "") is not None}))


def day_numbers(first, last):
    return pd.date_range(first, last).values.astype("datetime64[D]").astype(int)


def fields(start="2001-06-01", days=4, freq="h", name="t", lat=(40, 41, 42), lon=(-2, -1, 0, 1), **attributes):
    """Seeded synthetic values between 0 and 1."""
    times = pd.date_range(start, pd.Timestamp(start) + pd.Timedelta(days=days), freq=freq, inclusive="left")
    values = np.random.default_rng(0).random((len(times), len(lat), len(lon)))
    coordinates = {"time": times, "lat": np.array(lat, float), "lon": np.array(lon, float)}
    return xr.Dataset({name: (("time", "lat", "lon"), values, {"units": "K", **attributes})}, coordinates)


def source(folder, *datasets, variables=("t",), **settings):
    paths = [Path(folder, f"{number}.nc") for number in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.to_netcdf(path)
    return PredictorSource(paths, Predictors(files=["unused"], variables=list(variables), **settings))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
