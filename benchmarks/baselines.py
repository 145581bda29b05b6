"""An ensemble trained without hpcml's loop: python -m benchmarks.baselines STYLE NETWORK FILE STEPS MEMBERS

The networks are the plain modules of `hpcml.models`, which consist of torch's own layers.
"""

import itertools
import pkgutil
import sys
from pathlib import Path

import h5py
import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset

from hpcml.models.table import MODELS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Days(Dataset):
    def __init__(self, path):
        file = h5py.File(path)
        self.x, self.y = file["x"], file["y"][:]

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


def solver(network, settings, **options):
    optimiser = torch.optim.Adam(network.parameters(), settings["lr"], weight_decay=settings["weight_decay"], **options)
    return optimiser, torch.optim.lr_scheduler.PolynomialLR(optimiser, settings["steps"], settings["power"])


def fit(network, batches, settings, **options):
    optimiser, schedule = solver(network, settings, **options)
    for x, y in itertools.islice(batches, settings["steps"]):
        optimiser.zero_grad()
        cross_entropy(network(x.to(DEVICE)), y.to(DEVICE)).backward()
        optimiser.step()
        schedule.step()
    return network


def plain(networks, path, settings):
    loader = DataLoader(Days(path), settings["batch"], shuffle=True, drop_last=True)
    for network in networks:
        yield fit(network.to(DEVICE), itertools.chain.from_iterable(itertools.repeat(loader)), settings)


def lightning(networks, path, settings):
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def training_step(self, batch):
            return cross_entropy(self.network(batch[0]), batch[1])

        def configure_optimizers(self):
            optimiser, schedule = solver(self.network, settings)
            return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    loader = DataLoader(Days(path), settings["batch"], shuffle=True, drop_last=True)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    for network in networks:
        lightning.Trainer(max_steps=settings["steps"], devices=1, **quiet).fit(Classifier(network), loader)
        yield network


def tuned(networks, path, settings, compiled=False):
    with h5py.File(path) as file:
        x, y = (torch.from_numpy(file[name][:]).to(DEVICE) for name in "xy")
    x = x.permute(0, 2, 3, 1).contiguous()

    def batches():
        while True:
            for rows in torch.randperm(len(y), device=DEVICE).split(settings["batch"])[: len(y) // settings["batch"]]:
                yield x[rows].permute(0, 3, 1, 2), y[rows]

    for network in networks:
        network.to(DEVICE, memory_format=torch.channels_last)
        if compiled:
            network.compile()  # later members reuse the first one's code
        yield fit(network, batches(), settings, fused=True)


STYLES = {
    "plain": plain,
    "lightning": lightning,
    "tuned": tuned,
    "compiled": lambda *arguments: tuned(*arguments, compiled=True),
}

if __name__ == "__main__":
    style, name, path, steps, members = sys.argv[1:]
    row = MODELS["events"][name]
    networks = (pkgutil.resolve_name(row.code)(3) for _ in range(int(members)))
    for member, network in enumerate(STYLES[style](networks, path, {**row.defaults, "steps": int(steps)})):
        torch.save(network.state_dict(), Path(path).with_name(f"baseline-{member}.pt"))
