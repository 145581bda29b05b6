"""Groups of two ranks under the real launchers, against one process."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import three_steps
import torch
import xarray as xr
from helpers import HPCML, assert_same_arrays, command, provenance, sets, stored, wait_for, weights

import hpcml
from hpcml.models.table import MODELS

MPIRUN = ["mpirun", "-n", "2"]
HOROVODRUN = [str(Path(sys.executable).with_name("horovodrun")), "-np", "2"]
HOROVOD, MPI = pytest.mark.needs("horovod"), pytest.mark.needs("mpi")
# ResNet has batch norm, and a batch of 9 gives the ranks unequal shares.
FEW_STEPS = {
    "train.models": ["resnet", "lenet", "cifar", "tree"],
    "train.members": 1,
    "models.resnet.steps": 3,
    "models.resnet.batch": 9,
    "models.resnet.lr": 1e-4,
    "models.resnet.solver": "adam",
    "models.lenet.steps": 5,
    **{f"models.lenet.{key}": value for key, value in MODELS["events"]["lenet"].adam.items() if key != "steps"},
    "models.cifar.steps": 3,
}


@pytest.fixture(scope="module")
def alone(small, tmp_path_factory):
    return hpcml.run(hpcml.Experiment.load(small, FEW_STEPS), tmp_path_factory.mktemp("alone"))


def smooth_scores(run):
    """Those that a rounding cannot make jump."""
    return run.scores().query("metric in ['brier', 'bss', 'cross_entropy']")


def assert_agrees(out, alone, backend, ranks=2):
    for resolution in ("source", "28", "32"):
        (manifest, arrays), (expected_manifest, expected) = stored(out, resolution), stored(alone.path, resolution)
        assert manifest == expected_manifest
        assert_same_arrays(arrays, expected)
    assert_same_arrays(weights(out, "tree/0"), weights(alone.path, "tree/0"))
    run = hpcml.open_run(out)
    # In single precision a few of ResNet's ReLUs round to the other side, which Adam's first steps magnify.
    # So does Muon, with which cifar trains. The test in double precision shows that there is no more to it.
    for name, tolerance in (("lenet", 1e-6), ("resnet", 2e-4), ("cifar", 2e-4)):
        (attempt,) = provenance(out, f"{name}/0")["attempts"]
        assert (attempt["backend"], attempt["ranks"]) == (backend, ranks)
        found, expected = (
            np.concatenate([a.ravel() for a in weights(path, f"{name}/0").values()]) for path in (out, alone.path)
        )
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
        found, expected = (each.predictions(name).probability for each in (run, alone))
        np.testing.assert_allclose(found, expected, atol=tolerance)
    pd.testing.assert_frame_equal(smooth_scores(run), smooth_scores(alone), atol=1e-3)
    pd.testing.assert_frame_equal(*(r.scores().query("model in ['lenet', 'tree']") for r in (run, alone)), atol=1e-5)


@pytest.mark.parametrize(
    ("launcher", "settings", "backend"),
    [
        pytest.param(MPIRUN, {}, "horovod", marks=HOROVOD, id="mpirun"),
        pytest.param(HOROVODRUN, {}, "horovod", marks=HOROVOD, id="horovodrun"),
        pytest.param([], {"train.ranks": 2}, "horovod", marks=HOROVOD, id="train.ranks"),
        pytest.param(MPIRUN, {"train.backend": "torch"}, "torch.distributed", marks=MPI, id="mpirun-torch"),
        pytest.param([], {"train.ranks": 2, "train.backend": "torch"}, "torch.distributed", id="without-mpi"),
    ],
)
def test_two_ranks_agree_with_one(small, alone, tmp_path, launcher, settings, backend):
    result = command("run", small, "--out", tmp_path, *sets(FEW_STEPS | settings), launcher=launcher)
    assert f"2 ranks through {backend}" in result.stdout + result.stderr
    assert_agrees(tmp_path, alone, backend)


@pytest.mark.parametrize(
    ("backend", "exchange"),
    [
        pytest.param("horovod", "auto", marks=HOROVOD),
        pytest.param("torch", "auto", marks=MPI),
        # On one card the sums go through Gloo. With two, they go through NCCL, and the third step is a graph.
        pytest.param("torch", "plain", marks=[MPI, pytest.mark.gpu]),
        pytest.param("torch", "overlapped", marks=[MPI, pytest.mark.gpu]),
    ],
)
def test_in_double_precision_two_ranks_equal_a_plain_loop(tmp_path, backend, exchange):
    line = [*MPIRUN, sys.executable, three_steps.__file__, backend, tmp_path, exchange]
    subprocess.run(line, check=True, timeout=120)
    network, x, y = three_steps.start()
    optimiser = torch.optim.SGD(network.parameters(), 0.1)
    for step in range(3):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(x[step]), y[step]).backward()
        optimiser.step()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, network.state_dict(), rtol=0, atol=1e-11)


@pytest.mark.needs("slurm", "horovod")
def test_srun_across_two_nodes(small, alone, tmp_path, slurm):
    srun = ["srun", "--nodes=2", "--ntasks-per-node=1"]
    command("run", small, "--out", tmp_path / "group", *sets(FEW_STEPS), launcher=[*srun, "--mpi=pmix"])
    assert_agrees(tmp_path / "group", alone, "horovod")

    command("run", small, "--out", tmp_path / "pool", *sets(FEW_STEPS), launcher=[*srun, "--mpi=none"])
    assert provenance(tmp_path / "pool", "lenet/0")["attempts"][0]["backend"] == "single"
    pd.testing.assert_frame_equal(smooth_scores(hpcml.open_run(tmp_path / "pool")), smooth_scores(alone), atol=1e-3)


@MPI
def test_a_refusal_on_one_rank_ends_all_with_one_message(small, tmp_path):
    data = xr.load_dataset(small.parent / "synthetic_era5_2002.nc")  # the second part, which rank 1 takes
    data["tcw"][24:48] = 0
    data.to_netcdf(tmp_path / "zero.nc")
    files = [str(tmp_path / "zero.nc"), str(small.parent / "*200[13].nc")]
    settings = sets({"predictors.files": files, "predictors.transform.tcw": "log"})
    result = command("run", small, "--out", tmp_path / "run", *settings, launcher=MPIRUN, status=2)
    assert result.stderr.count("'tcw' is 0 on 2002-05-02") == 1
    assert "Traceback" not in result.stderr


@HOROVOD
def test_a_group_survives_a_diverged_member(small, tmp_path):
    settings = FEW_STEPS | {"models.resnet.lr": 1e30}
    result = command("run", small, "--out", tmp_path, *sets(settings), launcher=MPIRUN, status=1)
    assert "resnet/0 failed: diverged" in result.stderr
    assert "lenet" in hpcml.open_run(tmp_path).ranking().index


@pytest.mark.parametrize(
    ("launcher", "settings"),
    [pytest.param(MPIRUN, {}, marks=MPI), ([], {"train.ranks": 2, "train.backend": "torch"})],
)
def test_a_group_goes_on_after_an_error_on_all_ranks(small, alone, tmp_path, launcher, settings):
    out = shutil.copytree(alone.path, tmp_path / "run")
    for name in ("resnet", "lenet"):
        (out / f"members/{name}/0/weights.safetensors").unlink()
    (out / "members/resnet/0/checkpoint.pt").write_text("damaged")
    result = command("train", small, "--out", out, *sets(FEW_STEPS | settings), launcher=launcher, status=1)
    assert "resnet/0 failed: the checkpoint" in result.stderr
    assert result.stderr.count("2 ranks through") == 1
    assert provenance(out, "lenet/0")["attempts"][0]["ranks"] == 2


@HOROVOD
def test_a_killed_group_resumes_exactly(small, tmp_path):
    long = {"train.models": ["allcnn"], "train.members": 1, "train.checkpoint_seconds": 0}
    arguments = ["train", str(small), *sets(long | {"train.steps": 12, "train.batch": 4}), "--out"]
    command(*arguments, tmp_path / "whole", launcher=MPIRUN)
    process = subprocess.Popen([*MPIRUN, *HPCML, *arguments, tmp_path / "cut"], stdin=subprocess.DEVNULL)
    wait_for((tmp_path / "cut/members/allcnn/0/checkpoint.pt").exists)
    psutil.Process(process.pid).children()[-1].kill()
    assert process.wait(60) != 0
    command(*arguments, tmp_path / "cut", launcher=MPIRUN)
    assert provenance(tmp_path / "cut", "allcnn/0")["attempts"][1]["from_step"] > 0
    assert_same_arrays(weights(tmp_path / "cut", "allcnn/0"), weights(tmp_path / "whole", "allcnn/0"))
