"""A member depends on its training values and its parsed settings, and on nothing else."""

import json
import os
import shutil
from dataclasses import replace

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import QUICK, TREES, edit_json, files_below, stored, times_below
from hypothesis import given
from hypothesis import strategies as st

import hpcml
from hpcml import Experiment, InputError
from hpcml.data.shards import digests
from hpcml.errors import MemberWarning
from hpcml.models.table import MODELS
from hpcml.pipeline.apply import scenarios
from hpcml.pipeline.execution import Share, execute
from hpcml.pipeline.plan import Queued
from hpcml.pipeline.planning import found_by, preview
from hpcml.pipeline.preprocess import data_recipes
from hpcml.store.folder import RunFolder
from hpcml.tasks.events import demo
from hpcml.tasks.fields import demo as fields
from hpcml.tasks.ladder import demo as ladder
from hpcml.workers.progress import Progress

ONE_YEAR = "synthetic_era5_2002.nc"


@pytest.fixture
def data(small, tmp_path):
    """A copy of the input files, to be changed."""
    return shutil.copytree(small.parent, tmp_path / "data")


@pytest.fixture
def begun(data, trees):
    """A finished run that last saw the files in `data`."""
    hpcml.run(load(data), trees)
    return trees


def load(data, **changes):
    return Experiment.load(data / "demo.toml", QUICK | TREES | {k.replace("__", "."): v for k, v in changes.items()})


def training_times(run):
    return {name: time for name, time in times_below(run / "members").items() if "weights" in name or "prov" in name}


def download(data):
    """A year outside both splits."""
    demo.write(data.parent / "nightly", range(2005, 2006), (5, 6))
    shutil.copy(data.parent / "nightly/synthetic_era5_2005.nc", data)


def warm(path):
    with netCDF4.Dataset(path, "a") as file:
        file["tcw"][100:200] = file["tcw"][100:200] + 5


def test_a_period_with_the_same_days_of_the_season_is_the_same(data, begun):
    before = training_times(begun)
    hpcml.run(load(data, split__train=["2001-05", "2002-08"]), begun)
    assert training_times(begun) == before


def test_a_purge_is_named_where_new_shards_would_lose_training_days(data, begun):
    (data / "synthetic_era5_2001.nc").unlink()
    with pytest.raises(InputError, match=r"now lack \d+ of the training samples. If files were deleted, restore"):
        hpcml.run(load(data, split__test=["2003-06", "2003-08"]), begun)


def test_whole_shards_outlast_their_predictors_though_the_catalogue_grows(data, begun):
    for path in data.glob("synthetic_era5_*.nc"):
        path.unlink()
    text = (catalogue := data / "synthetic_events.csv").read_text()
    catalogue.write_text(text + text.splitlines()[-1].replace("2003", "2009") + "\n")
    assert not hpcml.run(load(data, train__members=3), begun).failures


@given(st.integers(1, 9), st.integers(0, 9), st.integers(0, 2))
def test_a_digest_ignores_how_samples_are_cut_and_sees_one_value(cut, sample, variable):
    x, seeds = np.random.default_rng(0).random((10, 3, 2, 2), "f4"), digests.seeds_of(np.arange(10), {})
    whole = digests.of_predictors(x, seeds)
    assert (digests.of_predictors(x[:cut], seeds[:cut]) + digests.of_predictors(x[cut:], seeds[cut:]) == whole).all()
    assert (digests.of_predictors(x[::-1], seeds) != whole).all()
    x[sample, variable, 1, 1] += 1e-6
    assert np.flatnonzero(digests.of_predictors(x, seeds) != whole).tolist() == [variable]


@pytest.mark.parametrize("test", [["2003-06", "2003-07"], [["2001-05", "2001-05"], ["2003-05", "2003-06"]]])
def test_another_test_period_trains_nothing_and_scores_as_a_new_run(small, tmp_path, test):
    settings = {"split.train": ["2001-06", "2002"], "train.members": 2, "train.models": ["tree", "lenet"]}
    hpcml.run(Experiment.load(small, settings), tmp_path / "run", stages=["train", "evaluate"])
    before, other = training_times(tmp_path / "run"), Experiment.load(small, settings | {"split.test": test})
    found = hpcml.run(other, tmp_path / "run", stages=["evaluate"])
    assert training_times(found.path) == before
    expected = hpcml.run(other, tmp_path / "new", stages=["train", "evaluate"])
    pd.testing.assert_frame_equal(found.scores(), expected.scores(), check_exact=True)
    assert files_below(found.path / "shards").keys() == files_below(expected.path / "shards").keys()


def test_a_ladder_takes_another_test_period_too(tmp_path):
    settings = {"climates": {}, "rungs": [{"km": 6}, {"km": 3, "files": "synthetic_current.nc"}], "models": {}}
    settings |= {"train": {"models": ["cgp"], "members": 1}, "split": {"train": ["2001-07", "2001-08"]}}
    path, stages = ladder.write(tmp_path, 16), ["train", "evaluate"]
    first = hpcml.run(
        Experiment.load(path, settings | {"split.test": ["2001-09", "2001-09"]}), tmp_path / "run", stages=stages
    )
    before, other = training_times(first.path), Experiment.load(path, settings | {"split.test": ["2001-06", "2001-06"]})
    assert (
        hpcml.run(other, first.path, stages=stages)
        .scores()
        .equals(hpcml.run(other, tmp_path / "new", stages=stages).scores())
    )
    assert training_times(first.path) == before


def test_files_and_spellings_that_change_no_value_change_no_member_or_shard(data, trees):
    before, scores = training_times(trees), (trees / "scores.csv").read_text()
    parts = {name: time for name, time in times_below(trees / "shards").items() if name.endswith(".h5")}
    download(data)
    with netCDF4.Dataset(data / ONE_YEAR, "a") as file:
        file.history = "edited"
    hpcml.run(load(data), trees)
    where = [text.replace(" ", "") + ".0" for text in load(data).target.where]
    respelt = {"split__train": [["2001-01-01", "2001-06"], ["2001-07", "2002-12-31"]], "target__where": where}
    results = (trees / "results.json").stat().st_mtime_ns
    assert hpcml.run(load(data, **respelt), trees).status().is_finished
    assert (trees / "results.json").stat().st_mtime_ns == results
    assert training_times(trees) == before
    assert parts.items() <= times_below(trees / "shards").items()
    assert (trees / "scores.csv").read_text() == scores


def test_changed_training_values_are_refused_with_their_cost_and_nothing_is_lost(data, trees, capfd):
    before = files_below(trees)
    warm(data / ONE_YEAR)
    with pytest.raises(InputError, match=r"predictor files' contents changed.*discard 2 members, which took \d+ s"):
        hpcml.run(load(data), trees)
    kept = {name: content for name, content in before.items() if not name.startswith(("claims", "inputs"))}
    assert kept.items() <= files_below(trees).items()
    hpcml.run(load(data), trees, force=True)
    log = capfd.readouterr().err
    assert log.index("--force discards 2 members, which took") < log.index("tree/0: fitted")


def test_force_keeps_the_members_whose_predictors_are_as_before(data, tmp_path):
    two = {"train__models": ["tree", "dry"], "models__dry": {"base": "tree", "variables": ["cape"], "trees": 5}}
    hpcml.run(load(data, **two), tmp_path / "run", stages=["train"])
    before = training_times(tmp_path / "run")
    warm(data / ONE_YEAR)
    hpcml.run(load(data, **two), tmp_path / "run", stages=["train"], force=True)
    assert {name[:3] for name, _ in before.items() & training_times(tmp_path / "run").items()} == {"dry"}


def test_a_run_keeps_its_defaults_and_a_new_setting_makes_nothing_stale(data, tmp_path, monkeypatch):
    nls = {"train__models": ["lenet"], "train__members": 1}
    run = hpcml.run(load(data, **nls), tmp_path / "run", stages=["train"])
    before, row = training_times(run.path), MODELS["events"]["lenet"]
    later = replace(row, defaults={**row.defaults, "lr": 0.5, "betas": (0.5, 0.5), "huber": 1.0})
    monkeypatch.setitem(MODELS["events"], "lenet", later)
    assert hpcml.run(load(data, **nls), run.path, stages=["evaluate"]).experiment.models["lenet"].lr == 2e-3
    assert training_times(run.path) == before
    for change, message in [({"lr": 0.5}, "lr was 0.002 and is now 0.5"), ({"huber": 2}, "huber was null")]:
        with pytest.raises(InputError, match=message):
            hpcml.run(load(data, **nls, **{f"models__lenet__{key}": value for key, value in change.items()}), run.path)
    with pytest.raises(InputError, match='steps was 30 and is now "auto"'):  # what the user chose is no default
        hpcml.run(load(data, **nls, models={}), run.path)


def test_a_run_keeps_the_defaults_of_other_tables(data, tmp_path):
    first = hpcml.run(load(data, train__seed=7, predictors__day_start=3), tmp_path / "run", stages=["train"])
    defaults = json.loads((first.path / "run.json").read_text())["defaults"]
    edit_json(first.path / "run.json", {"defaults": defaults | {"train.seed": 7, "predictors.day_start": 3}})
    before = training_times(first.path)
    assert hpcml.run(load(data), first.path, stages=["train"]).experiment.train.seed == 7
    assert training_times(first.path) == before


@pytest.mark.parametrize("purged", ["synthetic_*", "*2003.nc"])
def test_whole_shards_outlast_their_inputs(data, begun, purged, capfd):
    shards = files_below(begun / "shards/source")
    for path in data.glob(purged):
        path.unlink()
    more = load(data, train__members=3, train__models=["tree", "logreg"], models__logreg__steps=5)
    assert hpcml.run(more, begun, force=True).predictions("logreg").sizes == {"time": 123, "member": 3}
    assert files_below(begun / "shards/source") == shards
    assert "input files are gone, so the shards are used as they are" in capfd.readouterr().err
    with pytest.raises(InputError, match=r"no file matches|there is no file"):
        hpcml.run(load(data, predictors__files="misspelt*.nc"), begun)
    assert not hpcml.run(begun / "experiment.toml", begun).failures


def test_missing_test_files_do_not_shorten_the_test_period_in_silence(data, begun):
    download(data)
    year = xr.load_dataset(data / "synthetic_era5_2003.nc")
    year.isel(valid_time=slice(1000)).to_netcdf(data / "synthetic_era5_2003.nc")
    before = training_times(begun)
    with pytest.raises(InputError, match=r"would lose \d+ test samples"):
        hpcml.run(load(data), begun)
    assert hpcml.run(load(data), begun, force=True).predictions("tree").sizes["time"] < 50
    assert training_times(begun) == before


def test_shards_of_an_earlier_reader_are_compared_with_the_files(data, trees, monkeypatch):
    from hpcml.data.predictors.source import PredictorSource

    before, read = training_times(trees), PredictorSource.read
    monkeypatch.setattr(data_recipes, "READER", data_recipes.READER + 1)
    hpcml.run(load(data), trees, stages=["evaluate"])
    assert training_times(trees) == before
    monkeypatch.setattr(data_recipes, "READER", data_recipes.READER + 1)
    monkeypatch.setattr(PredictorSource, "read", lambda *arguments: 1.01 * read(*arguments))
    with pytest.raises(InputError, match="this version of hpcml reads the files otherwise"):
        hpcml.run(load(data), trees)


@pytest.mark.parametrize("arrival", [download, lambda data: warm(data / ONE_YEAR)])
def test_a_queued_force_covers_only_what_was_stale_at_submission(data, trees, arrival):
    both = {"train__models": ["tree", "nls"], "models__nls__penalty": 1}
    hpcml.run(load(data, **both), trees, stages=["train"])
    before, changed = training_times(trees), load(data, **both | {"models__nls__penalty": 2})
    queued = Queued(1e12, *found_by(preview(changed, RunFolder(trees), True, Progress())))
    arrival(data)
    execute(changed, RunFolder(trees), ["train"], True, Share(queued=queued))
    assert {name[:4] for name, _ in before.items() & training_times(trees).items()} == {"tree"}


def test_a_queued_force_does_not_cover_a_file_that_changed_as_well(data, trees):
    download(data)
    queued = Queued(1e12, *found_by(preview(load(data), RunFolder(trees), True, Progress())))
    warm(data / ONE_YEAR)
    with pytest.raises(InputError, match="Submit it again with --force to discard 2 members"):
        execute(load(data), RunFolder(trees), ["train"], True, Share(queued=queued))


def swapping(path, action):
    """`action`, with other values in the file while it runs, and the file restored with its time afterwards."""

    def swapped(*arguments):
        original = shutil.copy2(path, path.with_suffix(".kept"))
        warm(path)
        try:
            return action(*arguments)
        finally:
            os.replace(original, path)  # noqa: PTH105

    return swapped


def test_a_scenario_file_that_is_replaced_and_restored_leaves_no_result(data, trees, monkeypatch):
    shutil.copy(data / ONE_YEAR, data / "scenario.nc")
    experiment = load(data, scenarios__other={"files": "scenario.nc", "adjust": "none"})
    with monkeypatch.context() as patch, pytest.warns(MemberWarning):
        patch.setattr(scenarios.Chunk, "do", swapping(data / "scenario.nc", scenarios.Chunk.do))
        assert (
            "scenario.nc changed while the run was using it" in hpcml.run(experiment, trees).failures["scenarios/other"]
        )
    run = hpcml.run(experiment, trees)
    expected = run.predict(data / ONE_YEAR, "tree").probability
    np.testing.assert_array_equal(run.scenario("other", "tree").probability, expected)

    (data / "scenario.nc").unlink()
    download(data)
    made = times_below(trees / "scenarios/other")["tree.nc"]
    assert not hpcml.run(experiment, trees).failures
    assert times_below(trees / "scenarios/other")["tree.nc"] == made


def test_a_predictor_file_that_is_replaced_and_restored_leaves_no_shard(data, finished, tmp_path, monkeypatch):
    from hpcml.tasks.common.day_sources import DaySources

    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"{ONE_YEAR} changed while"):
        patch.setattr(DaySources, "write", swapping(data / ONE_YEAR, DaySources.write))
        hpcml.run(load(data), tmp_path / "run", stages=["preprocess"])
    hpcml.run(load(data), tmp_path / "run", stages=["preprocess"])
    np.testing.assert_array_equal(stored(tmp_path / "run")[1]["x"], stored(finished.path)[1]["x"])
    assert [path.name for path in (tmp_path / "run/shards").iterdir()] == ["source"]


def test_a_dense_layer_over_its_limit_is_refused_by_a_dry_run(tmp_path):
    path = fields.write(tmp_path, range(2001, 2002), (60, 60), (130, 130))
    settings = {"train": {"models": ["deepesd"]}, "models": {}, "target.variables": ["tmin", "tmean", "tmax"]}
    settings |= {"split": {"train": ["2001-01", "2001-09"], "test": ["2001-10", "2001-12"]}}
    with pytest.raises(InputError, match=r"deepesd: its dense layer would have [\d,]+ weights"):
        hpcml.submit(Experiment.load(path, settings), tmp_path / "run", dry_run=True)
    hpcml.submit(Experiment.load(path, settings | {"train.head": "single"}), tmp_path / "run", dry_run=True)
