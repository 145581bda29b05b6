"""Run under a launcher: three steps of ResNet in double precision, where rounding can hide no error."""

import sys

import torch

from hpcml.models.resnet import resnet
from hpcml.training import devices
from hpcml.training.loop import Phase, Trainer, Update
from hpcml.training.replicas import connect

BATCH = 9  # unequal shares


def start(dtype=torch.float64):
    torch.manual_seed(0)
    return resnet(3).to(dtype), torch.randn(3, BATCH, 3, 16, 16).to(dtype), torch.randint(2, (3, BATCH))


if __name__ == "__main__":
    replicas = connect()
    replicas.start_backend(sys.argv[1])
    network, x, y = start()
    network = devices.prepare(network, torch.device("cpu"), "fp32", replicas)
    update = Update(
        lambda x, y: torch.nn.functional.cross_entropy(network(x), y, reduction="sum") / BATCH,
        torch.optim.SGD(network.parameters()),
        lambda _: 0.1,
    )
    own = slice(replicas.rank, None, replicas.size)
    list(
        Trainer(network, [Phase(3, [update], 1)], replicas, "fp32", 0).run(
            lambda _: zip(x[:, own], y[:, own], strict=True)
        )
    )
    torch.save(network.state_dict(), f"{sys.argv[2]}/{replicas.rank}.pt")
