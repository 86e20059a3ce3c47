"""Writes one of everything that Drupe stores, for later versions to read. Run it on a release:

RELEASE/.venv/bin/python tests/released/store.py tests/released/VERSION
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import drupe
import drupe.torch
from drupe.bench import tuning
from drupe.cli import main


def arrays():
    """Objects by name, each with an input and what it gave."""
    rng = np.random.default_rng(0)

    def noise(*dims):
        return rng.uniform(-1, 1, dims).astype(np.float32)

    state = {
        name: t.numpy() for name, t in nn.LSTM(3, 5, 2, bidirectional=True).state_dict().items()
    }
    layers = {
        "conv": (
            drupe.Conv(noise(6, 2, 3, 3), noise(6), stride=2, padding=1, groups=2),
            noise(1, 4, 5, 6),
        ),
        "dilated": (
            drupe.Conv(noise(5, 3, 3, 3), dilation=2),
            noise(1, 3, 6, 6),
        ),
        "lstm": (drupe.LSTM.from_state_dict(state), noise(4, 2, 3)),
    }
    return {name: (layer, x, layer(x)) for name, (layer, x) in layers.items()}


def layouts():
    """Descriptors, each with its spelling and size, and a blocked Memory with its values."""
    descs = [drupe.MemoryDesc((2, 11, 3, 2), "f32", tag) for tag in ("any", "nhwc", "nChw8c")]
    descs.append(drupe.MemoryDesc.from_strides((2, 3), (10, 2), "i32"))
    values = np.arange(132, dtype=np.float32).reshape(2, 11, 3, 2)
    return [(md, repr(md), md.size) for md in descs], drupe.reorder(values, descs[2]), values


def models():
    def network():
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(16, 2)).eval()

    image, sequence = torch.randn(1, 3, 6, 6), torch.randn(4, 2, 3)
    made = {
        "converted": (drupe.torch.convert(network()), image),
        "lstm": (drupe.torch.LSTM(3, 5), sequence),
        "frozen": (drupe.torch.freeze(network(), image), image),
    }
    with torch.no_grad():
        return {name: (model, x, model(x)) for name, (model, x) in made.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    for make in (arrays, layouts, models):
        (folder / f"{make.__name__}.pickle").write_bytes(pickle.dumps(make()))
    save = "--save", str(folder / "results.json")
    main(
        ["bench", "1x8x8x8", "lstm,t3,c5,h9", "--peer", "torch", "-t", "1", "--time", "0.01", *save]
    )
    src, weights = drupe.MemoryDesc((2, 70, 9, 11), format="nhwc"), drupe.MemoryDesc((75, 70, 3, 3))
    key = tuning.key_of(drupe.ConvForward(src, weights, padding=1))
    entries = {key: str(tuning.Blocking(vectors=1, pixels=24, channels=32))}
    (folder / "tuning.txt").write_text(tuning.render({"Some CPU": entries}))
