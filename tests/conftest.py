import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from helpers import QUICK, ROOT, TREES, has_mpi
from hypothesis import settings

import hpcml
from hpcml.tasks.events import demo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# A shell makes a background job ignore Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Job scripts call hpcml by name.
os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
# The tests' MPI stays on loopback, and may run as root or on a single core.
os.environ |= {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
}


NEEDS = {
    "mpi": (has_mpi, "mpirun and mpi4py"),
    "horovod": (lambda: has_mpi() and importlib.util.find_spec("horovod"), "Horovod (slurm/install_horovod.sh)"),
    "slurm": (lambda: shutil.which("slurmd") and shutil.which("munged") and os.geteuid() == 0, "Slurm, and root"),
    "bindfs": (lambda: shutil.which("bindfs") and os.access("/dev/fuse", os.W_OK), "bindfs, and /dev/fuse"),
    "hosts": (lambda: shutil.which("ip") and os.geteuid() == 0, "iproute2, and root"),
    "browser": (lambda: shutil.which("chromium"), "Chromium"),
    "cdo": (lambda: shutil.which("cdo"), "the Climate Data Operators"),
}


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the tests that need a GPU, and no others")


def pytest_configure(config):
    if config.option.gpu:
        config.option.markexpr = "gpu"
    else:  # the others compare roundings, and start more ranks than most machines have cards
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.option.gpu:
        pytest.skip("needs a GPU: make test-gpu")
    for marker in item.iter_markers("needs"):
        for is_there, what in (NEEDS[name] for name in marker.args):
            if not is_there():
                (pytest.fail if os.environ.get("HPCML_REQUIRE_ALL") else pytest.skip)(f"needs {what}")


@pytest.fixture(autouse=True)
def subnormal_numbers():
    """A test that trains in this process turns them off, and Hypothesis refuses to work without."""
    if "torch" in sys.modules:
        sys.modules["torch"].set_flush_denormal(False)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("HPCML_TEST_DATA"):
        pytest.skip("needs real data: set HPCML_TEST_DATA to its folder (docs/development.md)")
    return Path(os.environ["HPCML_TEST_DATA"])


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """An experiment file on three synthetic summers: two to train on, one to test."""
    folder = tmp_path_factory.mktemp("small")
    demo.write(folder, range(2001, 2004), (5, 6))
    path = folder / "small.toml"
    path.write_text(hpcml.Experiment.load(folder / "demo.toml", QUICK).to_toml())
    return path


@pytest.fixture(scope="session")
def finished(small, tmp_path_factory):
    """A whole run of `small`. Tests that change it take `own_run`."""
    return hpcml.run(small, tmp_path_factory.mktemp("finished") / "run")


@pytest.fixture
def own_run(finished, tmp_path):
    return Path(shutil.copytree(finished.path, tmp_path / "run"))


@pytest.fixture(scope="session")
def finished_trees(small, tmp_path_factory):
    return hpcml.run(hpcml.Experiment.load(small, TREES), tmp_path_factory.mktemp("trees") / "run")


@pytest.fixture
def trees(finished_trees, tmp_path):
    """A copy of a whole run of two small forests, which is quick to do again."""
    return Path(shutil.copytree(finished_trees.path, tmp_path / "run"))


@pytest.fixture(scope="session")
def local_cluster():
    script = ROOT / "slurm/local_cluster.sh"
    environment = os.environ | {"PORT": str(20000 + 3 * (os.getpid() % 3000))}  # two test runs may share a machine
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        os.chmod(state, 0o755)  # noqa: PTH101  munge wants its socket reachable by all
        try:
            subprocess.run([script, "start", state], check=True, env=environment)
            yield Path(state)
        finally:
            subprocess.run([script, "stop", state], check=True)


@pytest.fixture
def slurm(local_cluster, monkeypatch, tmp_path):
    """Two real Slurm nodes with four stand-in GPUs each. Jobs start in the test's folder."""
    monkeypatch.setenv("SLURM_CONF", str(local_cluster / "slurm.conf"))
    monkeypatch.setenv("OMPI_MCA_btl", "self,tcp")  # shared memory fails between nodes on one machine
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    yield
    subprocess.run(["scancel", "--me"], check=True)
