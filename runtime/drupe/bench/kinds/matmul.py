"""Matrix products, from a classifier's one row to thousands."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ...descriptor import MemoryDesc
from ...primitives.matmul import MatMul
from ..cases import Case, Contender, Dims, Suite, Tensors
from ..sides import own as ours


@dataclass(frozen=True)
class ProductShape:
    m: int
    k: int
    n: int
    count: int = 1  # of products, each with weights of its own

    @property
    def flops(self) -> int:
        return 2 * self.count * self.m * self.k * self.n

    def __str__(self) -> str:
        return f"matmul:{self.m}x{self.k}x{self.n}" + f",b{self.count}" * (self.count > 1)


@dataclass(frozen=True)
class MatMulCase(Case):
    shape: ProductShape
    algorithm: str = "direct"
    precision: str = "f32"

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        count, m, k, n = self.shape.count, self.shape.m, self.shape.k, self.shape.n
        inputs: dict[str, Dims] = {"src": (count, m, k), "weights": (count, k, n), "bias": (n,)}
        return inputs, {"dst": (count, m, n)}

    def terms(self, weights_dims: Dims) -> int:
        return self.shape.k

    def expected(self, inputs: Tensors) -> Tensors:
        return {"dst": inputs["src"].astype(np.float64) @ inputs["weights"] + inputs["bias"]}

    def own(self, inputs: Tensors) -> Iterable[Contender]:
        src = MemoryDesc(inputs["src"].shape, "f32", "abc")
        weights = MemoryDesc(inputs["weights"].shape, "f32", "any")
        product = MatMul(
            src, weights, bias=True, algorithm=self.algorithm, precision=self.precision
        )
        yield ours.bound(self, inputs, [product])


def _case(*sizes: int) -> MatMulCase:
    shape = ProductShape(*sizes)
    return MatMulCase(str(shape), shape)


def parse(word: str) -> list[Case] | None:
    """Reads matmul:MxKxN, with ,bCOUNT for a batch."""
    pattern = r"matmul:(\d{1,9})x(\d{1,9})x(\d{1,9})(?:[ ,]+b(\d{1,9}))?"
    found = re.fullmatch(pattern, word.strip().lower(), re.ASCII)
    return [_case(*(int(size or 1) for size in found.groups()))] if found else None


_SHAPES = (
    *((1, 2048, 1000), (1, 1280, 1000), (1, 512, 10), (1, 256, 256), (2, 768, 768), (4, 513, 257)),
    *((16, 1024, 1000), (40, 120, 6625), (49, 768, 3072), (197, 384, 1152), (197, 1536, 384)),
    *((333, 77, 131), (1500, 384, 384), (3136, 96, 384), (4096, 255, 33), (1024, 1024, 1024)),
    *((8, 8, 8, 256), (16, 16, 16, 128), (40, 15, 40, 8), (49, 32, 49, 96), (197, 64, 197, 6)),
    (197, 197, 64, 6),
)

SUITES = [
    Suite(
        "matmul",
        "matrix products with packed weights: one row to thousands, odd sizes, small batches",
        lambda: [_case(*sizes) for sizes in _SHAPES],
        {"onednn": (1.0, 0.9)},
    )
]
