"""Reading, writing and scoring in pieces gives what whole arrays would."""

import os
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_same_arrays, stored
from safetensors.numpy import load_file

import hpcml
from hpcml.chunks import cut
from hpcml.data.shards import reader
from hpcml.errors import InputError
from hpcml.models import cell_forest, linear, ridge
from hpcml.models.geometry import Geometry
from hpcml.pipeline.members.member import members_of
from hpcml.pipeline.planning import make_plan
from hpcml.store.filling import write_in_pieces
from hpcml.store.folder import RunFolder
from hpcml.tasks.events import forecasts
from hpcml.workers.progress import Progress
from hpcml.workers.worker import Seat


def test_a_file_filled_in_pieces_is_whole_or_absent(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"a": random.random((7, 5, 3), "f4").swapaxes(1, 2), "b": random.random(9), "rows": np.arange(3)}
    pieces = [{name: values[start : start + 2] for name, values in arrays.items()} for start in range(0, 9, 2)]
    with pytest.raises(ValueError, match="pieces of b"):
        write_in_pieces(tmp_path / "file", arrays, pieces[:-1])
    assert not list(tmp_path.iterdir())
    write_in_pieces(tmp_path / "file", arrays, pieces)
    assert_same_arrays(load_file(tmp_path / "file"), arrays)


def test_rows_in_any_order_are_those_that_h5py_reads(finished, monkeypatch):
    monkeypatch.setattr("hpcml.data.shards.reader.BYTES_A_PIECE", 20_000)
    own, x = reader.Shards(finished.path / "shards/source"), stored(finished.path)[1]["x"]
    own.keep_open()
    rows = np.append(np.random.default_rng(0).integers(len(x), size=200), np.arange(len(x)))
    np.testing.assert_array_equal(own.raw(rows), x[rows])
    monkeypatch.setattr(os, "open", None)  # no part is opened twice
    np.testing.assert_array_equal(own.read(rows, ["tcw", "cape"]), own.standardise(x[rows], ["tcw", "cape"]))


def test_a_part_that_is_cut_short_while_open_is_named(own_run):
    own = reader.Shards(own_run / "shards/source")
    own.raw(np.arange(50))
    os.truncate(own_run / "shards/source/part-00000.h5", 9000)
    with pytest.raises(InputError, match=r"part-00000\.h5 is damaged"):
        own.raw(np.arange(50))


def test_small_pieces_change_no_prediction_or_score(small, finished, own_run, monkeypatch):
    monkeypatch.setattr("hpcml.data.shards.reader.BYTES_A_PIECE", 5000)
    monkeypatch.setattr(forecasts, "VALUES_A_PIECE", 5 * 17)
    shutil.rmtree(own_run / "members/tree/1")
    job = make_plan(hpcml.Experiment.load(small), RunFolder(own_run), False, 1, Progress())[0]
    next(member for member in members_of(job) if member.name == "tree/1").do(Seat(Progress()))
    assert_same_arrays(*(load_file(run / "members/tree/1/predictions.safetensors") for run in (own_run, finished.path)))
    again = hpcml.run(small, own_run, stages=["evaluate"])
    pd.testing.assert_frame_equal(again.scores(), finished.scores(), atol=1e-9)
    xr.testing.assert_allclose(again.predictions("blend"), finished.predictions("blend"))


class Noise:
    def __init__(self, *shape):
        self.shape = shape

    def __getitem__(self, span):
        return np.random.default_rng([span.start, len(self.shape)]).random(
            (span.stop - span.start, *self.shape[1:]), "f4"
        )


@pytest.mark.parametrize(("method", "settings"), [(linear, {}), (cell_forest, {"trees": 1}), (ridge, {"penalty": 0.1})])
def test_shallow_field_models_hold_no_whole_record(method, settings, monkeypatch):
    monkeypatch.setattr(linear, "_VALUES_A_PIECE", 2**15)
    monkeypatch.setattr(ridge, "VALUES_A_PIECE", 2**15)
    monkeypatch.setattr(cell_forest, "MOST_CASES", 1000)
    x, y = Noise(20_000, 2, 8, 8), Noise(20_000, 64)
    tracemalloc.start()
    try:
        method.fit(x, y, geometry=Geometry.same_grid(8, 8), blocks=np.arange(20_000) // 365, seed=0, **settings)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * np.prod(x.shape) / 3


def test_runs_cover_all_values_once():
    assert [run.tolist() for run in cut(np.arange(5), 2)] == [[0, 1], [2, 3], [4]]
    assert [run.tolist() for run in cut(np.arange(2), 0)] == [[0], [1]]
