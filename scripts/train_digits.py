"""Trains one network on scikit-learn's digits, in PyTorch and converted, and compares accuracies.

Each run of a seed starts from the same weights and sees the same batches. It exits with 1 if a
converted network's mean accuracy is over a point below PyTorch's. It needs scikit-learn.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

import drupe.torch

BATCH, TEST_IMAGES = 64, 500
SIDES: dict[str, Callable[[nn.Module], nn.Module]] = {
    "PyTorch": lambda model: model,
    "direct": partial(drupe.torch.convert, layers="all"),
    "training": partial(drupe.torch.convert, layers="all", algorithm="training"),
}


def layer(inputs: int, outputs: int, kernel: int, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, padding="same", groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def network() -> nn.Module:
    return nn.Sequential(
        *(layer(1, 32, 3), layer(32, 64, 3), nn.MaxPool2d(2)),
        *(layer(64, 64, 3, groups=64), layer(64, 96, 1)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 10)),
    )


def accuracy_after_training(model: nn.Module, images: Tensor, labels: Tensor, epochs: int) -> float:
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs)
    for _ in range(epochs):
        for batch in (TEST_IMAGES + torch.randperm(len(images) - TEST_IMAGES)).split(BATCH):
            optimiser.zero_grad()
            functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        schedule.step()
    with torch.no_grad():
        guesses = model.eval()(images[:TEST_IMAGES]).argmax(1)
    return float((guesses == labels[:TEST_IMAGES]).float().mean())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args()
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)

    means = {}
    for side, prepare in SIDES.items():
        found, began = [], time.perf_counter()
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            model = prepare(network().to(memory_format=torch.channels_last))
            found.append(100 * accuracy_after_training(model, images, labels, options.epochs))
        means[side] = statistics.mean(found)
        each, seconds = ", ".join(f"{value:.1f}" for value in found), time.perf_counter() - began
        print(f"{side:9}{means[side]:.1f}% right ({each}), in {seconds:.1f} s")
    return int(min(means.values()) < means["PyTorch"] - 1)


if __name__ == "__main__":
    sys.exit(main())
