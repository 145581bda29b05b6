"""All GPU tests and benchmarks, in pieces that each end within ten minutes: python -m benchmarks.gpu [PIECES]

It does so many of the pieces that have no log in runs/gpu/ yet, by default all, with the most needed first.
"""

import subprocess
import sys
from pathlib import Path

LOGS = Path("runs/gpu")
SECONDS_A_PIECE = 570
GRAPHS = "tests/test_networks.py::test_a_graph_replays_the_plain_step_bit_for_bit"
TESTS, TRAINING = "pytest --gpu --verbose", "benchmarks.training --rounds 1 --skip lightning compiled --"
PIECES = {
    "steps-and-ranks": f"{TESTS} tests/test_training.py tests/test_ranks.py",
    "graphs-in-fp16": f"{TESTS} {GRAPHS} -k fp16",
    "graphs-in-the-cards-precision": f"{TESTS} {GRAPHS} -k auto",
    "other-tests": f"{TESTS} --ignore tests/test_training.py --ignore tests/test_ranks.py --deselect {GRAPHS}",
    "small-classifiers": f"{TRAINING} simple lenet cifar",
    "deep-classifiers": f"{TRAINING} resnet allcnn",
    "large-classifiers": f"{TRAINING} alexnet",
    "slow-classifiers": f"{TRAINING} densenet googlenet",
    "fields": f"{TRAINING} deepesd unet",
    "more-fields": f"{TRAINING} allconv vnet",
    "large-fields": f"{TRAINING} unet-large cgan",
    "storms": f"{TRAINING} twopart autoencoder",
    "ladder": f"{TRAINING} cnn gan",
}


def main(count=None):
    LOGS.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name in [name for name in PIECES if not (LOGS / f"{name}.log").exists()][: count and int(count)]:
        line = ["timeout", "--kill-after=10", str(SECONDS_A_PIECE), sys.executable, "-m", *PIECES[name].split()]
        with (log := LOGS / f"{name}.log").open("w") as file:
            status = subprocess.run(line, stdout=file, stderr=subprocess.STDOUT).returncode
        print(f"{log}: {'done' if not status else 'cut short' if status in (124, 137) else 'FAILED'}", flush=True)
        failures += bool(status)
    return failures


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
