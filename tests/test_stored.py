"""Runs that were saved earlier, from synthetic data, still open and give the same numbers. See stored/make.py."""

import json
import shutil
import tomllib

import h5py
import numpy as np
import pytest
import xarray as xr
from helpers import ROOT, damage, times_below

import hpcml
from hpcml import InputError
from hpcml.data.shards.reader import Shards

MODELS = {
    "events": ["tree", "logreg"],
    "fields": ["ridge", "deepesd"],
    "storms": ["catboost", "twopart"],
    "ladder": ["cgp", "gan"],
}
ROW = ["model", "member", "split", "variable", "metric"]
REFUSAL = r"has format 2, and this hpcml reads up to 1\. Upgrade hpcml"
CLOSE = {"rtol": 1e-3, "atol": 1e-4}  # another processor rounds single precision otherwise

pytestmark = pytest.mark.parametrize("task", MODELS)


@pytest.fixture
def run(task, tmp_path):
    shutil.unpack_archive(ROOT / f"tests/stored/{task}-format1.zip", tmp_path)
    return hpcml.open_run(tmp_path / "run")


def predictors(run, task):
    if task == "ladder":
        fine = xr.load_dataset(run.path.parent / "data/synthetic_current.nc")
        return fine.coarsen(x=4, y=4).mean()
    return run.experiment.predictors.files


def make_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))


def test_predictions_are_those_of_the_day_it_was_saved(run, task):
    shutil.rmtree(run.path / "shards")
    for model in MODELS[task]:
        saved = run.predictions(model).drop_vars("event", errors="ignore")
        found = run.predict(predictors(run, task), model).sel(time=saved.time)
        for name, values in saved.data_vars.items():
            if values.dtype.kind == "f":
                assert values.std() > 0
                np.testing.assert_allclose(found[name], values, **CLOSE, err_msg=f"{model}: {name}")


def test_its_shards_and_members_are_taken_as_they_are_and_give_the_same_scores(run, task):
    saved = run.scores()
    if task == "storms":
        # The archive cross-fits on fifths of its one fold's cases, and hpcml on whole days. That moves the calibrated
        # validation probabilities, and with them the blend's weights and the thresholds.
        unmoved = "split == 'test' and model != 'blend' and metric not in ['ets', 'f1', 'recall']"
        saved = saved.query(f"model == 'climatology' or ({unmoved})")
    saved = saved.set_index(ROW).value
    products = [*run.path.glob("shards/*/*.h5"), *run.path.glob("members/**/weights.safetensors")]
    written = [path.stat().st_mtime_ns for path in products]
    scored = (run.path / "scores.csv").stat().st_mtime_ns
    found = hpcml.run(run.experiment, run.path, stages=["evaluate"]).scores().set_index(ROW).value
    assert saved.count() > 20
    assert (run.path / "scores.csv").stat().st_mtime_ns > scored  # by today's method
    np.testing.assert_allclose(found[saved.index], saved, **CLOSE)
    assert [path.stat().st_mtime_ns for path in products] == written
    assert {member.state for member in run.status().members.values()} == {"done"}


def test_it_keeps_the_defaults_that_it_was_made_with(run, task):
    """Its members do not record which settings were defaults, so this fails once one of those changes."""
    settings = tomllib.loads((run.path / "experiment.toml").read_text())
    chosen = ("steps", "batch", "trees", "patch", "width", "draws", *["lr"] * (task == "ladder"))
    settings["models"] = {
        name: {k: v for k, v in table.items() if k in chosen} for name, table in settings["models"].items()
    }
    before = times_below(run.path / "members")
    hpcml.run(hpcml.Experiment.from_dict(settings, run.path), run.path, stages=["train"])
    assert {name: time for name, time in before.items() if "recipe" not in name}.items() <= times_below(
        run.path / "members"
    ).items()


def test_damaged_weights_get_no_checksum(run, task):
    if task == "ladder":
        pytest.skip("its members store no predictions to compare with")
    weights = run.path / f"members/{MODELS[task][1]}/0/weights.safetensors"
    damage(weights, "zeroed")
    with pytest.raises(InputError, match="no longer gives the predictions"):
        hpcml.run(run.experiment, run.path)
    weights.unlink()
    assert not hpcml.run(run.experiment, run.path, stages=["train"]).failures


def test_shards_give_what_plain_hdf5_holds(run):
    folder = run.path / "shards/source"
    shards, first = Shards(folder), 0
    for part in shards.manifest.parts:
        with h5py.File(folder / part.file) as file:
            x, days = file["x"][:], file["time"][:]
        rows, first = first + np.arange(len(x)), first + len(x)
        np.testing.assert_array_equal(shards.raw(rows).ravel(), x.ravel())
        np.testing.assert_array_equal(shards.days[rows], days)
    assert shards.days[0] >= np.datetime64("2001-05-01").astype(int)
    assert shards.days[-1] <= np.datetime64("2001-06-20").astype(int)


@pytest.mark.parametrize("record", ["run.json", "shards/source/manifest.json", "members/**/recipe.json"])
def test_a_newer_format_is_refused_and_kept_even_with_force(run, record):
    experiment, newer = run.experiment, next(run.path.glob(record))
    make_newer(newer)
    with pytest.raises(InputError, match=REFUSAL):
        hpcml.run(experiment, run.path, force=True)
    assert json.loads(newer.read_text())["format"] == 2


def test_a_member_of_a_newer_format_does_not_predict(run, task):
    model = MODELS[task][1]
    make_newer(next(run.path.glob(f"members/{model}/**/recipe.json")))
    with pytest.raises(InputError, match=REFUSAL):
        run.predict(predictors(run, task), model)
