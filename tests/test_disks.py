"""Shards on scratch and on a node's disk, and the memory and disk that a dry run foresees."""

import re
import shutil

import pytest
from helpers import ROOT, assert_same_arrays, damage, files_below, stored, weights

import hpcml
from hpcml import Experiment
from hpcml.data.predictors.source import PredictorSource
from hpcml.data.shards import hdf5
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.planning import stored_plan
from hpcml.store import fresh
from hpcml.store.folder import RunFolder
from hpcml.workers.progress import Log
from hpcml.workers.worker import Seat


def shards(small, out, settings=None, **options):
    return hpcml.run(Experiment.load(small, settings), out, stages=["preprocess"], **options).path / "shards"


def inodes(folder):
    return {str(path.relative_to(folder)): path.stat().st_ino for path in folder.glob("*/part-*.h5")}


@pytest.fixture
def first(small, tmp_path, monkeypatch):
    monkeypatch.setenv("HPCML_SCRATCH", str(tmp_path / "scratch"))
    return shards(small, tmp_path / "first")


def test_runs_of_the_same_data_share_their_shards_on_scratch(small, finished, first, tmp_path, monkeypatch):
    monkeypatch.setattr(PredictorSource, "read", None)
    second = shards(small, tmp_path / "second", {"train.members": 2})
    assert first.resolve().parent == second.resolve().parent == tmp_path / "scratch"
    assert inodes(first) == inodes(second) and len(inodes(first)) == 6
    shutil.rmtree(first.resolve())
    for resolution in ("source", "28"):
        assert_same_arrays(stored(second.parent, resolution)[1], stored(finished.path, resolution)[1])


def test_other_settings_share_nothing_and_harm_no_other_run(small, first, tmp_path):
    before = files_below(first.resolve())
    shards(small, tmp_path / "second")
    second = shards(small, tmp_path / "second", {"predictors.transform.tcw": "sqrt"}, force=True)
    assert not set(inodes(first).values()) & set(inodes(second).values())
    assert files_below(first.resolve()) == before


def test_a_new_run_under_an_old_name_leaves_the_renamed_runs_shards_alone(small, first, tmp_path):
    old, before = first.resolve(), files_below(first.resolve())
    first.parent.rename(tmp_path / "renamed")
    assert shards(small, first.parent, {"split.test": ["2003-07", "2003-07"]}).resolve() != old
    assert files_below(old) == before


def test_a_damaged_part_is_not_shared(small, finished, first, tmp_path):
    damage(first / "source/part-00001.h5", "zeroed")
    second = shards(small, tmp_path / "second")
    assert inodes(first).items() - inodes(second).items() == {
        ("source/part-00001.h5", inodes(first)["source/part-00001.h5"])
    }
    assert_same_arrays(stored(second.parent)[1], stored(finished.path)[1])


def test_a_streaming_member_reads_a_checked_copy_on_the_nodes_disk(small, tmp_path, monkeypatch, capsys):
    opened, reader = set(), hdf5.RowReader.__init__
    monkeypatch.setattr(hdf5.RowReader, "__init__", lambda *a: opened.add(a[2].parent) or reader(*a))

    def train(name):
        experiment = Experiment.load(small, {"train.models": ["lenet"], "train.members": 1, "models.lenet.steps": 3})
        hpcml.run(experiment, tmp_path / name, stages=["preprocess"])
        members_of(stored_plan(experiment, RunFolder(tmp_path / name)))[0].do(
            Seat(Log())
        )  # it has no memory to hold them
        return weights(tmp_path / name, "lenet/0")

    expected = train("direct")
    monkeypatch.setenv("HPCML_NODE_DISK", str(tmp_path / "node"))
    assert_same_arrays(train("copied"), expected)
    assert tmp_path / "node" in opened
    damage(next(tmp_path.glob("node/*/part-00000.h5")), "zeroed")
    assert_same_arrays(train("mended"), expected)
    monkeypatch.setenv("HPCML_NODE_DISK", str(small))
    assert_same_arrays(train("no disk"), expected)
    assert "is not used" in capsys.readouterr().err


def test_looking_for_a_file_through_a_link_creates_nothing(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert not fresh.exists(tmp_path / "link/absent") and not list((tmp_path / "real").iterdir())


def test_a_dry_run_gives_the_disk_and_requests_the_memory(small, finished, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")
    hpcml.submit(small, tmp_path, profile=ROOT / "slurm/v100.toml", dry_run=True)
    text = capsys.readouterr().out
    of_shards, of_rest = (
        1e6 * float(mb) for mb in re.search(r"up to (\S+) MB for the shards, and (\S+) MB", text).groups()
    )
    used, in_shards = (sum(map(len, files_below(finished.path / part).values())) for part in ("", "shards"))
    assert of_shards == pytest.approx(in_shards, rel=0.1)
    assert used - in_shards < of_rest < 5 * (used - in_shards)
    needed = re.findall(r"(\d+) GB a node", text)
    assert re.findall(r"#SBATCH --mem=(\d+)M", text) == [str(1024 * int(gb)) for gb in needed] and len(needed) == 4
