"""Run under a launcher: three steps of ResNet and wide dense layers, in double precision so that no error hides."""

import sys

import torch
from torch import nn

import hpcml.training.replicas
from hpcml.models.resnet import resnet
from hpcml.training import devices
from hpcml.training.loop import Phase, Trainer, Update
from hpcml.training.replicas import connect

BATCH = 9  # unequal shares


def start(dtype=torch.float64):
    torch.manual_seed(0)
    *layers, _ = resnet(3)
    dense = nn.Linear(64, 200), nn.ReLU(inplace=True), nn.Linear(200, 300), nn.ReLU(), nn.Linear(300, 2)
    network = nn.Sequential(*layers, *dense)
    return network.to(dtype), torch.randn(3, BATCH, 3, 16, 16).to(dtype), torch.randint(2, (3, BATCH))


if __name__ == "__main__":
    hpcml.training.replicas._BYTES_WORTH_A_CYCLE = 0  # so that every message goes through the backend
    replicas = connect()
    replicas.start_backend(sys.argv[1])
    replicas.is_one_host = False  # so that messages leave during the backward pass
    network, x, y = start()
    device = devices.open_device(replicas.rank % torch.cuda.device_count() if torch.cuda.is_available() else None, 1)
    if device.type == "cuda" and torch.cuda.device_count() == 1:  # NCCL refuses two ranks on a card
        replicas._torch_groups["sums"] = torch.distributed.new_group(backend="gloo")
    network, x, y = devices.prepare(network, device, "fp32", replicas), x.to(device), y.to(device)
    update = Update(
        lambda x, y: torch.nn.functional.cross_entropy(network(x), y, reduction="sum") / BATCH,
        torch.optim.SGD(network.parameters(), fused=True),
        lambda _: 0.1,
    )
    own = slice(replicas.rank, None, replicas.size)
    trainer = Trainer(network, [Phase(3, [update], 1)], replicas, "fp32", 0, sys.argv[3])
    trainer.uses_graphs &= torch.cuda.device_count() > 1
    list(trainer.run(lambda _: zip(x[:, own], y[:, own], strict=True)))
    torch.save(network.cpu().state_dict(), f"{sys.argv[2]}/{replicas.rank}.pt")
