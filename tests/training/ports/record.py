"""Trains three small models in PyTorch, and writes each one's first weights, inputs and losses to fixtures/.

Run it with a Python that has torch, numpy and safetensors.
"""

import itertools
import math
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

STEPS = 5


def record(name: str, model: nn.Module, optimizer: torch.optim.Optimizer, inputs: dict[str, Tensor], loss: Callable[[], Tensor]) -> None:
    weights = {f"model.{key}": value.clone() for key, value in model.state_dict().items()}
    losses = []
    for _ in range(STEPS):
        value = loss()
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        losses.append(value.item())
    save_file(weights | inputs | {"losses": torch.tensor(losses)}, Path(__file__).parent / "fixtures" / f"{name}.safetensors")
    print(name, losses)


def block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv3d(inputs, outputs, 3, padding="same", bias=False), nn.BatchNorm3d(outputs), nn.ReLU())


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = block(1, 4)
        self.bottom = block(4, 8)
        self.up = nn.ConvTranspose3d(8, 4, 2, stride=2)
        self.merge = block(8, 4)
        self.head = nn.Conv3d(4, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.down(x)
        coarse = self.bottom(F.max_pool3d(skip, 2))
        return self.head(self.merge(torch.cat([skip, self.up(coarse)], 1)))


def unet() -> None:
    model = UNet()
    volumes = torch.randn(2, 1, 4, 6, 8)
    labels = torch.bucketize(volumes[:, 0], torch.tensor([-0.5, 0.5]))
    optimizer = torch.optim.SGD(model.parameters(), 0.3, momentum=0.9)
    record("unet", model, optimizer, {"volumes": volumes, "labels": labels}, lambda: F.cross_entropy(model(volumes), labels))


def mel_filter_bank(frequencies: int, bands: int, sample_rate: float) -> Tensor:
    """Triangles of height 1, evenly spaced on HTK's scale, as `[frequencies, bands]`."""
    mels = torch.linspace(0, 2595 * math.log10(1 + sample_rate / 2 / 700), bands + 2)
    corners = 700 * (10 ** (mels / 2595) - 1)
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = torch.linspace(0, sample_rate / 2, frequencies)[:, None]
    return torch.minimum((hertz - left) / (centre - left), (right - hertz) / (right - centre)).clamp(min=0)


class Recognizer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv1d(10, 16, 3, stride=2, padding=1)
        self.norm = nn.LayerNorm(16)
        self.head = nn.Linear(16, 6)

    def forward(self, waves: Tensor) -> Tensor:
        power = torch.stft(waves, 100, 40, window=torch.hann_window(100), return_complex=True).abs() ** 2
        features = (mel_filter_bank(51, 10, 8000).T @ power + 1e-2).log()
        hidden = F.gelu(self.conv(features)).permute(2, 0, 1)
        return self.head(self.norm(hidden)).log_softmax(-1)


def speech() -> None:
    model = Recognizer()
    samples = torch.tensor([960, 700, 500])
    waves = torch.randn(3, 960) * (torch.arange(960) < samples[:, None])
    targets, lengths = torch.tensor([[1, 2, 2, 5], [4, 3, 1, 0], [5, 5, 0, 0]]), torch.tensor([4, 3, 2])
    inputs = {"waves": waves, "samples": samples, "targets": targets, "lengths": lengths}
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    record("speech", model, optimizer, inputs, lambda: F.ctc_loss(model(waves), targets, samples // 80 + 1, lengths))


class HashField(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(251, 2) for _ in range(3))
        self.mlp = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, points: Tensor) -> Tensor:
        corners = torch.tensor(list(itertools.product([0, 1], repeat=3)))
        features = []
        for table, resolution in zip(self.tables, [4, 16, 64], strict=True):
            scaled = points[:, None] * resolution
            cell = scaled.floor()
            x, y, z = (cell.long() + corners).unbind(-1)
            # A prime number of slots makes every bit of the hash count, where a power of two would take only the lowest.
            slots = (x ^ y * 2_654_435_761 ^ z * 805_459_861) % 251
            weights = torch.where(corners == 1, scaled - cell, 1 - (scaled - cell)).prod(-1, keepdim=True)
            features.append((table(slots) * weights).sum(1))
        return self.mlp(torch.cat(features, 1))


def field() -> None:
    model = HashField()
    points = torch.rand(128, 3)
    distances = (points - 0.5).norm(dim=1, keepdim=True) - 0.3
    optimizer = torch.optim.Adam(model.parameters(), 0.01, betas=(0.9, 0.99), eps=1e-15)
    record("field", model, optimizer, {"points": points, "distances": distances}, lambda: F.mse_loss(model(points), distances))


if __name__ == "__main__":
    for port in (unet, speech, field):
        torch.manual_seed(0)
        port()
