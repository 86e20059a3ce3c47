"""Conversions between dtypes, text and floats of 8 bits or fewer included."""

from typing import Any

import numpy as np

from ...errors import Unsupported
from ...program.builder import Builder
from ...program.dtypes import BOOL, F32, I8, LIBRARY_NAMES, U8
from ...program.tensors import Operand, Tensor
from ..ir import Array, Node
from . import folding
from .activations import FLOATS
from .arithmetic import INTEGERS, as_f32
from .record import Trait, computes, operator

_E8M0_BIAS, _E8M0_NAN = 127, 255
_NAMED_FLOATS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def plain(x: Array) -> Array:
    """The same values in one of NumPy's own dtypes."""
    if x.dtype.isbuiltin == 1 or x.dtype.kind in "SU":
        return x
    return x.astype(np.int8 if "int" in x.dtype.name else np.float32)


def float_text(number: float) -> str:
    """With ONNX Runtime's eight digits."""
    text = f"{number:.8g}"
    return _NAMED_FLOATS.get(text, text)


def _parsed(text: Array, to: np.dtype[Any]) -> Array:
    def integer(word: str) -> int:
        return int(word) if word.strip().lstrip("+-").isdigit() else int(float(word))

    parse = integer if "int" in to.name else float
    dtype = float if parse is float else np.uint64 if to == np.uint64 else np.int64
    return np.array([parse(word) for word in text.flat], dtype).reshape(text.shape)


def _power_of_two(x: Array, saturate: int, round_mode: str) -> Array:
    """The bits of a float8e8m0, which is only an exponent."""
    size = abs(x.astype(float))
    fraction, exponent = np.frexp(size)  # the fraction is from 0.5 to 1
    up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    code = np.where(size == 0, -1, np.where(np.isinf(size), 999, exponent - 1 + up + _E8M0_BIAS))
    kept = code.clip(0, _E8M0_NAN - 1)
    is_lost = np.isnan(size) | ((kept != code) & (not saturate))
    return np.where(is_lost, _E8M0_NAN, kept).astype(np.uint8)


def numpy_cast(x: Array, *, to: np.dtype[Any], saturate: int = 1, round_mode: str = "up") -> Any:
    if x.dtype == to:
        return x
    if x.dtype.kind in "OSU":
        if to.kind == "O":
            return x
        x = _parsed(x, to)
    x = plain(x)
    if to.kind == "O":
        spell = float_text if x.dtype.kind == "f" else "{:d}".format
        return np.array([*map(spell, x.ravel().tolist())], object).reshape(x.shape)
    if "e8m0" in to.name:
        return _power_of_two(x, saturate, round_mode).view(to)
    if to.name.startswith("float8") and saturate:
        import ml_dtypes

        most = float(ml_dtypes.finfo(to).max)  # type: ignore[no-untyped-call]
        x = np.clip(x.astype(float), -most, most)
    return np.asarray(x).astype(to)


def _cast_traits(node: Node) -> Trait:
    return Trait.DECIDES if np.dtype(node.attributes["to"]).kind in "biu" else Trait.NONE


@operator(
    "Cast", numpy_cast, traits=Trait.ELEMENTWISE, more_traits=_cast_traits, on_sizes=folding.cast
)
def cast(b: Builder, node: Node, x: Tensor) -> Operand:
    to = np.dtype(node.attributes["to"])
    is_float = LIBRARY_NAMES[x.dtype] in FLOATS
    if to == x.dtype:
        return x
    if to == BOOL:
        return b.apply("ne", as_f32(b, x), b.constant(0), dtype=BOOL)
    if to in (*INTEGERS, I8, U8):
        return b.cast(b.apply(None, x) if is_float and x.dtype != F32 else x, to)
    if LIBRARY_NAMES[to] not in FLOATS:
        raise Unsupported(f"the library does not cast {x.dtype} to {to}")
    wide = as_f32(b, x)
    return wide if wide.dtype == to else b.apply(None, wide, dtype=to)


@computes("CastLike", Trait.OF_DTYPE)
def cast_like(x: Array, like: Array, **how: Any) -> Any:
    return numpy_cast(x, to=like.dtype, **how)


@computes("BitCast", Trait.OF_DTYPE)
def bit_cast(x: Array, *, to: np.dtype[Any]) -> Any:
    return x.view(to)
