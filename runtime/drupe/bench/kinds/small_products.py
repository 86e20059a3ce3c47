"""Kernels compiled for one small product, beside LIBXSMM's. Both are called from a loop in C."""

import ctypes
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

import drupe

from ...errors import Unsupported
from ..cases import Case, Contender, Dims, Suite, Tensors
from ..sides import libxsmm

_FLOPS_A_RUN = 2_000_000  # so that Python's call is a small part of it

_OWN = """\
#include "product.h"
int repeat(int m, int n, int k, int adds, long count, float *a, float *b, float *c) {
    drupe_matmul_args args = {a, b, c, .addend = c};
    void (*volatile kernel)(const drupe_matmul_args *) = product;
    while (count--) kernel(&args);
    return 0;
}
"""
# Its matrices are column-major, so it gets B times A.
_LIBXSMM = """\
#include <libxsmm.h>
int repeat(int m, int n, int k, int adds, long count, float *a, float *b, float *c) {
#if LIBXSMM_VERSION_MAJOR >= 2
    libxsmm_datatype f32 = LIBXSMM_DATATYPE_F32;
    libxsmm_gemmfunction kernel = libxsmm_dispatch_gemm(
        libxsmm_create_gemm_shape(n, m, k, n, k, n, f32, f32, f32, f32),
        adds ? 0 : LIBXSMM_GEMM_FLAG_BETA_0, LIBXSMM_GEMM_PREFETCH_NONE);
    libxsmm_gemm_param args = {.a.primary = b, .b.primary = a, .c.primary = c};
    while (kernel && count--) kernel(&args);
#else
    float beta = adds;
    int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
    libxsmm_smmfunction kernel = libxsmm_smmdispatch(n, m, k, 0, 0, 0, 0, &beta, 0, &prefetch);
    while (kernel && count--) kernel(b, a, c);
#endif
    return !kernel;
}
"""


class Size(NamedTuple):
    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"


@dataclass(frozen=True)
class SmallProduct(Case):
    adds: bool = False  # to C

    @property
    def calls(self) -> int:
        return max(_FLOPS_A_RUN // (2 * int(np.prod(self.shape))), 1)

    @property
    def flops(self) -> int:
        return 2 * int(np.prod(self.shape)) * self.calls

    def tensors(self) -> tuple[dict[str, Dims], dict[str, Dims]]:
        m, n, k = self.shape
        return {"a": (m, k), "b": (k, n), "start": (m, n)}, {"c": (m, n)}

    def empty(self, name: str, dims: Dims) -> Any:
        return drupe.Memory(drupe.MemoryDesc(dims, format="ab")).data.view(np.float32).reshape(dims)

    def expected(self, inputs: Tensors) -> Tensors:
        return {"c": inputs["a"].astype(np.float64) @ inputs["b"] + self.adds * inputs["start"]}

    def own(self, inputs: Tensors) -> Iterator[Contender]:
        from drupe_gen.toolkit import MatMul, generate

        spec = MatMul(**self.shape._asdict(), isa=_isa(), epilogue=["sum"] * self.adds)
        kernel = generate(spec, name="product")
        files = {"product.h": kernel.header, "product.S": kernel.assembly, "repeat.c": _OWN}
        yield self._contender(f"f32_matmul_{self.shape}_{spec.isa}", _built(files), inputs)

    def libxsmm(self, inputs: Tensors) -> Iterator[Contender]:
        yield self._contender("jit", _libxsmm(), inputs)

    def _contender(self, label: str, repeat: Callable[..., int], inputs: Tensors) -> Contender:
        c = self.empty("c", inputs["start"].shape)
        arrays = [array.ctypes.data_as(ctypes.c_void_p) for array in (inputs["a"], inputs["b"], c)]
        start = partial(repeat, *self.shape, self.adds)

        def results() -> Tensors:
            c[...] = inputs["start"]
            if start(ctypes.c_long(1), *arrays):
                raise Unsupported(f"LIBXSMM has no kernel for {self.shape}")
            return {"c": c.copy()}

        return Contender(label, partial(start, ctypes.c_long(self.calls), *arrays), results)


def _isa() -> Literal["avx2", "avx512"]:
    if drupe.isa() == "portable":
        raise Unsupported("kernels for one shape need AVX2 or AVX-512")
    return "avx2" if drupe.isa() == "avx2" else "avx512"


@cache
def _libxsmm() -> Callable[..., int]:
    if _isa() == "avx2":
        os.environ["LIBXSMM_TARGET"] = "hsw"
    return _built({"repeat.c": _LIBXSMM}, *libxsmm.flags())


def _built(files: dict[str, str], *flags: str) -> Callable[..., int]:
    from drupe_gen.compiler import run_compiler

    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        sources = [Path(folder, name) for name in files if not name.endswith(".h")]
        run_compiler("-O2", "-shared", "-fPIC", *sources, *flags, "-o", f"{folder}/side.so")
        return ctypes.CDLL(f"{folder}/side.so").repeat


def _cases() -> Iterator[Case]:
    """Cubes, and sizes drawn from 4 to 64. Every second one adds to C."""
    chance = random.Random(0)
    sizes = [Size(n, n, n) for n in (4, 5, 8, 13, 16, 23, 24, 32, 48, 64) for _ in range(2)]
    sizes += [Size(*(round(4 * 16 ** chance.random()) for _ in range(3))) for _ in range(28)]
    for i, size in enumerate(sizes):
        yield SmallProduct(f"{size}{' +=' * (i % 2)}", size, adds=bool(i % 2))


SUITES = [
    Suite(
        "small-products",
        "kernels from `drupe gen` for one size, with M, N and K from 4 to 64, on one thread",
        _cases,
        {"libxsmm": (1.0, None)},
        seconds=0.1,
        in_all=False,
    )
]
