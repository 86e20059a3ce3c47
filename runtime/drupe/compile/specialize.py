"""Moves a model's small products to kernels that have their shapes and post-ops built in.

A matrix product, a 1x1 convolution and a 1-D convolution with channels last are all rows of A times
one matrix of weights. Only a convolution's rows at the borders differ: they see fewer taps.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from drupe_gen.errors import GenError
from drupe_gen.isa import ISAS
from drupe_gen.toolkit import Eltwise, MatMul, generate

from ..graph.constants import Constant
from ..graph.ir import Array
from ..graph.schedule import Argument, Scheduled
from ..graph.steps import Call, Desc, Items, Struct, struct
from .needs import options_of

PANEL_COLUMNS, BLOCK_ROWS = 64, 48
# A larger product needs the general driver's blocking and prefetching.
MOST_TERMS = 2_000_000
MOST_KERNELS = 24  # for each instruction set, to keep the library small


class Rows(NamedTuple):
    """They read the same `k` rows of B, from `first` on. `a` and `c` are where they start."""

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


class Specializer:
    def __init__(self) -> None:
        self.stems: dict[MatMul, str] = {}  # of the kernels' names

    def apply(self, steps: list[Scheduled]) -> list[Scheduled]:
        """The smallest go first, since they gain the most."""
        steps = steps.copy()
        for index in sorted(range(len(steps)), key=lambda index: steps[index].flops):
            stems = self.stems.copy()
            if (new := _specialized(steps[index], stems)) and len(stems) <= MOST_KERNELS:
                steps[index], self.stems = new, stems
        return steps

    def listings(self) -> dict[str, str]:
        files = {}
        for spec, stem in self.stems.items():
            for isa in ISAS:
                name = f"{stem}_{isa.name}"
                kernel = generate(replace(spec, isa=isa.name), name=name)  # type: ignore[arg-type]
                files[f"kernels/{name}.S"] = f"{kernel.assembly}.hidden {name}\n"
        return files


def _specialized(step: Scheduled, stems: dict[MatMul, str]) -> Scheduled | None:
    """It adds the kernels that it needs to `stems`."""
    arguments = {argument.name: argument for argument in step.arguments}
    is_f32 = all(argument.desc.dtype == "f32" for argument in step.arguments)
    if not (0 < step.flops <= 2 * MOST_TERMS and is_f32 and "weights" in arguments):
        return None
    product, post_ops = _product(step, arguments), _post_ops(step, arguments)
    if product is None or post_ops is None:
        return None
    epilogue = ("bias",) * ("bias" in arguments) + tuple(post_ops.steps)
    try:
        groups = tuple(_groups(product, epilogue, stems))
    except GenError:  # a size beyond the toolkit's
        return None
    panels = np.split(product.b, range(PANEL_COLUMNS, product.b.shape[1], PANEL_COLUMNS), axis=1)
    packed = np.concatenate([panel.ravel() for panel in panels])
    desc = Desc(packed.shape, "f32", (1,))
    arguments["weights"] = Argument("weights", desc, 0, 0, Constant(packed), desc)
    described = struct(
        "specialized_product",
        a_row=product.a_row,
        c_row=product.c_row,
        panel=len(product.b) * PANEL_COLUMNS,
        bias=int("bias" in arguments),
        addend=post_ops.addend,
        group_count=len(groups),
        groups=Items("specialized_blocks", groups),
        post_op_count=len(post_ops.steps),
        post_ops=Items("specialized_post_op", tuple(map(_in_c, post_ops.steps)))
        if post_ops.steps
        else None,
    )
    return step._replace(
        call=Call("specialized_create", (described,)), arguments=tuple(arguments.values())
    )


def _product(step: Scheduled, arguments: dict[str, Argument]) -> Product | None:
    src, weights, dst = (arguments[name] for name in ("src", "weights", "dst"))
    if weights.constant is None or weights.desc.strides is not None:
        return None
    w, options = weights.constant.array.reshape(weights.desc.dims), options_of(step)
    if step.call.function == "drupe_matmul_create":
        is_shared = math.prod(w.shape[:-2]) == 1
        return _pointwise(src.desc, w.reshape(w.shape[-2:]), dst.desc, -1) if is_shared else None
    if "conv_forward" not in step.call.function or w.ndim != len(src.desc.dims):
        return None
    b = np.moveaxis(w, (1, 0), (-2, -1)).reshape(-1, len(w))
    is_padded = any(options["padding_before"] + options["padding_after"])
    if len(b) == w.shape[1] and src.desc.dims[2:] == dst.desc.dims[2:] and not is_padded:
        return _pointwise(src.desc, b, dst.desc, 1)
    if w.ndim == 3 and options["dilation"] == (1,):
        return _windows(src.desc, b, dst.desc, options["stride"][0], options["padding_before"][0])
    return None


def _row_stride(desc: Desc, column_axis: int) -> int | None:
    """If the other axes make one run of rows, each of them contiguous."""
    axes = list(zip(desc.dims, desc.strides or (), strict=True))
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


class PostOps(NamedTuple):
    steps: list[Eltwise | str]
    addend: str | int  # its argument, in C


def _post_ops(step: Scheduled, arguments: dict[str, Argument]) -> PostOps | None:
    steps: list[Eltwise | str] = []
    addend: str | int = 0
    chain = options_of(step).get("post_ops")
    for index, (function, given) in enumerate(chain.calls if chain else ()):
        if function == "drupe_post_ops_add_eltwise":
            steps.append(
                Eltwise(given[0].removeprefix("DRUPE_ELTWISE_").lower(), *map(float, given[1:]))
            )
            continue
        if addend:
            return None
        if function == "drupe_post_ops_add_sum" and given == (1.0,):
            addend = "DRUPE_ARG_DST"
        elif given == ("DRUPE_BINARY_ADD", arguments["dst"].desc):
            addend = f"DRUPE_ARG_POST_SRC + {index}"
        else:
            return None
        steps.append("sum")
    return PostOps(steps, addend)


def _in_c(step: Eltwise | str) -> Struct:
    if isinstance(step, str):
        return struct("specialized_post_op", kind="ADD_ADDEND")
    alpha, beta = step.parameters
    return struct(
        "specialized_post_op", kind=f"DRUPE_ELTWISE_{step.kind.upper()}", alpha=alpha, beta=beta
    )


def _cuts(total: int, size: int) -> Iterator[tuple[int, int, int]]:
    """The start, the size and the count: of the whole pieces, and then of what is left."""
    whole, left = divmod(total, size)
    return (cut for cut in ((0, size, whole), (whole * size, left, 1)) if cut[1] and cut[2])


def _groups(
    p: Product, epilogue: tuple[Eltwise | str, ...], stems: dict[MatMul, str]
) -> Iterator[Struct]:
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
                stem = stems.setdefault(spec, f"product_{len(stems) + 1}_{m}x{n}x{rows.k}")
                yield struct(
                    "specialized_blocks",
                    kernels=f"KERNELS({stem})",
                    rows=m,
                    columns=n,
                    k=rows.k,
                    down=down,
                    across=across,
                    a=rows.a + row * p.a_row,
                    b=column * len(p.b) + rows.first * n,
                    c=rows.c + row * p.c_row,
                    column=column,
                )
