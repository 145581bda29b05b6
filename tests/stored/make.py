"""Make the stored runs: python tests/stored/make.py TASK...

Each archive has synthetic files in data/ and their finished run in run/. They stand for runs that users already
have, so add archives for a new format, and never remake one to let a test pass. Those of events, fields and storms
were made by hpcml 0.2.0, with `git archive 7582a0a hpcml` unpacked on PYTHONPATH.
"""

import os
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import xarray as xr

import hpcml
from hpcml.store.versions import FORMAT_VERSION

YEAR = range(2001, 2002)
DAYS = {"split.train": ["2001-05-01", "2001-06-10"], "split.test": ["2001-06-11", "2001-06-20"]}
FEW_STEPS = {"train.members": 1, "train.steps": 20, "train.batch": 4, "train.workers": 1}
# The arguments of each task's demo, and the changes to its experiment.
TASKS = {
    "events": (
        (YEAR, (3, 3)),
        DAYS | {"train.models": ["tree", "logreg"], "train.trees": 5, "predictors.variables": ["cape", "tcw"]},
    ),
    "fields": ((YEAR, (4, 4), (5, 5)), DAYS | {"train.models": ["ridge", "deepesd"]}),
    "storms": ((YEAR, (3, 4)), DAYS | {"train.models": ["catboost", "twopart"], "train.trees": 5, "train.patch": 3}),
    "ladder": (
        (16,),
        {
            "rungs": [{"km": 12}, {"km": 3, "files": "synthetic_current.nc"}],
            "climates": {},
            "split": {"train": ["2001-06-01", "2001-06-12"], "test": ["2001-06-13", "2001-06-16"]},
            "train.width": 4,
            "train.draws": 2,
        },
    ),
}


def keep_days_until(last, path):
    dataset = xr.load_dataset(path)
    dataset.sel({name: slice(last) for name in ("time", "valid_time") if name in dataset.dims}).to_netcdf(path)


def make(task, folder):
    arguments, changes = TASKS[task]
    data, run = folder / "data", folder / "run"
    demo = import_module(f"hpcml.tasks.{task}.demo").write(data, *arguments)
    for unused in ("synthetic_warmer.nc", "synthetic_truth.nc"):
        (data / unused).unlink(missing_ok=True)
    for path in data.glob("*.nc"):
        keep_days_until("2001-06-16" if task == "ladder" else "2001-06-20", path)
    experiment = hpcml.Experiment.load(demo, FEW_STEPS | changes)
    assert not hpcml.run(experiment, run, stages=["train", "evaluate"]).failures

    # Nothing may tell where it was made.
    shutil.rmtree(run / "claims")
    (run / "inputs.json").unlink()
    demo.unlink()
    for path in (*run.rglob("*.json"), run / "experiment.toml"):
        path.write_text(path.read_text().replace(str(data), os.path.relpath(data, run)))
    assert not [path for path in folder.rglob("*.*") if bytes(folder) in path.read_bytes()]
    shutil.make_archive(str(Path(__file__).with_name(f"{task}-format{FORMAT_VERSION}")), "zip", folder)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            make(name, Path(scratch).resolve())
