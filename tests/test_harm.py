"""A run deletes nothing but its own files, and executes no code that its folder names."""

import json
import re
import shutil

import pytest
from helpers import ROOT, TREES, command, edit_json, files_below, sets

import hpcml
from hpcml import Experiment, InputError

LOGREG = {"train.models": ["tree", "logreg"], "models.logreg.steps": 5}
CODE = """
from pathlib import Path
from torch import nn

Path(__file__).with_suffix(".ran").touch()


def flat(channels):
    return nn.Sequential(nn.Conv2d(channels, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


def link_shards(run, scratch):
    shutil.move(run / "shards", scratch)
    (run / "shards").symlink_to(scratch)


def test_one_module_does_all_deleting():
    deleting = re.compile(r"\b(unlink|rmtree|rmdir|removedirs|os\.remove)\b")
    found = {str(path.relative_to(ROOT)) for path in ROOT.glob("hpcml/**/*.py") if deleting.search(path.read_text())}
    # The others remove only what they have just made, under a random name.
    temporary = {"atomic.py", "archives.py", "pool.py"}
    assert [name for name in found if name.rpartition("/")[2] not in temporary] == ["hpcml/store/removing.py"]


def test_other_files_beside_linked_shards_and_inside_the_run_stay(small, trees, tmp_path):
    link_shards(trees, scratch := tmp_path / "scratch")
    mine = [
        *(scratch / name for name in ("thesis/one.tex", "32/notes.txt", "source/notes.txt", ".source-mine/a")),
        *(trees / name for name in ("members/tree/0/notes.txt", "members/tree/0/.mine.tmp", "figures/01-mine.png")),
    ]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    hpcml.run(Experiment.load(small, TREES | LOGREG), trees, stages=["preprocess"])
    hpcml.run(Experiment.load(small, TREES | {"predictors.day_start": 6}), trees, force=True)
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert files_below(scratch / "32").keys() == {"notes.txt"}


@pytest.mark.parametrize("linked", ["shards", "members/tree"])
def test_a_link_does_not_let_one_run_replace_anothers_work(small, trees, tmp_path, linked):
    if linked == "shards":
        link_shards(trees, tmp_path / "scratch")
        hpcml.run(Experiment.load(small, TREES), trees)
    copy = shutil.copytree(trees, tmp_path / "copy", symlinks=True)
    if linked != "shards":
        shutil.rmtree(copy / linked)
        (copy / linked).symlink_to(trees / linked)
    before = files_below((trees / linked).resolve())
    changed = Experiment.load(small, TREES | {"predictors.day_start": 6})
    with pytest.raises(InputError, match=f"the run {trees}, which this one must not change. Remove the link"):
        hpcml.run(changed, copy, force=True)
    assert files_below((trees / linked).resolve()) == before
    (copy / linked).unlink()
    assert not hpcml.run(changed, copy, stages=["train"], force=True).failures


@pytest.mark.parametrize("is_sealed", [True, False])
def test_names_in_records_reach_no_other_file(small, trees, tmp_path, is_sealed):
    mine = [tmp_path / "mine/a.nc", tmp_path / "mine/b.nc", trees / "predictions/c.nc"]
    mine[0].parent.mkdir()
    for path in mine:
        shutil.copy(trees / "predictions/tree.nc", path) if path.parent != trees / "predictions" else path.touch()
    listed = json.loads((trees / "results.json").read_text())["checksums"]["predictions/tree.nc"]
    (trees / "scenarios/old").mkdir(parents=True)
    (trees / "scenarios/old/summary.json").write_text(json.dumps({"models": [str(tmp_path / "mine/b")]}))
    without = {} if is_sealed else {"seal": None, "checksums": None}
    for trees_wanted, change in enumerate(
        [{"models": ["../../mine/a"]}, {"models": ["c"]}, {"checksums": {"../mine/a.nc": listed}}], 1
    ):
        edit_json(trees / "results.json", without | change)
        edit_json(trees / "figures/index.json", without | {"files": ["../../mine/a.nc"]})
        edit_json(trees / "shards/source/manifest.json", without | {"parts": [{"file": "../../../mine/a.nc"}]})
        hpcml.run(Experiment.load(small, TREES | {"models.tree.trees": trees_wanted}), trees, force=True)
        assert all(path.exists() for path in mine)


def test_a_result_does_not_replace_the_users_file_of_its_name(small, trees):
    (trees / "predictions/nls.nc").write_text("mine")
    more = Experiment.load(small, TREES | {"train.models": ["tree", "nls"]})
    with pytest.raises(InputError, match=r"nls\.nc is no result of this run.*Move it away"):
        hpcml.run(more, trees)
    assert (trees / "predictions/nls.nc").rename(trees / "mine.nc").read_text() == "mine"
    assert "nls" in hpcml.run(more, trees, stages=["evaluate"]).ranking().index


def test_settings_in_a_run_folder_import_no_code_unless_it_is_named(small, trees, tmp_path):
    (code := tmp_path / "planted.py").write_text(CODE)
    planted = Experiment.load(small, TREES | {"train.models": ["tree", f"{code}:flat"], "train.steps": 2}).to_toml()
    (trees / "submissions/old").mkdir(parents=True)
    for file in (trees / "experiment.toml", trees / "submissions/old/experiment.toml"):
        file.write_text(planted)
        for words in (["report"], ["submit", "--dry-run"]):
            assert f"--code {code}" in command(*words, file, "--out", tmp_path / "other", status=2).stderr
    run = hpcml.open_run(trees)
    with pytest.raises(InputError, match="executes no code"):
        hpcml.run(run.experiment, trees)
    assert not run.status().is_finished
    assert not code.with_suffix(".ran").exists()

    (tmp_path / "checked").mkdir()
    checked = shutil.copy(code, tmp_path / "checked")
    command("train", trees / "experiment.toml", "--out", trees, "--code", checked, *sets({"train.members": 1}))
    assert [path.parent.name for path in tmp_path.rglob("*.ran")] == ["checked"]
