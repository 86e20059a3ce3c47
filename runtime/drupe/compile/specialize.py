"""Moves a model's small products to kernels that have their shapes and post-ops built in.

A matrix product, a 1x1 convolution and a 1-D convolution with channels last are all rows of A times
one matrix of weights. Only a convolution's rows at the borders differ: they see fewer taps.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from drupe_gen.errors import GenError
from drupe_gen.isa import ISAS
from drupe_gen.toolkit import Eltwise, MatMul, generate

from ..program import steps
from ..program.constants import Constant
from ..program.dims import simplest, varies
from ..program.dtypes import F32, Array
from ..program.encoding import encode
from ..program.registers import Registers
from ..program.tensors import Buffer, Packed, Tensor
from .attempts import Attempt

PANEL_COLUMNS, BLOCK_ROWS = 64, 48
# A larger product needs the general driver's blocking and prefetching.
MOST_TERMS = 2_000_000
MOST_KERNELS = 24  # for each instruction set, to keep the library small


class Rows(NamedTuple):
    """Rows of A and C, at offsets `a` and `c`, that read the `k` rows of B from `first` on."""

    height: int
    a: int
    c: int
    first: int
    k: int


class Product(NamedTuple):
    b: Array
    a_row: int
    c_row: int
    rows: list[Rows]


class Specialized(steps.Fusing, kw_only=True):
    """`make_specialized` in templates/specialized.c takes its fields."""

    KIND = "specialized"

    weights: Tensor
    bias: Tensor | None
    a_row: int
    c_row: int
    panel: int
    groups: tuple[tuple[int, ...], ...]
    general: steps.Product = field(repr=False)  # the step that it stands for

    def parameters(self) -> tuple[Any, ...]:
        return tuple(each for each in steps.Fusing.parameters(self) if each.name != "general")

    def flops(self) -> Any:
        return self.general.flops()


class Specializer:
    def __init__(self) -> None:
        self.stems: dict[MatMul, str] = {}  # each kernel's name, without its instruction set

    def apply(self, attempts: Iterable[Attempt]) -> None:
        """Rewrites the attempts' programs. Small products go first, as they gain the most."""
        plans = {each: each.plan for each in attempts if each.plan}
        found = [(plan.steps, *pair) for plan in plans.values() for pair in _small(plan.steps)]
        for listed, index, step in sorted(found, key=lambda each: simplest(each[2].flops())):
            stems = self.stems.copy()
            if (new := _specialized(step, stems)) and len(stems) <= MOST_KERNELS:
                listed[index], self.stems = new, stems
        for attempt, plan in plans.items():
            plan.registers = Registers(attempt.planner.scope.space.guards)
            leaving = attempt.planner.exit
            handed = leaving.results, leaving.sizes.values, leaving.slots
            attempt.program = plan.program = encode(
                plan.registers, plan.steps, plan.schedule, *handed
            )

    def listings(self) -> dict[str, str]:
        files = {}
        for spec, stem in self.stems.items():
            for isa in ISAS:
                name = f"{stem}_{isa.name}"
                kernel = generate(replace(spec, isa=isa.name), name=name)  # type: ignore[arg-type]
                files[f"kernels/{name}.S"] = f"{kernel.assembly}.hidden {name}\n"
        return files


def _small(listed: list[steps.Step]) -> Iterator[tuple[int, steps.Product]]:
    """The products of f32 whose sizes do not vary, with their places."""
    for index, step in enumerate(listed):
        if not isinstance(step, steps.Conv | steps.MatMul) or not isinstance(step.weights, Packed):
            continue
        tensors = step.read() + step.written()
        sizes = [size for x in tensors for size in x.shape + x.strides]
        sizes += step.before + step.after if isinstance(step, steps.Conv) else ()
        is_f32 = all(each.dtype == F32 for _, each in step.tensors())
        if is_f32 and not any(map(varies, sizes)) and 0 < step.flops() <= 2 * MOST_TERMS:
            yield index, step


def _specialized(step: steps.Product, stems: dict[MatMul, str]) -> Specialized | None:
    """The step on kernels of its own, which are added to `stems`; None if it can have none."""
    product, post_ops = _product(step), _post_ops(step)
    if product is None or post_ops is None:
        return None
    try:
        groups = tuple(_groups(product, ("bias",) * bool(step.bias) + post_ops, stems))
    except GenError:  # a size beyond the toolkit's
        return None
    panels = np.split(product.b, range(PANEL_COLUMNS, product.b.shape[1], PANEL_COLUMNS), axis=1)
    packed = Constant(np.concatenate([panel.ravel() for panel in panels]))
    return Specialized(
        step.src,
        step.dst,
        origins=step.origins,
        post_ops=step.post_ops,
        weights=Tensor.dense(packed.shape, F32, None, Buffer("stored", 0, (packed, (0,)))),
        bias=step.bias,
        a_row=product.a_row,
        c_row=product.c_row,
        panel=len(product.b) * PANEL_COLUMNS,
        groups=groups,
        general=step,
    )


class Desc(NamedTuple):
    dims: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, x: Tensor) -> "Desc":
        return cls(tuple(map(simplest, x.shape)), tuple(map(simplest, x.strides)))


def _product(step: steps.Product) -> Product | None:
    assert isinstance(step.weights, Packed)
    src, dst = Desc.of(step.src), Desc.of(step.dst)
    w = step.weights.constant.array.reshape(step.weights.shape)
    if not isinstance(step, steps.Conv):
        is_shared = math.prod(w.shape[:-2]) == 1
        return _pointwise(src, w.reshape(w.shape[-2:]), dst, -1) if is_shared else None
    if step.has_groups:
        return None
    b = np.moveaxis(w, (1, 0), (-2, -1)).reshape(-1, len(w))
    if len(b) == w.shape[1] and src.dims[2:] == dst.dims[2:] and not any(step.before + step.after):
        return _pointwise(src, b, dst, 1)
    if w.ndim == 3 and step.dilation == (1,):
        return _windows(src, b, dst, step.stride[0], simplest(step.before[0]))
    return None


def _row_stride(desc: Desc, column_axis: int) -> int | None:
    """The stride between rows, if the tensor is a matrix with contiguous rows; else None."""
    axes = list(zip(desc.dims, desc.strides, strict=True))
    columns, step = axes.pop(column_axis)
    axes = [axis for axis in axes if axis[0] > 1]
    nested = all(outer == size * inner for (_, outer), (size, inner) in pairwise(axes))
    return (axes[-1][1] if axes else columns) if nested and (step == 1 or columns == 1) else None


def _pointwise(src: Desc, b: Array, dst: Desc, axis: int) -> Product | None:
    a_row, c_row = _row_stride(src, axis), _row_stride(dst, axis)
    count = math.prod(dst.dims) // b.shape[1]
    return Product(b, a_row, c_row, [Rows(count, 0, 0, 0, len(b))]) if a_row and c_row else None


def _windows(src: Desc, b: Array, dst: Desc, stride: int, padding: int) -> Product | None:
    batch, channels, length = src.dims
    c_row, taps = _row_stride(dst, 1), len(b) // channels
    if batch > 1 or _row_stride(src, 1) != channels or not c_row:
        return None

    def seen(output: int) -> range:
        start = output * stride - padding
        return range(max(-start, 0), min(length - start, taps))

    rows = []
    for used, run in groupby(range(dst.dims[2]), seen):
        first, *others = run
        if not used:
            return None
        a = (first * stride - padding + used.start) * channels
        rows.append(
            Rows(1 + len(others), a, first * c_row, used.start * channels, len(used) * channels)
        )
    return Product(b, stride * channels, c_row, rows)


def _post_ops(step: steps.Product) -> tuple[Eltwise | str, ...] | None:
    """The post-ops as the toolkit's epilogue, which takes functions and one addend like dst."""
    found: list[Eltwise | str] = []
    for each in step.post_ops:
        if isinstance(each, steps.PostFunction):
            found.append(Eltwise(each.kind, float(each.alpha), float(each.beta)))
            continue
        is_addend = isinstance(each, steps.PostSum) or (
            isinstance(each, steps.PostOperand)
            and each.kind == "add"
            and _placed(each.src) == _placed(step.dst)
        )
        if not is_addend or "sum" in found:
            return None
        found.append("sum")
    return tuple(found)


def _placed(x: Tensor) -> list[tuple[int, int]]:
    return [(dim, stride * (dim > 1)) for dim, stride in zip(*Desc.of(x), strict=True)]


def _cuts(total: int, size: int) -> Iterator[tuple[int, int, int]]:
    """Cuts `total` into pieces: (start, size, count) of the whole ones, then of the remainder."""
    whole, left = divmod(total, size)
    return (cut for cut in ((0, size, whole), (whole * size, left, 1)) if cut[1] and cut[2])


def _groups(
    p: Product, epilogue: tuple[Eltwise | str, ...], stems: dict[MatMul, str]
) -> Iterator[tuple[int, ...]]:
    """The members of each specialized_blocks, with its kernel's number first."""
    for rows in p.rows:
        # A height that divides the rows saves a kernel.
        even = (n for n in range(2 * BLOCK_ROWS, BLOCK_ROWS // 2 - 1, -6) if rows.height % n == 0)
        height = rows.height if rows.height <= 2 * BLOCK_ROWS else next(even, BLOCK_ROWS)
        for row, m, down in _cuts(rows.height, height):
            for column, n, across in _cuts(p.b.shape[1], PANEL_COLUMNS):
                lda, ldc = (p.a_row, p.c_row) if m > 1 else (None, None)
                spec = MatMul(
                    m=m, n=n, k=rows.k, isa="avx2", lda=lda, ldc=ldc, epilogue=epilogue
                ).checked()
                stems.setdefault(spec, f"product_{len(stems) + 1}_{m}x{n}x{rows.k}")
                a, c = rows.a + row * p.a_row, rows.c + row * p.c_row
                b = column * len(p.b) + rows.first * n
                yield [*stems].index(spec), m, n, rows.k, down, across, a, b, c, column
