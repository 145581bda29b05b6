"""An ensemble trained without hpcml's loop: python -m benchmarks.baselines STYLE RUN

The networks are the plain modules of `hpcml.models`, and the losses those of the task. On a GPU, every style has
hpcml's mixed precision.
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import h5py
import torch
from torch.utils.data import DataLoader, Dataset

from hpcml import Experiment
from hpcml.data.shards.reader import Shards
from hpcml.tasks.ladder.data.shards import StepShards
from hpcml.training import devices
from hpcml.training.graphs import Replayed
from hpcml.training.objective import objective_for

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PRECISION = devices.precision_for("auto", devices.capability(DEVICE))


class Days(Dataset):
    def __init__(self, path):
        file = h5py.File(path)
        self.x, self.y = file["x"], file["y"][:]

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


def solver(objective, part, steps, **options):
    settings, kind = objective.settings, torch.optim.AdamW if objective.decouples_decay else torch.optim.Adam
    rate = torch.tensor(settings["lr"], device=DEVICE) if options.get("capturable") else settings["lr"]
    optimiser = kind(part.parameters(), rate, weight_decay=settings["weight_decay"], **options)
    return optimiser, torch.optim.lr_scheduler.PolynomialLR(optimiser, steps, settings["power"])


def take_step(updates, scaler, x, y):
    for loss, optimiser, _ in updates:
        optimiser.zero_grad()
        with torch.autocast(DEVICE.type, devices.DTYPES[PRECISION], enabled=PRECISION != "fp32", cache_enabled=False):
            value = loss(x, y).sum() / y.numel()
        scaler.scale(value).backward()
        scaler.step(optimiser)
    scaler.update()


def fit(objective, batches, **options):
    scaler = torch.GradScaler(DEVICE.type, enabled=PRECISION == "fp16")
    for stage in objective.phases():
        steps = round(stage.share * objective.settings["steps"])
        updates = [(loss, *solver(objective, part, steps, **options)) for loss, part in stage.updates]
        step = partial(take_step, updates, scaler)
        step = Replayed(step) if options.get("capturable") else step
        for x, y in itertools.islice(batches, steps):
            step(x.to(DEVICE), y.to(DEVICE))
            for *_, schedule in updates:
                schedule.step()


def plain(objectives, path):
    for objective in objectives:
        loader = DataLoader(Days(path), objective.settings["batch"], shuffle=True, drop_last=True)
        objective.network.to(DEVICE)
        fit(objective, itertools.chain.from_iterable(itertools.repeat(loader)))
        yield objective.network


def lightning(objectives, path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self, objective):
            super().__init__()
            self.objective, self.network = objective, objective.network

        def training_step(self, batch):
            return self.objective.training_loss(*batch).sum() / batch[1].numel()

        def configure_optimizers(self):
            (((_, part),),) = (stage.updates for stage in self.objective.phases())
            optimiser, schedule = solver(self.objective, part, self.objective.settings["steps"])
            return [optimiser], [{"scheduler": schedule, "interval": "step"}]

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    precision = {"fp32": "32-true", "fp16": "16-mixed", "bf16": "bf16-mixed"}[PRECISION]
    for objective in objectives:
        loader = DataLoader(Days(path), objective.settings["batch"], shuffle=True, drop_last=True)
        trainer = lightning.Trainer(max_steps=objective.settings["steps"], devices=1, precision=precision, **quiet)
        trainer.fit(Module(objective), loader)
        yield objective.network


def tuned(objectives, path, compiled=False):
    torch.backends.cudnn.benchmark = True
    if uses_graphs := DEVICE.type == "cuda" and not compiled:
        torch.cuda.set_stream(torch.cuda.Stream())  # a graph cannot be captured on the default one
    with h5py.File(path) as file:
        x, y = (torch.from_numpy(file[name][:]).to(DEVICE) for name in "xy")
    x = x.permute(0, 2, 3, 1).contiguous()

    def batches(size):
        while True:
            for rows in torch.randperm(len(y), device=DEVICE).split(size)[: len(y) // size]:
                yield x[rows].permute(0, 3, 1, 2), y[rows]

    for objective in objectives:
        network = devices.place(objective.network, DEVICE)
        if compiled:  # later members reuse the first one's code
            getattr(network, "body", getattr(network, "learning", network)).compile(
                mode="reduce-overhead" if DEVICE.type == "cuda" else None
            )
        fit(objective, batches(objective.settings["batch"]), fused=True, capturable=uses_graphs)
        yield network


STYLES = {
    "plain": plain,
    "lightning": lightning,
    "tuned": tuned,
    "compiled": lambda *arguments: tuned(*arguments, compiled=True),
}


def shards_of(experiment, run):
    (model,), (part,) = experiment.trained_models, experiment.parts
    folder = run / "shards" / model.row.resolution
    return StepShards(folder, part, None) if part else Shards(folder)


def members(run):
    experiment = Experiment.load(run / "experiment.toml")
    (model,) = experiment.trained_models
    shards = shards_of(experiment, run)
    for seed in range(experiment.train.members):
        objective = objective_for(model, shards, seed)
        objective.adapt(shards, shards.rows("train"))
        yield objective


def train(style, run):
    for member, network in enumerate(STYLES[style](members(run), run / "days.h5")):
        torch.save(network.state_dict(), run / f"baseline-{member}.pt")


if __name__ == "__main__":
    train(sys.argv[1], Path(sys.argv[2]))
