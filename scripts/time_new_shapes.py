"""Times a frozen model beside eager PyTorch, on images of widths that neither has seen.

python scripts/time_new_shapes.py mobilenetv2 --widths 150
"""

import argparse
import time

import numpy as np
import torch

import drupe.torch
from drupe.bench.kinds.architectures import modules


def milliseconds(model: torch.nn.Module, x: torch.Tensor) -> float:
    with torch.inference_mode():
        began = time.perf_counter()
        model(x)
        return (time.perf_counter() - began) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a convolutional one of the suite `architectures`")
    parser.add_argument("--widths", type=int, default=150)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    model, example = modules.build(options.model)
    frozen = drupe.torch.freeze(model, example, strict=True)
    offsets = np.random.default_rng(0).permutation(options.widths) - options.widths // 2
    images = [torch.randn(1, 3, 200, 224 + offset) for offset in offsets]
    for turn in "first calls", "second calls":
        eager, ours = np.mean([[milliseconds(m, x) for m in (model, frozen)] for x in images], 0)
        print(f"{turn}: eager {eager:.1f} ms, frozen {ours:.1f} ms, {ours / eager:.2f} of eager's")
    torch.testing.assert_close(frozen(images[0]), model(images[0]), rtol=0, atol=1e-2)


if __name__ == "__main__":
    main()
