"""The arguments that `drupe diff --measure` calls each family's kernels with.

A workload takes a kernel's table indices as keywords, and gives a value for each field of the
argument struct; a field that it leaves out is 0. Case 0 is timed, so it is typical and fits in L1.
The other cases are only compared: they are ragged, and take the other branches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..families import copy, depthwise, gemm

CASES = 4


@dataclass(frozen=True)
class Addresses:
    """A table of pointers into the array that the arguments hold under the name `array`."""

    array: str
    offsets: range  # in bytes


@dataclass(frozen=True)
class Scratch:
    """Memory whose contents afterwards mean nothing."""

    size: int


Arguments: TypeAlias = dict[str, int | float | NDArray[Any] | Addresses | Scratch]


@dataclass(frozen=True)
class Case:
    number: int
    lanes: int
    random: np.random.Generator

    def integers(self, count: int, dtype: type[np.generic] = np.float32) -> NDArray[Any]:
        """Small ones, whose sums are exact in any order."""
        return self.random.integers(-8, 9, count).astype(dtype)

    def reals(self, count: int, low: float = -4, high: float = 4) -> NDArray[Any]:
        return self.random.uniform(low, high, count).astype(np.float32)


def _gemm(
    case: Case,
    rows: int,
    vectors: int,
    dtype: type[np.generic] = np.float32,
    lanewise: bool = False,
) -> Arguments:
    width, tiles = vectors * case.lanes, 2
    k = (8 if lanewise else 64, 7, 21, 13)[case.number]
    pairs = 1 if case.number == 0 else 2
    element = width if lanewise else 1
    is_packed = case.number in (0, 2)  # B in panels a vector wide, as packed weights are
    b_k = 4 * (case.lanes if is_packed else width)
    flags = ((), ("mask_b", "lower"), ("row_bias", "upper"), ("stream",))[case.number]
    row_numbers = np.arange(tiles * rows, dtype=np.int64)
    result = tiles * rows * width
    return {
        "a": case.integers(tiles * rows * pairs * k * element, dtype),
        "b": case.integers(pairs * k * width, dtype),
        "c": case.integers(result, dtype),
        "a_rows": row_numbers * (4 * pairs * k * element),
        "c_rows": row_numbers * (4 * width),
        "tiles": tiles,
        "batch": np.outer(np.arange(pairs), [4 * k * element, k * b_k]).ravel(),
        "batch_count": pairs,
        "k": k,
        "a_k": 4 * element,
        "b_k": b_k,
        "b_vector": pairs * k * b_k if is_packed else 4 * case.lanes,
        "c_vector": 4 * case.lanes,
        "last_lanes": 3 if case.number == 1 else case.lanes,
        "bias": case.integers(max(width, tiles * rows), dtype) if case.number in (1, 2) else 0,
        "addend": case.integers(result, dtype) if case.number in (1, 2) else 0,
        "ahead": case.integers(16),
        "addend_scale": 2.0,
        "lower": -50.0,
        "upper": 60.0,
        "flags": sum(map(gemm.FLAGS.value, flags)),
    }


def _depthwise(case: Case, taps: int, stride: int, masked: int) -> Arguments:
    rows, vectors, vector = 2, 2, 4 * case.lanes
    pixel, outputs = vectors * vector, depthwise.STRIP + 3 * case.number
    row = (outputs * stride + taps) * pixel
    flags = ((), ("lower",), ("upper",), () if masked else ("stream",))[case.number]
    return {
        "a": case.integers((taps + rows) * row // 4),
        "b": case.integers(taps * taps * pixel // 4),
        "c": case.integers(rows * outputs * pixel // 4),
        "a_rows": np.arange(rows) * row,
        "c_rows": np.arange(rows) * (outputs * pixel),
        "rows": rows,
        "outputs": outputs,
        "vectors": vectors,
        "batch": np.outer(np.arange(taps), [row, taps * pixel]).ravel(),
        "batch_count": taps,
        **dict.fromkeys(("a_pixel", "b_tap", "c_pixel"), pixel),
        **dict.fromkeys(("a_vector", "b_vector", "c_vector"), vector),
        "skip_first": min(case.number, taps // 2),
        "skip_last": case.number % (taps // 2 + 1),
        "lanes": case.lanes - 1 - case.number,
        "bias": case.integers(pixel // 4) if case.number & 1 else 0,
        **dict.fromkeys(("a_lines", "c_lines"), case.number),
        "lower": -50.0,
        "upper": 60.0,
        "flags": sum(map(gemm.FLAGS.value, flags)),
    }


def _gemv(case: Case, rows: int, strips: int) -> Arguments:
    k, width = (64, 7, 13, 1)[case.number], 16 * strips
    return {
        "a": case.integers(rows * k),
        "b": case.integers(k * width),
        "c": case.integers(rows * width),
        "bias": case.integers(width) if case.number & 1 else 0,
        "addend": case.integers(rows * width) if case.number & 2 else 0,
        "k": k,
        "a_row": 4 * k,
        "b_strip": 64 * k,
        "c_row": 4 * width,
        "c_strip": 64,
    }


def _recurrence(case: Case, ahead: int) -> Arguments:
    early, late, own = ((48, 48, 16), (7, 0, 3), (0, 13, 16), (5, 21, 0))[case.number]
    rows = early + late + own
    return {
        **{name: case.integers(rows) for name in ("h", "h_next")},
        **{name: case.integers(64) for name in ("gates", "early")},
        "b": case.integers(64 * rows),
        "b_strip": 64 * rows,
        "gate": 64,
        "early_known": int(case.number == 3),
        "early_count": early,
        "own_first": early,
        "own_count": own,
        "late_first": early + own,
        "late_count": late,
    }


def _lstm_cell(case: Case) -> Arguments:
    rows, cells = (2, 128) if case.number == 0 else (3, 16 * case.number)
    states = ("c_before", "c", "h", "diff_h", "diff_c")
    return {
        **{name: case.reals(rows * cells) for name in states},
        **{name: case.reals(4 * rows * cells, -1, 1) for name in ("gates", "diff_gates")},
        "rows": rows,
        "cells": cells,
        "gate": 4 * cells,
        "gates_row": 16 * cells,
        "state_row": 4 * cells,
        "peephole": case.reals(3 * cells) if case.number & 1 else 0,
        "diff_h_more": case.reals(rows * cells) if case.number & 2 else 0,
    }


def _post_op(case: Case, kind: int) -> Arguments:
    rows, columns, stride = (8, 256, 256) if case.number == 0 else (3, 37 * case.number, 120)
    return {
        "data": case.reals(rows * stride, *((0.1, 4), (-4, 4), (-30, 30), (0, 1))[case.number]),
        "rows": rows,
        "columns": columns,
        "row_stride": 4 * stride,
        "alpha": 0.75,
        "beta": 1.5,
        "operand": case.reals(rows * stride),
        "operand_stride": 4 * stride,
        "scalar": int(case.number == 2),
        "scale": 0.5,
    }


def _copy(case: Case, rows: int, length: int, gap: int = 0) -> Arguments:
    size, matrices = (length + gap) * rows, 2
    return {
        "from": case.reals(matrices * size),
        "to": case.reals(matrices * size),
        "length": length,
        "rows": rows,
        "from_row": 4 * (length + gap),
        "to_row": 4 * length,
        "matrices": matrices,
        "from_matrix": 4 * size,
        "to_matrix": 4 * length * rows,
        "columns": np.arange(length, dtype=np.int64) * (4 * rows),
        "rows_ahead": 64 * case.number,
    }


def _copy_rows(case: Case, mode: int, log_width: int) -> Arguments:
    ragged = 0 if mode == copy.ROWS_MODE.value("stream") else case.number
    length = (1 << log_width) * (4, 1, 2, 5)[case.number] + ragged if log_width else 1
    return _copy(case, 16 if case.number == 0 else 3, length, gap=case.number)


def _transpose(case: Case, mode: int, log_height: int, width: int) -> Arguments:
    ragged = 0 if mode == copy.TRANSPOSE_MODE.value("stream") else case.number
    return _copy(case, 64 + ragged, width if width < copy.QUAD else 16 + case.number)


def _winograd(case: Case, tile: int) -> Arguments:
    count, length = (tile + 2) ** 2, 4 * case.lanes * (4, 1, 2, 3)[case.number]
    stride, pixels = length + 64 * case.number, range(0, count * length, length)
    return {
        "image": case.integers(count * length // 4),
        "residual": case.integers(count * length // 4),
        "pixels": Addresses("image", pixels),
        "addends": Addresses("residual", pixels),
        "points": case.integers(count * stride // 4),
        "work": Scratch(count * stride),
        "point_stride": stride,
        "length": length,
        "bias": case.integers(length // 4),
        "addend_scale": float(case.number),
        "lower": -50.0 if case.number == 1 else -np.inf,
        "upper": 60.0 if case.number == 2 else np.inf,
    }


def _peak(case: Case, vectors: int) -> Arguments:
    steps = (500, 1, 2, 7)[case.number]
    return {"sums": case.integers(vectors * case.lanes), "steps": steps, "factor": 2.0}


WORKLOADS: dict[str, Callable[..., Arguments]] = {
    "copy_rows": _copy_rows,
    "f32_binary": _post_op,
    "f32_depthwise": _depthwise,
    "f32_depthwise_gradient": _depthwise,
    "f32_eltwise": _post_op,
    "f32_gemm": _gemm,
    "f32_gemv": _gemv,
    "f32_lanewise": partial(_gemm, lanewise=True),
    "f32_lstm_backward": _lstm_cell,
    "f32_lstm_forward": _lstm_cell,
    "f32_peak": _peak,
    "f32_recurrence": _recurrence,
    "i32_gemm": partial(_gemm, dtype=np.int32),
    "transpose": _transpose,
    "winograd_input": _winograd,
    "winograd_output": _winograd,
}
