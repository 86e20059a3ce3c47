"""The operators between a network's convolutions, at the sizes that networks use."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ...cases import Case, Suite
from . import cases

IMAGE, PLAIN = True, False
_ACTIVATIONS = ["relu", "hardswish", "logistic", "swish", "gelu_erf", "gelu_tanh", "tanh", "exp"]

# For each suite: its case, and for each of those the dims, the layout and the case's own fields.
_TABLE: dict[str, tuple[type[cases.OperatorCase], list[tuple[Any, ...]]]] = {
    "pooling": (
        cases.PoolingCase,
        [
            ((1, 64, 112, 112), IMAGE, "max", 3, 2, 1),
            ((1, 128, 56, 56), IMAGE, "max", 2, 2),
            ((1, 24, 48, 160), IMAGE, "max", 2, 2),
            ((1, 256, 20, 20), IMAGE, "max", 5, 1, 2),
            ((8, 96, 27, 27), IMAGE, "max", 3, 2),
            ((1, 288, 35, 35), IMAGE, "average", 3, 1, 1),
            ((1, 256, 28, 28), IMAGE, "average", 2, 2),
            ((1, 2048, 7, 7), IMAGE, "average", 0),
            ((1, 72, 56, 56), IMAGE, "average", 0),
            ((1, 64, 4000), IMAGE, "max", 4, 4),
            ((1, 32, 16, 28, 28), IMAGE, "max", 3, 2, 1),
            ((1, 64, 56, 56), PLAIN, "max", 3, 2, 1),
        ],
    ),
    "reduction": (
        cases.ReductionCase,
        [
            ((197, 768), PLAIN, "mean", (1,)),
            ((4096, 49), PLAIN, "sum", (1,)),
            ((64, 6625), PLAIN, "max", (1,)),
            ((512, 1000), PLAIN, "sum", (0,)),
            ((8, 100, 256), PLAIN, "l2", (2,)),
            ((1000, 1000), PLAIN, "sum", (0, 1)),
            ((1, 96, 28, 28), IMAGE, "mean", (2, 3)),
            ((1, 256, 40, 40), IMAGE, "max", (1,)),
        ],
    ),
    "softmax": (
        cases.SoftmaxCase,
        [
            ((1, 1000), PLAIN, 1),
            ((6, 197, 197), PLAIN, 2),
            ((96, 49, 49), PLAIN, 2),
            ((12, 128, 128), PLAIN, 2),
            ((40, 6625), PLAIN, 1),
            ((100, 1024), PLAIN, 1, True),
            ((4, 16, 8400), PLAIN, 1),
            ((1, 21, 128, 128), IMAGE, 1),
        ],
    ),
    "normalization": (
        cases.NormalizationCase,
        [
            ((197, 768), PLAIN),
            ((3136, 96), PLAIN),
            ((40, 120), PLAIN),
            ((1500, 384), PLAIN),
            ((16, 4096), PLAIN),
            ((1, 320, 32, 32), IMAGE, 32),
            ((1, 128, 64, 64), IMAGE, 32),
            ((4, 512, 14, 14), IMAGE, 32),
            ((1, 64, 96, 96), IMAGE, 64),
            ((1, 256, 1000), IMAGE, 1),
            ((1, 64, 56, 56), PLAIN, 8),
        ],
    ),
    "resize": (
        cases.ResizeCase,
        [
            ((1, 256, 20, 20), IMAGE, "nearest", (40, 40)),
            ((1, 24, 46, 46), IMAGE, "nearest", (184, 184)),
            ((1, 64, 128, 128), IMAGE, "nearest", (64, 64)),
            ((1, 128, 32, 32), IMAGE, "linear", (64, 64)),
            ((1, 21, 33, 33), IMAGE, "linear", (257, 257)),
            ((1, 48, 100, 100), IMAGE, "linear", (71, 71)),
            ((1, 16, 8, 16, 16), IMAGE, "linear", (16, 32, 32)),
            ((1, 3, 240, 320), PLAIN, "linear", (224, 224)),
            ((1, 32, 64, 64), PLAIN, "nearest", (128, 128)),
        ],
    ),
    "elementwise": (
        cases.ElementwiseCase,
        [
            *(((1, 96, 28, 28), IMAGE, kind) for kind in _ACTIVATIONS),
            ((1, 64, 160, 160), IMAGE, "swish"),
            ((1, 256), PLAIN, "logistic"),
            ((1, 256, 56, 56), IMAGE, "relu", "add", (1, 256, 56, 56)),
            ((1, 24, 56, 56), IMAGE, "", "add", (1, 24, 56, 56)),
            ((1, 120, 28, 28), IMAGE, "", "mul", (1, 120, 1, 1)),
            ((1, 672, 14, 14), IMAGE, "hardswish", "mul", (1, 672, 1, 1)),
            ((197, 1536), PLAIN, "gelu_erf", "add", (1, 1536)),
            ((1, 512, 7, 7), PLAIN, "", "mul", (1, 512, 1, 1)),
        ],
    ),
    "pad": (
        cases.PadCase,
        [
            ((1, 64, 56, 56), IMAGE, "constant", 1),
            ((1, 32, 128, 128), IMAGE, "reflect", 4),
            ((1, 3, 224, 224), IMAGE, "edge", 3),
            ((1, 64, 56, 56), PLAIN, "reflect", 1),
            ((1, 128, 4000), PLAIN, "reflect", 3),
        ],
    ),
    "gather": (
        cases.GatherCase,
        [((30000, 384), PLAIN, 128), ((256, 192), PLAIN, 2000), ((4096, 32), PLAIN, 4096)],
    ),
}


def _spell(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _cases(suite: str) -> Iterator[Case]:
    case, rows = _TABLE[suite]
    for dims, image, *fields in rows:
        words = [_spell(value) for value in (dims, *fields) if value != ""]
        name = ",".join([*words, *["plain"] * (not image and len(dims) > 2)])
        yield case(name, f"{suite}:{name}", dims, image, *fields)


SUITES = [
    Suite(
        name,
        f"the {name} operator, at the sizes that networks use",
        partial(_cases, name),
        {"memcpy": (None, 0.5)} if name in ("pad", "gather") else {"onednn": (1.0, 0.85)},
        seconds=0.1,
    )
    for name in _TABLE
]
