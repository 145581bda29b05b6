"""Ladders from files to scores and predictions."""

import json
import subprocess

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from helpers import HPCML, assert_same_arrays, command, provenance, sets, wait_for, weights

import hpcml
from hpcml import Experiment, InputError
from hpcml.tasks.ladder import demo
from hpcml.tasks.ladder.data.rain import Rain
from hpcml.tasks.ladder.data.shards import RungShards, StepShards

TINY = {"train.steps": 8, "train.width": 4, "train.batch": 4, "train.members": 1}
SPLIT = {"train": ["2001-06", "2001-07"], "test": ["2001-09-01", "2001-09-09"]}


def ladder(folder, rungs, models=("cgp",), variables=("pr",), **tables):
    train = {key.removeprefix("train."): value for key, value in TINY.items()} | {"models": list(models)}
    settings = {"task": "ladder", "target": {"variables": list(variables)}, "split": SPLIT, "train": train}
    return Experiment.from_dict(settings | {"rungs": rungs} | tables, folder)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return demo.write(tmp_path_factory.mktemp("ladder"), 32).parent


@pytest.fixture(scope="module")
def run(data):
    rungs = [{"km": 24}, {"km": 12}, {"km": 3, "files": "synthetic_current.nc"}]
    return hpcml.run(ladder(data, rungs, ["cgp", "cnn", "gan"]), data / "run")


@pytest.fixture
def fine(data):
    return xr.load_dataset(data / "synthetic_current.nc")


def coarsened(dataset, factor):
    return dataset.coarsen(x=factor, y=factor).mean()


def test_a_run_scores_each_step_and_the_chain_and_its_files_conserve_the_rain(run, fine):
    scores = run.scores().query("member == 'ensemble' and split == 'test'").set_index(["model", "variable", "metric"])
    assert set(scores.index.get_level_values("variable")) == {"all", "pr_24to12", "pr_12to3", "pr_24to3"}
    truth = fine.pr.sel(time=slice(*SPLIT["test"]))
    for model in ("cgp", "cnn", "gan", "blend"):
        found = run.predictions(model)
        assert ("pr_draws" in found) == (model in ("cgp", "gan"))
        error = float(((found.pr - truth) ** 2).mean() ** 0.5)
        assert scores.value[model, "pr_12to3", "rmse"] == pytest.approx(error, rel=1e-4)
        for values in found.values():
            assert values.min() >= 0
            assert abs(coarsened(values, 4) - coarsened(truth, 4)).max() < 1e-4
    assert (run.path / "members/gan/0/12to3/weights.safetensors").exists()
    assert "The rungs side by side" in (run.path / "report.html").read_text()
    assert run.status().is_finished
    assert Experiment.load(run.path / "experiment.toml").to_toml() == (run.path / "experiment.toml").read_text()


@pytest.mark.parametrize("model", ["gan", "cgp"])
def test_predict_repeats_the_test_file_whatever_the_axes_and_units(run, fine, model):
    coarse = coarsened(fine.sel(time=slice(*SPLIT["test"])), 4)
    other = coarse.isel(y=slice(None, None, -1)).transpose("x", "time", "y").rename(pr="Precip")
    other["Precip"] = (other.Precip / 3600).assign_attrs(units="kg m-2 s-1")
    for dataset in (coarse, other):
        xr.testing.assert_allclose(run.predict(dataset, model).pr_draws, run.predictions(model).pr_draws, atol=1e-3)


@pytest.mark.parametrize("model", ["gan", "cgp", "cnn", "blend"])
def test_a_chain_starts_at_the_rung_of_the_input_on_any_scene_and_leaves_gaps(run, model):
    values = np.random.default_rng(0).gamma(0.5, size=(2, 11, 7))
    values[:, 3:6, :2] = np.nan
    axes = {name: (name, 24e3 * np.arange(size), {"units": "m"}) for name, size in (("y", 11), ("x", 7))}
    times = {"time": pd.date_range("2030-01-01", periods=2)}
    scene = xr.Dataset({"pr": (("time", "y", "x"), values, {"units": "mm/h"})}, axes | times)
    found = run.predict(scene, model, draws=3 if model in ("gan", "cgp") else None)
    assert found.sizes.get("draw", 3) == 3
    xr.testing.assert_allclose(found.pr.coarsen(x=8, y=8).reduce(np.mean), scene.pr, atol=1e-4)
    assert run.predict(scene, model, km=12).pr.shape == (2, 22, 14)


def test_predict_refuses_another_spacing(run, fine):
    with pytest.raises(InputError, match="6 km apart, and the run starts from 24 or 12 km"):
        run.predict(coarsened(fine, 2))
    with pytest.raises(InputError, match="is at 12 km, so it can go to 3 km"):
        run.predict(coarsened(fine, 4), km=24)


def simulations(folder, km, cells, starts):
    """Running totals as MPAS has them. The rain at hour h of simulation n is n + h + a slope to the east."""
    folder.mkdir()
    axis = (np.arange(cells) - (cells - 1) / 2) * km / 111.2
    for number, start in enumerate(starts):
        rate = number + np.arange(37)[:, None, None] + (2 + axis) * np.ones((cells, 1))
        total = np.cumsum(rate, axis=0) - rate[0]
        fields = {
            n: (("time", "lat", "lon"), s * total, {"units": "mm"}) for n, s in (("rainc", 0.25), ("rainnc", 0.75))
        }
        axes = {"time": pd.date_range(start, periods=37, freq="h"), "lat": 18 + axis, "lon": axis - 66}
        xr.Dataset(fields, axes).to_netcdf(folder / f"{number}.nc")
    return sorted(folder.iterdir())


def test_running_totals_are_differenced_within_each_simulation_however_the_files_are_cut(tmp_path):
    paths = simulations(tmp_path / "whole", 25, 4, ["2001-06-01", "2001-06-02", "2001-06-03 13:00"])
    apart = []
    for number, path in enumerate(paths):
        (tmp_path / str(number)).mkdir()
        for piece in (slice(0, 1), slice(1, 20), slice(20, None)):
            apart.append(tmp_path / f"{number}/{piece.start}.nc")
            xr.load_dataset(path).isel(time=piece).to_netcdf(apart[-1])
    xr.concat(map(xr.load_dataset, paths), "time").to_netcdf(tmp_path / "joined.nc")
    for files in (paths, apart, [tmp_path / "joined.nc"]):
        rain = Rain(files, ["RAINC", "rainnc"], None)
        means = rain.read(np.arange(108)).mean(axis=(1, 2))
        for number, begun in enumerate(np.unique(rain.begun)):
            np.testing.assert_allclose(means[rain.begun == begun], number + np.arange(1, 37) + 2, rtol=1e-6)


def test_totals_of_unknown_kind_and_emptied_buckets_are_refused(tmp_path):
    dataset = xr.load_dataset(simulations(tmp_path / "a", 25, 4, ["2001-06-01"])[0])
    dataset.rename(rainnc="pr").to_netcdf(tmp_path / "pr.nc")
    with pytest.raises(InputError, match=r"by target\.accumulated"):
        Rain([tmp_path / "pr.nc"], ["pr"], None)
    dataset.rainnc[20:, 0, 0] -= 100
    dataset.to_netcdf(tmp_path / "bucket.nc")
    with pytest.raises(InputError, match="falls in some cells on 2001-06-01"):
        Rain([tmp_path / "bucket.nc"], ["rainnc"], None)


def amounts(path, hours, values, bounds=None, name="pr"):
    """The same value in all cells but one, which falls whenever the others rise."""
    field = np.multiply.outer(values, np.ones((4, 4)))
    field[:, 0, 0] = np.arange(len(hours)) % 2 if name == "pr" else field[:, 0, 0]
    time = xr.Variable("time", hours, {"units": "hours since 2001-06-01"} | ({"bounds": "ends"} if bounds else {}))
    dataset = xr.Dataset({name: (("time", "y", "x"), field, {"units": "mm"})}, {"time": time})
    (dataset.assign(ends=(("time", "two"), bounds)) if bounds else dataset).to_netcdf(path)
    return path


def test_the_time_that_an_amount_covers_is_right_or_refused(tmp_path):
    def rates(*paths, name="pr"):
        return Rain(list(paths), [name], None).read(np.arange(3))[:, 1, 1].tolist()

    three = amounts(tmp_path / "3.nc", [3, 6, 9, 12], [6, 3, 9999, 0])
    assert rates(three)[:2] == [2, 1]
    assert np.isnan(rates(three)[2])
    assert rates(amounts(tmp_path / "b.nc", [1, 25, 90], [2, 4, 1], [[0, 1], [24, 25], [89, 90]])) == [2, 4, 1]
    since_start = amounts(tmp_path / "s.nc", [1, 2, 3, 4], [1, 2, 4, 7], [[0, end] for end in (1, 2, 3, 4)], "tp")
    assert rates(since_start, name="tp") == [1, 2, 3]
    for cause, paths in {
        "rain over 1 to 3 hours": [three, amounts(tmp_path / "1.nc", [50, 51, 52], [3, 2, 1])],
        "over what time": [amounts(tmp_path / "far.nc", [0, 24, 240, 480], [3, 2, 1, 0])],
        "repeats times and values": [three, amounts(tmp_path / "copy.nc", [3, 6, 9, 12], [6, 3, 9999, 0])],
        "since a simulation began": [amounts(tmp_path / "dry.nc", range(8), [0, 0, 0, 2, 7, 7, 9, 0], name="tp")],
    }.items():
        with pytest.raises(InputError, match=cause):
            rates(*paths)


def test_tiles_come_back_in_their_order(run, fine):
    tiles = coarsened(fine.isel(time=[5, 1, 5, 3]), 4).swap_dims(time="tile")
    np.testing.assert_allclose(run.predict(tiles).pr.mean(["x", "y"]), tiles.pr.mean(["x", "y"]), rtol=1e-4)


def test_no_climate_trains_on_the_held_out_days(data, tmp_path):
    settings = {
        "climates.current": {
            "files": {"3": "synthetic_w*.nc"},
            "split": {"train": ["2051-07", "2051-09"], "test": ["2051-06", "2051-06"]},
        }
    }
    with pytest.raises(InputError, match="current would train on the test period of warmer"):
        hpcml.run(Experiment.load(data / "demo.toml", settings), tmp_path)


def test_separate_simulations_at_any_ratio_keep_their_grids_and_hours_together(tmp_path):
    starts = ["2001-06-01", "2001-06-11", "2001-07-31", "2001-09-01"]
    coarse, fine = (simulations(tmp_path / f"{km}", km, n, starts) for km, n in ((48, 5), (25, 9)))
    rungs = [{"km": 48, "files": "48/*.nc"}, {"km": 25, "files": "25/*.nc"}]
    run = hpcml.run(
        ladder(tmp_path, rungs, ["cgp", "gan"], ["rainc", "rainnc"]), tmp_path / "run", stages=["evaluate", "train"]
    )
    shards = RungShards(run.path / "shards/source")
    assert np.bincount(shards.groups(shards.rows_of("", "train"))).tolist() == [36] * 3  # the third ends in August
    # A plane is interpolated exactly, except in the 2 of 9 columns that lie 4 km beyond the outer coarse centres.
    assert run.ranking().rmse["pr_48to25", "bilinear"] == pytest.approx(4 / 111.2 * (2 / 9) ** 0.5, rel=1e-3)
    found, grid = run.predict(coarse[-1], "gan"), xr.load_dataset(fine[0])
    np.testing.assert_allclose(found.lon, grid.lon, atol=1e-4)
    np.testing.assert_allclose(found.pr_draws, run.predictions("gan").pr_draws, rtol=1e-4)


def test_climates_train_on_equal_data_and_a_break_below_12_km_is_found_at_that_step_alone(data, tmp_path):
    settings = {"train.models": ["cgp"], "climates.warmer.split.train": ["2051-06-01", "2051-08-10"]}
    settings |= {"rungs": [{"km": 24}, {"km": 12}, {"km": 3}]}
    run = hpcml.run(Experiment.load(data / "demo.toml", settings), tmp_path)
    views = [StepShards(run.path / "shards/source", f"{name}_12to3", 1) for name in demo.CLUMPING]
    assert len({(view.blocks("train") % 5 != 1).sum() for view in views}) == 1
    verdicts = json.loads((run.path / "results.json").read_text())["fitted"]["invariance"]
    assert [(own["start"], own["end"]) for own in verdicts if own["verdict"] == "breaks"] == [(12, 3), (24, 3)]
    assert verdicts[0]["verdict"] == "no break found"
    page, ratio = (run.path / "report.html").read_text(), verdicts[1]["ratio"]
    assert f"breaks (12 to 3 km by {ratio - 1:+.1%} of the variance" in page
    assert f"{ratio:.3f} <small>({verdicts[1]['low']:.3f} to" in page
    scene = coarsened(xr.load_dataset(data / "synthetic_warmer.nc").isel(time=slice(40)), 4)
    current, warmer = (run.predict(scene, climate=name).pr_draws.var() for name in ("current", None))
    shared = scene.pr.var()  # both conserve the coarse cells' rain, so only the variance within those can differ
    assert current - shared < 0.5 * (warmer - shared)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"train.members": 2}, "no verdict from 2 members"),
        ({"climates.warmer.split.test": ["2051-09-01", "2051-09-09"]}, "no verdict from 5 held-out simulations"),
    ],
)
def test_too_few_members_or_days_give_no_verdict(data, tmp_path, settings, cause):
    settings |= {"train.models": ["cgp"], "rungs": [{"km": 6}, {"km": 3}], "train.draws": 2}
    hpcml.run(Experiment.load(data / "demo.toml", settings), tmp_path, stages=["train", "evaluate"])
    (found,) = json.loads((tmp_path / "results.json").read_text())["fitted"]["invariance"]
    assert found["verdict"].startswith(cause)
    assert found["low"] is None


@pytest.mark.parametrize(
    ("rungs", "tables", "cause"),
    [
        ([{"km": 3}, {"km": 12, "files": "a"}], {}, "from coarse to fine"),
        ([{"km": 48}, {"km": 25, "files": "a"}], {}, "48 km has no files, and is no whole multiple"),
        ([{"km": 12, "files": "a"}, {"km": 3}], {}, "the finest, 3 km, needs files"),
        ([{"km": 24}, {"km": 12, "files": "synthetic_current.nc"}], {}, "rows 3 km apart"),
        ([{"km": 12}, {"km": 3}], {"climates": {"a": {"files": {"4": "a"}}}}, "unknown rung '4'"),
        ([{"km": 12}, {"km": 3, "files": "a"}], {"predictors": {"files": "a"}}, r"takes no \[predictors\]"),
        ([{"km": 12}, {"km": 3, "files": "synthetic_warmer.nc"}], {}, "split.train holds no simulation"),
    ],
)
def test_refusals(data, tmp_path, rungs, tables, cause):
    with pytest.raises(InputError, match=cause):
        hpcml.run(ladder(data, rungs, **tables), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.needs("horovod")
def test_a_gan_resumes_exactly_on_two_horovod_ranks(data, tmp_path):
    path, mpirun = tmp_path / "ladder.toml", ["mpirun", "-n", "2"]
    path.write_text(ladder(data, [{"km": 12}, {"km": 3, "files": "synthetic_current.nc"}], ["gan"]).to_toml())
    arguments = ["train", str(path), *sets({"models.gan.steps": 48, "train.checkpoint_seconds": 0}), "--out"]
    command(*arguments, tmp_path / "whole", launcher=mpirun)
    process = subprocess.Popen([*mpirun, *HPCML, *arguments, tmp_path / "cut"], stdin=subprocess.DEVNULL)
    wait_for((tmp_path / "cut/members/gan/0/12to3/checkpoint.pt").exists)
    for rank in psutil.Process(process.pid).children():
        rank.kill()
    assert process.wait(60) != 0
    command(*arguments, tmp_path / "cut", launcher=mpirun)
    resumed = provenance(tmp_path / "cut", "gan/0/12to3")["attempts"][-1]
    assert (resumed["backend"], resumed["ranks"], resumed["from_step"] > 0) == ("horovod", 2, True)
    assert_same_arrays(*(weights(tmp_path / name, "gan/0/12to3") for name in ("cut", "whole")))


def test_bilinear_has_the_known_scores_on_radar_tiles(real_data):
    from hpcml.models.steps import LadderStep, block_means

    rain = Rain([real_data / "radar/europe_3km.nc"], ["pr"], None)
    truth = rain.read(np.flatnonzero(rain.seconds > np.datetime64("2021-01-01", "s").astype(int)))
    errors = LadderStep.regular((16, 16), 4, True).bilinear(block_means(truth, 4)) - truth
    assert (len(truth), rain.grid.km) == (690, 3)
    assert (np.sqrt((errors**2).mean()), np.abs(errors).mean()) == pytest.approx((0.707, 0.161), abs=5e-4)
