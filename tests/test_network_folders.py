"""One run folder through two mounts that cache as NFS does, so that a name once missed stays absent."""

import re
import subprocess

import pytest
from helpers import HPCML, TREES, sets, wait_for

from hpcml import Experiment
from hpcml.store import atomic, fresh
from hpcml.store.claims import Claim

pytestmark = pytest.mark.needs("bindfs")


@pytest.fixture
def mounts(tmp_path):
    real, *views = (tmp_path / name for name in ("real", "one", "other"))
    real.mkdir()
    try:
        for view in views:
            view.mkdir()
            caching = "negative_timeout=600,attr_timeout=600,entry_timeout=600"
            subprocess.run(["bindfs", "--no-allow-other", "-o", caching, real, view], check=True)
        yield views
    finally:
        for view in views:
            subprocess.run(["fusermount", "-uz", view])


def test_a_cached_absence_or_length_decides_nothing(mounts):
    one, other = (mount / "a/b/record.json" for mount in mounts)
    assert not other.exists()
    atomic.write_json(one, {"short": 1})
    assert not other.exists()  # so the mount does cache
    assert atomic.read_json(other) == {"short": 1}
    atomic.write_json(one, {"a good deal longer": 2})
    assert atomic.read_json(other) == {"a good deal longer": 2}
    one.unlink()
    assert not fresh.exists(other)

    claims = [Claim(mount / "claim") for mount in mounts]
    for taker, watcher in (claims, claims[::-1], claims):
        assert not watcher.holder()
        assert taker.take()
        assert watcher.living_holder()
        assert not watcher.take()
        taker.release()


@pytest.mark.parametrize("is_late", [False, True])
def test_two_commands_do_each_piece_once(small, mounts, is_late):
    files = Experiment.load(small).predictors.files
    settings = TREES | {"train.members": 4, "train.models": ["tree", "logreg"], "models.logreg.steps": 5}
    settings |= {"train.workers": 1, "scenarios.same.files": files}
    processes = []
    for mount in mounts:
        line = [*HPCML, "run", small, "--out", mount / "run", *sets(settings)]
        processes.append(subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True))
        if is_late:  # the second waits while the first publishes the shards
            wait_for((mounts[0].parent / "real/run/claims/preprocess/1").exists)
    logs = "".join(process.communicate(timeout=200)[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], logs
    assert len(re.findall(r" \w+/\d: .* in [\d.]+ s", logs)) == 8, logs
    assert (logs.count("shards at"), logs.count("scenarios/same: done"), logs.count("anew")) == (2, 1, 0), logs
