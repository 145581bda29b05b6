"""Whole runs on synthetic data."""

import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from helpers import QUICK, ROOT, assert_same_arrays, provenance, stored, weights
from safetensors.numpy import load_file
from safetensors.torch import load_model
from sklearn import metrics

import hpcml
from hpcml import Experiment, InputError
from hpcml.errors import MemberWarning
from hpcml.models.small import lenet
from hpcml.pipeline.execution import Share, execute
from hpcml.pipeline.plan import Queued
from hpcml.store.folder import RunFolder
from hpcml.tasks.events import demo
from hpcml.verify.events import best_threshold

MODELS = QUICK["train.models"]


def results(run):
    return json.loads((run / "results.json").read_text())


def finish_times(run):
    return {str(p.parent.relative_to(run / "members")): p.stat().st_mtime_ns for p in run.glob("members/*/*/prov*")}


def test_scores_table_has_the_promised_shape(finished):
    scores = finished.scores()
    assert list(scores) == ["model", "member", "split", "variable", "metric", "value", "low", "high", "of"]
    assert set(scores.metric) == {"ets", "cross_entropy", "brier", "bss", "auc", "f1", "recall"}
    assert scores.groupby("model").member.nunique().to_dict() == dict.fromkeys(MODELS, 6) | {
        "blend": 1,
        "climatology": 1,
    }
    assert len(scores) == (3 * 6 + 2) * 2 * 7
    assert (scores.low <= scores.high).all()
    test = finished.ranking()
    assert test.loc["climatology", ["ets", "bss", "auc"]].tolist() == [0, 0, 0.5]
    assert (test.drop("climatology").auc > 0.7).all()
    assert finished.ranking("validation").bss.is_monotonic_decreasing


@pytest.mark.parametrize("model", [*MODELS, "blend"])
def test_scores_follow_from_the_prediction_files(finished, model):
    data = finished.predictions(model)
    p, event, found = data.probability, data.event, finished.ranking().loc[model]
    assert data.time.dt.year.values.tolist() == [2003] * 123
    assert found.auc == pytest.approx(metrics.roc_auc_score(event, p))
    assert found.f1 == pytest.approx(metrics.f1_score(event, p > p.threshold))
    if model == "blend":
        parts = results(finished.path)["fitted"]["blend"].items()
        np.testing.assert_allclose(p, sum(w * finished.predictions(name).probability for name, w in parts))
    else:
        np.testing.assert_allclose(p, data.probability_members.mean("member"))


def test_each_training_day_is_held_out_once_and_thresholds_come_from_those_predictions(finished):
    held = [load_file(finished.path / f"members/tree/{k}/predictions.safetensors") for k in range(5)]
    y = stored(finished.path)[1]["y"]
    rows, p = (np.concatenate([member[key] for member in held]) for key in ("fit_rows", "fit"))
    assert sorted(rows) == list(range(246))
    # A forest all but remembers the days that it was fitted on.
    assert metrics.roc_auc_score(y[rows], p) < 0.95
    assert finished.predictions("tree").probability.threshold == best_threshold(p, y[rows])
    fold = np.repeat(range(5), [len(member["fit"]) for member in held])
    forecast = np.concatenate([p[fold == k] > best_threshold(p[fold != k], y[rows][fold != k]) for k in range(5)])
    assert finished.ranking("validation").f1["tree"] == pytest.approx(metrics.f1_score(y[rows], forecast))


def test_stored_weights_load_into_the_plain_module(finished):
    network = lenet(3).eval()
    load_model(network, finished.path / "members/lenet/2/weights.safetensors")
    mean, std = (np.float32(v)[:, None, None] for v in provenance(finished.path, "lenet/2")["scaling"].values())
    x = (stored(finished.path, "28")[1]["x"][246:] - mean) / std
    expected = network(torch.from_numpy(x)).softmax(1)[:, 1].detach()
    np.testing.assert_allclose(finished.predictions("lenet").probability_members.sel(member=2), expected, atol=1e-5)


def test_the_test_period_decides_nothing(small, finished, tmp_path):
    folder = shutil.copytree(small.parent, tmp_path / "data")
    future = xr.load_dataset(folder / "synthetic_era5_2003.nc")
    for name in future:
        future[name].values = 3 * future[name].values[::-1] + 1
    future["tcw"][::200] = np.nan
    future.to_netcdf(folder / "synthetic_era5_2003.nc")
    events = pd.read_csv(folder / "synthetic_events.csv")
    events[(events.Start_Time < 2003e8) | (events.index % 3 == 0)].to_csv(folder / "synthetic_events.csv")

    changed = hpcml.run(Experiment.load(folder / "demo.toml", QUICK), tmp_path / "run")
    assert not np.allclose(changed.ranking().auc, finished.ranking().auc)
    assert stored(changed.path)[0]["statistics"] == stored(finished.path)[0]["statistics"]
    for member in finish_times(finished.path):
        assert_same_arrays(weights(changed.path, member), weights(finished.path, member))
    assert results(changed.path)["fitted"] == results(finished.path)["fitted"]
    pd.testing.assert_frame_equal(changed.ranking("validation"), finished.ranking("validation"), check_exact=True)


def test_a_finished_run_does_nothing_even_after_its_files_moved(small, own_run, tmp_path):
    moved = shutil.copytree(small.parent, tmp_path / "moved [1]")
    products = [*own_run.glob("members/*/*/*"), *own_run.glob("shards/*/*"), own_run / "scores.csv"]
    before = [path.stat().st_mtime_ns for path in products]
    hpcml.run(Experiment.load(moved / "demo.toml", QUICK | {"train.workers": 1}), own_run)
    hpcml.run(own_run / "experiment.toml", own_run)
    assert [path.stat().st_mtime_ns for path in products] == before


def test_more_members_and_models_add_to_a_run(small, own_run):
    before = finish_times(own_run)
    run = hpcml.run(Experiment.load(small, {"train.members": 6, "train.models": [*MODELS, "logreg"]}), own_run)
    assert before.items() < finish_times(own_run).items()
    assert provenance(own_run, "tree/5")["fold"] == 0
    assert run.predictions("logreg").sizes["member"] == 6
    assert "logreg" in (own_run / "report.html").read_text()


def test_a_change_is_named_and_force_redoes_only_what_it_touches(small, own_run):
    before = finish_times(own_run)
    with pytest.raises(InputError, match=r"shards.*predictors.day_start was 0 and is now 6"):
        hpcml.run(Experiment.load(small, {"predictors.day_start": 6}), own_run)
    changed = Experiment.load(small, {"models.tree.trees": 5})
    with pytest.raises(InputError, match="members of tree: trees was 20 and is now 5"):
        hpcml.run(changed, own_run)
    assert finish_times(own_run) == before

    hpcml.run(changed, own_run, stages=["train"], force=True)
    assert {name for name, time in finish_times(own_run).items() if time != before[name]} == {
        f"tree/{k}" for k in range(5)
    }
    assert not (own_run / "scores.csv").exists()


def test_scores_of_other_members_do_not_stay_and_the_users_files_do(small, own_run):
    (own_run / "predictions/mine.nc").write_text("mine")
    (own_run / "members/tree/0/predictions.safetensors").unlink()
    flat = {"train.models": ["tree", "flat"], "train.members": 1, "models.flat": {"base": "nls", "penalty": 1e4}}
    hpcml.run(Experiment.load(small, flat), own_run, stages=["train"])
    with pytest.raises(InputError, match="no scores yet"):
        hpcml.open_run(own_run).scores()
    hpcml.run(Experiment.load(small, flat), own_run)
    assert {path.stem for path in own_run.glob("predictions/*")} == {"mine", "tree", "flat", "blend", "climatology"}
    assert "Nearly constant, within 0.01: flat/0." in results(own_run)["notes"]


def test_an_edited_input_file_is_noticed(small, own_run, tmp_path):
    catalogue = tmp_path / "edited.csv"
    catalogue.write_text((small.parent / "synthetic_events.csv").read_text() + "200105011200,200105011300,1,1\n")
    with pytest.raises(InputError, match="target files' contents changed"):
        hpcml.run(Experiment.load(small, {"target.catalogue": str(catalogue)}), own_run)


def test_failed_members_are_named_and_the_rest_is_scored(small, tmp_path):
    variants = {
        "train.members": 1,
        "train.models": ["tree", "wild", "flat"],
        "models.wild": {"base": "lenet", "lr": 1e30, "steps": 10},
        "models.flat": {"base": "logreg", "input_scale": 1e-20, "steps": 10},
    }
    with pytest.warns(MemberWarning, match="2 members or scenarios failed"):
        run = hpcml.run(Experiment.load(small, variants), tmp_path)
    assert "diverged" in run.failures["wild/0"]
    assert "predicts a constant" in run.failures["flat/0"]
    assert hpcml.open_run(tmp_path).failures == run.failures
    assert set(run.ranking().index) == {"tree", "climatology"}
    assert run.ranking("validation").notna().all(axis=None)
    page = (tmp_path / "report.html").read_text()
    assert "wild/0: diverged" in page
    assert "1 of the 5 folds" in page

    mended = hpcml.run(
        Experiment.load(small, variants | {"models.wild.lr": 1e-3, "models.flat.input_scale": 1}), tmp_path
    )
    assert not mended.failures
    assert "blend" in mended.ranking().index


def test_a_model_that_lost_a_fold_neither_wins_nor_narrows_the_blend(small, finished, own_run):
    best = finished.ranking().drop("blend").index[0]
    (own_run / f"members/{best}/1/provenance.json").unlink()
    (own_run / f"members/{best}/1/failure.json").write_text('{"cause": "lost"}')
    with pytest.warns(MemberWarning):
        run = hpcml.run(small, own_run, stages=["evaluate"])
    assert run.ranking().index[-1] == best
    assert set(results(own_run)["fitted"]["blend"]) == set(MODELS) - {best}


def test_the_papers_protocol_has_no_validation_or_blend(small, tmp_path):
    run = hpcml.run(Experiment.load(small, {"train.validation": "none", "train.members": 2}), tmp_path)
    assert set(run.scores().split) == {"test"}
    assert list(run.ranking().index) == [*MODELS, "climatology"]
    assert provenance(tmp_path, "lenet/0")["kept_step"] == 30


def test_the_catrare_study_runs_on_synthetic_files_in_its_layout(tmp_path):
    demo.write(tmp_path, range(2010, 2012))
    overrides = {
        "predictors.files": str(tmp_path / "*.nc"),
        "target.catalogue": str(tmp_path / "synthetic_events.csv"),
        "split.train": ["2010-05", "2010-06"],
        "split.test": ["2011-05-01", "2011-05-10"],
        **{"train.members": 1, "train.steps": 2, "train.batch": 4},
    }
    run = hpcml.run(Experiment.load(ROOT / "jobs/experiments/catrare.toml", overrides), tmp_path / "run")
    assert not run.failures
    assert len(run.ranking()) == 34 + 2
    assert {path.name for path in (run.path / "shards").iterdir()} == {"source", "28", "32", "224", "227"}
    assert weights(run.path, "nls-eof-no-cape/0")["weight"].shape == (27 + 21,)


def test_the_report_is_self_contained_and_keeps_text_as_text(small, tmp_path):
    catalogue = shutil.copy(small.parent / "synthetic_events.csv", tmp_path / "<i>&.csv")
    overrides = {"target.catalogue": str(catalogue), "train.models": ["logreg"], "train.members": 1}
    page = (hpcml.run(Experiment.load(small, overrides), tmp_path / "run").path / "report.html").read_text()
    assert "<i>" not in page
    assert "&lt;i&gt;&amp;.csv" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert re.findall(r'<img alt="(\w+)', page) == [
        "Scores",
        "ETS",
        "Reliability",
        "Probabilities",
        "Annual",
        "Annual",
        "Importance",
        "Learning",
    ]


@pytest.mark.needs("cdo")
def test_cdo_reads_the_predictions(finished):
    selected = ["-selname,probability", finished.path / "predictions/tree.nc"]
    dates, values = (
        np.array(subprocess.check_output(["cdo", "-s", operator, *selected], text=True).split())
        for operator in ("showdate", "output")
    )
    assert (dates[0], dates[-1]) == ("2003-05-01", "2003-08-31")
    np.testing.assert_allclose(values.astype(float), finished.predictions("tree").probability, atol=1e-6)


def test_a_folder_of_the_users_own_is_left_alone(small, tmp_path):
    (tmp_path / "experiment.toml").write_text("mine")
    with pytest.raises(InputError, match="not a run folder"):
        hpcml.run(small, tmp_path, force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_newer_format_is_refused(own_run):
    (own_run / "run.json").write_text('{"program": "hpcml", "format": 99}')
    with pytest.raises(InputError, match="Upgrade hpcml"):
        hpcml.open_run(own_run)


def test_a_late_job_of_an_older_submission_leaves_the_newer_results(small, own_run):
    before = [(own_run / name).read_bytes() for name in ("experiment.toml", "scores.csv", "report.html")]
    older = Experiment.load(small, {"train.members": 2})
    execute(older, RunFolder(own_run), ["report"], False, Share(queued=Queued(1.0), is_after_training=True))
    assert [(own_run / name).read_bytes() for name in ("experiment.toml", "scores.csv", "report.html")] == before
