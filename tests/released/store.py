"""Writes one of everything that Drupe stores, for later versions to read. Run it on a release:

RELEASE/.venv/bin/python tests/released/store.py tests/released/VERSION

The CPU must have VNNI and BF16, or the narrow models would run in f32.
"""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import drupe
import drupe.torch
from drupe import settings
from drupe.bench import tuning
from drupe.cli import main


def arrays():
    """Objects by name, each with an input and what it gave."""
    rng = np.random.default_rng(0)

    def noise(*dims):
        return rng.uniform(-1, 1, dims).astype(np.float32)

    def state(kind):
        return {
            name: t.numpy() for name, t in kind(3, 5, 2, bidirectional=True).state_dict().items()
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
        "lstm": (drupe.LSTM.from_state_dict(state(nn.LSTM)), noise(4, 2, 3)),
        "gru": (drupe.GRU.from_state_dict(state(nn.GRU), batch_first=True), noise(2, 4, 3)),
        "activated": (
            drupe.Conv(noise(4, 3, 3), activation=drupe.Eltwise("swish", 1.7), channels_last=True),
            noise(2, 7, 3),
        ),
    }
    for ours, theirs in ((drupe.LSTM, nn.LSTM), (drupe.GRU, nn.GRU)):
        for dtype in ("f16", "bf16"):
            layer = ours.from_state_dict(state(theirs), weights_dtype=dtype)
            layers[f"{ours.__name__.lower()} of {dtype}"] = layer, noise(4, 2, 3)
    return {name: (layer, x, layer(x)) for name, (layer, x) in layers.items()}


def layouts():
    """Descriptors, each with its spelling and size, and a blocked Memory with its values."""
    descs = [drupe.MemoryDesc((2, 11, 3, 2), "f32", tag) for tag in ("any", "nhwc", "nChw8c")]
    descs.append(drupe.MemoryDesc.from_strides((2, 3), (10, 2), "i32"))
    descs += [
        drupe.MemoryDesc((2, 11, 3, 2), dtype, "nhwc") for dtype in ("bf16", "f16", "i8", "u8")
    ]
    values = np.arange(132, dtype=np.float32).reshape(2, 11, 3, 2)
    return [(md, repr(md), md.size) for md in descs], drupe.reorder(values, descs[2]), values


def transformed():
    """Weights in Winograd's layouts by algorithm, each with an input and what it gave."""
    rng, made = np.random.default_rng(0), {}
    for algorithm, dims, taps in (
        ("winograd", (1, 8, 12, 12), (3, 3)),
        ("inference", (1, 24, 100), (5,)),
    ):
        x = rng.uniform(-1, 1, dims).astype(np.float32)
        w = rng.uniform(-1, 1, (dims[1], dims[1], *taps)).astype(np.float32)
        src = drupe.MemoryDesc(dims, format="nhwc" if len(dims) == 4 else "nwc")
        conv = drupe.ConvForward(src, drupe.MemoryDesc(w.shape), algorithm=algorithm)
        assert "winograd" in conv.query_md("weights").format, conv.impl
        x, w = drupe.reorder(x, src), drupe.reorder(w, conv.query_md("weights"))
        made[algorithm] = w, x, conv.execute(src=x, weights=w)["dst"].numpy()
    return made


def models():
    def network():
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(16, 2)).eval()

    def decoder():
        layers = nn.ConvTranspose2d(3, 4, 2, 2), nn.Flatten(2), nn.ConvTranspose1d(4, 2, 3)
        return nn.Sequential(*layers, nn.Conv1d(2, 2, 4, 4), nn.Linear(36, 3), nn.GRU(3, 4)).eval()

    image, sequence = torch.randn(1, 3, 6, 6), torch.randn(4, 2, 3)
    made = {
        "converted": (drupe.torch.convert(network()), image),
        "lstm": (drupe.torch.LSTM(3, 5), sequence),
        "frozen": (drupe.torch.freeze(network(), image), image),
        "gru": (drupe.torch.GRU(3, 5, 2, bidirectional=True), sequence),
        "all converted": (drupe.torch.convert(decoder(), layers="all"), image),
        "frozen strictly": (drupe.torch.freeze(decoder(), algorithm="direct", strict=True), image),
        "converted, then frozen": (drupe.torch.freeze(drupe.torch.convert(network())), image),
    }
    with torch.no_grad():
        return {name: (model, x, model(x)) for name, (model, x) in made.items()}


def narrow():
    """Frozen models by their precision, each with an input and what it gave."""
    layers = nn.Conv2d(16, 32, 1), nn.ReLU(), nn.Conv2d(32, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 1)
    network, image = nn.Sequential(*layers).eval(), torch.randn(1, 16, 6, 6)
    made = {
        "bf16": drupe.torch.freeze(network, precision="bf16"),
        "int8": drupe.torch.freeze(network, precision="int8", calibration=[image]),
    }
    return {precision: (model, image, model(image)) for precision, model in made.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    (folder / "narrow.pickle").write_bytes(pickle.dumps(narrow()))
    os.environ["DRUPE_ISA"] = "avx2"  # tuning keys and Winograd's layouts belong to one
    settings.reload()
    for make in (arrays, layouts, transformed, models):
        (folder / f"{make.__name__}.pickle").write_bytes(pickle.dumps(make()))
    save = "--save", str(folder / "results.json")
    main(
        ["bench", "1x8x8x8", "lstm,t3,c5,h9", "--peer", "torch", "-t", "1", "--time", "0.01", *save]
    )
    src, weights = drupe.MemoryDesc((2, 70, 9, 11), format="nhwc"), drupe.MemoryDesc((75, 70, 3, 3))
    key = tuning.key_of(drupe.ConvForward(src, weights, padding=1))
    entries = {key: str(tuning.Blocking(vectors=1, pixels=24, channels=32))}
    (folder / "tuning.txt").write_text(tuning.render({"Some CPU": entries}))
