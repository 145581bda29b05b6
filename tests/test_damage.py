"""A damaged file never counts as done, and running again makes just that file anew."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, TREES, assert_same_arrays, command, damage, edit_json, files_below, sets, times_below, weights

import hpcml
from hpcml import Experiment, InputError
from hpcml.data.files import output
from hpcml.store.claims import Claim

WAYS = ["zeroed", "truncated", "emptied", "deleted"]
# Root without these rights obeys the modes of its own files.
AS_A_USER = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def changed_files(before, after):
    return {name for name in before | after if before.get(name) != after.get(name)}


@pytest.mark.parametrize("way", WAYS)
def test_damaged_weights_are_refused_and_only_their_member_trains_again(small, trees, way):
    experiment, run = Experiment.load(small, TREES), hpcml.open_run(trees)
    expected, scores, before = weights(trees, "tree/1"), run.scores(), times_below(trees / "members")
    damage(trees / "members/tree/1/weights.safetensors", way)
    assert "weights.safetensors is missing or damaged" in run.status().failures["tree/1"]
    with pytest.raises(InputError, match=r"tree/1/weights\.safetensors is missing or damaged"):
        run.predict(experiment.predictors.files, "tree")
    with pytest.raises(InputError, match=r"tree/1, whose weights\.safetensors is missing or damaged"):
        hpcml.run(experiment, trees, stages=["evaluate"])
    assert run.scores().equals(scores)

    assert hpcml.run(experiment, trees).status().is_finished
    assert_same_arrays(weights(trees, "tree/1"), expected)
    assert {name[:6] for name in changed_files(before, times_below(trees / "members"))} == {"tree/1"}


def test_weights_are_checked_without_the_ledger_and_a_changed_recipe_is_restored(small, trees):
    experiment = Experiment.load(small, TREES)
    edit_json(trees / "members/tree/0/recipe.json", {"seed": 7})
    damage(trees / "members/tree/1/checksums.json", "emptied")
    damage(trees / "members/tree/1/weights.safetensors", "zeroed")
    before = times_below(trees / "members/tree/0")["weights.safetensors"]
    assert list(hpcml.open_run(trees).status().failures) == ["tree/1"]
    assert hpcml.run(experiment, trees).status().is_finished
    assert times_below(trees / "members/tree/0")["weights.safetensors"] == before
    assert json.loads((trees / "members/tree/0/recipe.json").read_text())["seed"] == 0


def test_a_link_to_a_purged_folder_is_named(small, trees, tmp_path):
    shutil.rmtree(trees / "shards")
    (trees / "shards").symlink_to(tmp_path / "scratch")
    with pytest.raises(InputError, match="scratch, which is gone"):
        hpcml.run(Experiment.load(small, TREES), trees)
    (trees / "shards").unlink()
    assert hpcml.run(Experiment.load(small, TREES), trees).status().is_finished


def test_damaged_predictions_are_made_from_the_weights_bit_for_bit(small, own_run):
    before, times = files_below(own_run / "members"), times_below(own_run / "members")
    names = [f"{member}/predictions.safetensors" for member in ("lenet/0", "lenet/3", "tree/1", "nls-eof/2")]
    for name, way in zip(names, WAYS, strict=True):
        damage(own_run / "members" / name, way)
    assert command("status", own_run, status=1).stdout.count("predictions.safetensors is missing or damaged") == 4
    hpcml.run(small, own_run, stages=["evaluate"])
    assert files_below(own_run / "members") == before
    assert {name for name in changed_files(times, times_below(own_run / "members")) if "check" not in name} == {*names}


@pytest.mark.parametrize("way", WAYS)
def test_damaged_shards_are_found_though_their_times_stay(small, own_run, way):
    before, times, members = files_below(own_run / "shards"), times_below(own_run / "shards"), own_run / "members"
    names, trained = {"source/part-00001.h5", "28/part-00000.h5"}, times_below(members)
    for name in names:
        damage(own_run / "shards" / name, way)
    assert set(hpcml.open_run(own_run).status().failures) == {"shards/source", "shards/28"}
    for manifest in own_run.glob("shards/*/manifest.json"):  # so that no time of any kind gives the damage away
        manifest.chmod(0o644)
    hpcml.run(small, own_run, stages=["preprocess"])
    assert files_below(own_run / "shards") == before
    remade = {name for name in changed_files(times, times_below(own_run / "shards")) if name.endswith(".h5")}
    assert remade == names
    assert hpcml.open_run(own_run).status().is_finished
    assert times_below(members) == trained


RECORDS = [
    "run.json",
    "inputs.json",
    "adopted.json",
    "experiment.toml",
    "shards/source/manifest.json",
    "members/tree/0/recipe.json",
    "members/tree/0/provenance.json",
    "members/tree/0/checksums.json",
    "results.json",
    "scores.csv",
    "tables/monthly.csv",
    "tables/importance.csv",
    "schema/climate.safetensors",
    "predictions/tree.nc",
    "figures/index.json",
    "report.html",
]


@pytest.mark.parametrize(
    ("name", "way"),
    [(name, WAYS[3 * (n % 2)]) for n, name in enumerate(RECORDS)]
    + [("run.json", "deleted"), ("members/tree/0/provenance.json", "deleted")],
)
def test_any_other_file_comes_back_without_training(small, trees, name, way):
    results = ["scores.csv", "tables/monthly.csv", "tables/importance.csv", "report.html", "members/tree/0/recipe.json"]
    before, trained = files_below(trees), (trees / "members/tree/0/weights.safetensors").stat().st_mtime_ns
    broken = damage(trees / name, way)
    run = hpcml.run(Experiment.load(small, TREES), trees)
    assert run.status().is_finished
    assert (trees / name).read_bytes() != broken
    assert not changed_files(before, files_below(trees)) & {*results}
    assert (trees / "members/tree/0/weights.safetensors").stat().st_mtime_ns == trained
    assert run.predictions("tree").probability.std() > 0


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("scores.csv", lambda run: run.scores()),
        ("tables/scores.csv", lambda run: run.ranking()),
        ("results.json", lambda run: run.ranking()),
        ("predictions/tree.nc", lambda run: run.predictions("tree")),
        ("schema/climate.safetensors", lambda run: run.predict(run.experiment.predictors.files)),
    ],
)
def test_one_changed_digit_is_refused_and_the_remedy_works(small, trees, name, read):
    content = bytearray((trees / name).read_bytes())
    content[content.rindex(b"0", 0, len(content) * 3 // 4)] = ord("1")
    (trees / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is missing or damaged. Delete it and run the experiment again"):
        read(hpcml.open_run(trees))
    (trees / name).unlink()
    assert len(read(hpcml.run(Experiment.load(small, TREES), trees)))


def test_old_results_stay_until_new_ones_are_whole(small, trees, monkeypatch):
    before, write = hpcml.open_run(trees).scores(), output.write

    def fail_at_the_second(path, *arguments):
        if list(path.parent.glob("*.nc")):
            raise RuntimeError("cut short")
        write(path, *arguments)

    monkeypatch.setattr(output, "write", fail_at_the_second)
    with pytest.raises(RuntimeError, match="cut short"):
        hpcml.run(Experiment.load(small, TREES | {"train.members": 3}), trees)
    run = hpcml.open_run(trees)
    assert run.scores().equals(before)
    assert run.predictions("tree").sizes["member"] == 2

    # Scores of members that are being replaced cannot stay in place, and are not lost either.
    with pytest.raises(RuntimeError, match="cut short"):
        hpcml.run(Experiment.load(small, TREES | {"models.tree.trees": 3}), trees, force=True)
    assert {"scores.csv", "report.html", "predictions/tree.nc"} <= files_below(trees / "superseded").keys()
    monkeypatch.undo()
    hpcml.run(Experiment.load(small, TREES | {"models.tree.trees": 3}), trees)
    assert not (trees / "superseded").exists()


@pytest.mark.parametrize("content", [b"{not", b"\xff\xfe", b"[1]", b'{"host": 1}', b'{"host": "a", "pid": "b"}'])
def test_nobody_holds_a_garbled_claim(tmp_path, content):
    (tmp_path / "1").write_bytes(content)
    (tmp_path / "notes").touch()
    assert Claim(tmp_path).take()
    assert Claim(tmp_path).living_holder().pid == os.getpid()


def test_what_may_not_be_read_or_written_is_one_message(small, trees, tmp_path):
    more = sets(TREES | {"train.members": 3})
    for folder in (trees, trees / "claims/members/tree", trees / "members/tree"):
        folder.chmod(0o555)
        refusal = command("run", small, "--out", trees, *more, launcher=AS_A_USER, status=2).stderr
        assert "Permission denied. Change its permissions" in refusal
        assert "Traceback" not in refusal
        assert "tree" in command("status", trees, launcher=AS_A_USER).stdout
        folder.chmod(0o755)
    data = shutil.copytree(small.parent, tmp_path / "data")
    for name in ("synthetic_era5_2002.nc", "synthetic_events.csv"):
        (data / name).chmod(0)
        for out in (trees, tmp_path / "new"):
            refusal = command("run", data / "demo.toml", "--out", out, launcher=AS_A_USER, status=2).stderr
            assert name in refusal
            assert "Permission denied" in refusal
            assert "Traceback" not in refusal
        (data / name).chmod(0o644)
    command("run", small, "--out", trees, *more, launcher=AS_A_USER)


def test_too_little_memory_is_one_message(small, tmp_path):
    huge = sets({"train.models": ["lenet"], "train.members": 1, "models.lenet.batch": 65536})
    limited = ["prlimit", f"--data={2**31}"]
    result = command("train", small, "--out", tmp_path, *huge, launcher=limited, status=1)
    assert "lenet/0 failed: there is too little memory" in result.stderr
    assert "Traceback" not in result.stderr

    script = "import hpcml.cli, hpcml.api, numpy; hpcml.api.inspect = lambda _: numpy.ones(2**40); hpcml.cli.main()"
    result = subprocess.run([*limited, sys.executable, "-c", script, "inspect", "a"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "too little memory" in result.stderr


def test_members_without_checksums_are_still_caught_when_cut_short_and_gain_checksums(tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored/events-format1.zip", tmp_path)
    run = hpcml.open_run(tmp_path / "run")
    kept = weights(run.path, "logreg/0")
    damage(run.path / "members/tree/0/weights.safetensors", "truncated")
    damage(run.path / "members/logreg/0/recipe.json", "deleted")
    assert set(run.status().failures) == {"tree/0"}
    assert not hpcml.run(run.experiment, run.path, stages=["train", "evaluate"]).failures
    assert_same_arrays(weights(run.path, "logreg/0"), kept)
    assert np.isfinite(run.predictions("tree").probability).all()
    damage(run.path / "members/logreg/0/weights.safetensors", "zeroed")
    assert set(run.status().failures) == {"logreg/0"}
