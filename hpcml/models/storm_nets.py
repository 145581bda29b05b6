"""Networks for storms, after Mozikov et al. (2023), who give no layers.

Each maps batch x steps x channels x rows x columns to log-odds for every cell. A cell's value rests on its own
`patch` x `patch` neighbourhood alone, with the grid's edge repeated. The convolutions have no padding, so that
neighbouring cells share their work and the patches are never copied out.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad, unfold

from hpcml.models.output_layers import small

HIDDEN = 64
CODE = 32


def surround(x: Tensor, patch: int) -> Tensor:
    """Return (batch * steps) x channels x rows x columns, padded by half a patch with the values at the edge."""
    return pad(x.flatten(0, 1), [patch // 2] * 4, mode="replicate").contiguous(memory_format=torch.channels_last)


class Encoder(nn.Module):
    """Two convolutions, then the mean over what is left of the patch."""

    def __init__(self, channels: int, width: int, patch: int) -> None:
        super().__init__()
        first, second = min(3, patch), min(3, max(1, patch - 2))
        self.layers = nn.Sequential(nn.Conv2d(channels, 32, first), nn.ReLU(), nn.Conv2d(32, width, second), nn.ReLU())
        self.window = patch + 2 - first - second

    def forward(self, images: Tensor) -> Tensor:
        features = self.layers(images)
        return features if self.window == 1 else avg_pool2d(features, self.window, 1)


class Classifier(nn.Module):
    """A GRU over each cell's encoded patch and raw values. Dense layers map its last state and the latest values."""

    def __init__(self, channels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.memory = nn.GRUCell(width + channels, HIDDEN)
        self.head = nn.Sequential(
            nn.Linear(HIDDEN + channels, HIDDEN), nn.ReLU(), nn.Dropout(dropout), small(nn.Linear(HIDDEN, 1))
        )

    def forward(self, x: Tensor, codes: Tensor) -> Tensor:
        centre, codes = (values.permute(1, 0, 3, 4, 2).flatten(1, 3) for values in (x, codes.unflatten(0, x.shape[:2])))
        state = None
        for step in torch.cat([codes, centre.to(codes.dtype)], dim=2):
            state = self.memory(step, state)
        assert state is not None
        return self.head(torch.cat([state, centre[-1].to(state.dtype)], dim=1)).view(len(x), -1)


class TwoPart(nn.Module):
    """A convolutional encoder, shared by all time steps, that feeds the recurrent classifier."""

    def __init__(self, is_wind: Sequence[bool], patch: int, dropout: float) -> None:
        super().__init__()
        self.patch = patch
        self.encoder, self.classifier = Encoder(len(is_wind), HIDDEN, patch), Classifier(len(is_wind), HIDDEN, dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(x, self.encoder(surround(x, self.patch)))


class Autoencoders(nn.Module):
    """One autoencoder for the thermodynamic fields and one for the wind, whose codes feed the classifier."""

    order: Tensor

    def __init__(self, is_wind: Sequence[bool], patch: int, dropout: float) -> None:
        super().__init__()
        self.patch, self.sizes = patch, [size for size in (len(is_wind) - sum(is_wind), sum(is_wind)) if size]
        self.register_buffer("order", torch.tensor(is_wind).int().argsort(stable=True), persistent=False)
        self.encoders = nn.ModuleList(Encoder(size, CODE, patch) for size in self.sizes)
        self.decoders = nn.ModuleList(
            nn.Sequential(nn.Conv2d(CODE, 32, 1), nn.ReLU(), nn.Conv2d(32, size * patch**2, 1)) for size in self.sizes
        )
        self.classifier = Classifier(len(is_wind), CODE * len(self.sizes), dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(x, torch.cat(self._encode(x)[1], dim=1))

    def with_reconstruction(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-odds, and the mean squared error with which each cell's latest patch is reconstructed."""
        groups, codes = self._encode(x)
        latest = slice(x.shape[1] - 1, None, x.shape[1])
        errors = [
            (decoder(code[latest]).flatten(2).to(x.dtype) - unfold(images[latest], self.patch)).square()
            for decoder, code, images in zip(self.decoders, codes, groups, strict=True)
        ]
        return self.classifier(x, torch.cat(codes, dim=1)), torch.cat(errors, dim=1).mean(1)

    def _encode(self, x: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        groups = [surround(group, self.patch) for group in x.index_select(2, self.order).split(self.sizes, dim=2)]
        return groups, [encoder(images) for encoder, images in zip(self.encoders, groups, strict=True)]
