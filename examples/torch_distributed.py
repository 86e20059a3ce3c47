"""Trains a converted model with DistributedDataParallel over gloo.

python examples/torch_distributed.py                  # two processes on this machine
torchrun --nnodes 4 --rdzv-endpoint HOST:PORT --rdzv-backend c10d examples/torch_distributed.py
"""

import os
import tempfile

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import drupe.torch


class Reader(nn.Module):
    """Reads an image a row at a time, and says which of its quarters is the brightest."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 8, 3, stride=2, padding=1)
        self.lstm = nn.LSTM(8 * 8, 32, batch_first=True, bidirectional=True)
        self.classes = nn.Linear(64, 4)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        rows = self.conv(images).relu().transpose(1, 2).flatten(2)
        return self.classes(self.lstm(rows)[0].mean(1))


def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.randint(4, (size,))
    quarters = nn.functional.one_hot(labels, 4).view(size, 1, 2, 2).float()
    return nn.functional.interpolate(quarters, 16) + torch.randn(size, 1, 16, 16), labels


def train() -> None:
    model = DistributedDataParallel(drupe.torch.convert(Reader()))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    torch.manual_seed(dist.get_rank())  # each process has data of its own
    for step in range(41):
        images, labels = batch(16)
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and step % 10 == 0:
            print(f"step {step:2}: loss {loss.item():.3f}")
    dist.destroy_process_group()


def train_locally(rank: int, processes: int, folder: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))  # Drupe follows it
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=processes)
    train()


if __name__ == "__main__":
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        train()
    else:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(train_locally, (2, folder), nprocs=2)
