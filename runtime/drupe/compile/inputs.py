"""The sizes and values that a model is compiled for, from the words of `--input`."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import InvalidArgument, Unsupported
from ..model.model import Port
from ..model.samples import given_inputs, split_word
from ..program.dtypes import Array, DType
from ..program.layouts import MOST_AXES

C_TYPES = {
    "float32": "float",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "bool": "uint8_t",
    **{name: f"{name}_t" for name in ("int64", "int32", "int8", "uint8")},
}
_DIM = re.compile(r"([0-9]{1,12})(?:\.\.([0-9]{1,12}))?")


class Range(NamedTuple):
    """A dim that varies. Equal ranges are one dim."""

    least: int
    most: int
    key: str | tuple[str, int]  # its name in the file, or else its input and axis

    def __str__(self) -> str:
        return f"{self.least}..{self.most}"


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    dims: tuple[int | Range, ...]
    value: Array | None = None


def shape_text(dims: Sequence[object]) -> str:
    return "x".join(map(str, dims)) or "scalar"


def check_dtype(role: str, name: str, dtype: DType | None, rank: int) -> DType:
    if dtype is None or dtype.name not in C_TYPES:
        raise Unsupported(
            f"{role} {name!r} is {dtype or 'not a tensor'}, and a compiled model takes "
            f"only tensors of {', '.join(C_TYPES)}"
        )
    if rank > MOST_AXES:
        raise Unsupported(f"{role} {name!r} has {rank} axes, and may have at most {MOST_AXES}")
    return dtype


def read_inputs(
    ports: Sequence[Port], words: Sequence[str], unused: Sequence[Port] = ()
) -> list[Input]:
    """An Input for each port. One that no word gives takes its named dims from the others."""
    for port in ports:
        check_dtype("input", port.name, port.dtype, 0)
    given: dict[str, Input] = {}
    every = [*ports, *unused]
    for word in words:
        for each in _of_word(every, [port for port in every if port.name not in given], word):
            if given.setdefault(each.name, each) is not each:
                raise InvalidArgument(
                    f"input {each.name!r} is given twice, the second time by {word}"
                )
    named = _named_dims([(port, given[port.name]) for port in every if port.name in given])
    return [given.get(port.name) or _inferred(port, named) for port in ports]


def _of_word(ports: Sequence[Port], missing: Sequence[Port], word: str) -> list[Input]:
    name, what = split_word(ports, word)
    by_name = {port.name: port for port in ports}
    is_scalar = name in by_name and by_name[name].shape == ()
    if what.endswith((".npy", ".npz")) or (os.path.isfile(what) and not is_scalar):
        arrays = given_inputs(ports if name else missing or ports, [word])
        for unknown in sorted(arrays.keys() - by_name.keys()):
            raise InvalidArgument(f"the model has no input {unknown!r}")
        return [_of_array(by_name[key], array) for key, array in arrays.items()]
    port = by_name.get(name) if name else next(iter(missing), None)
    if port is None:
        wrong = f"no input {name!r}" if name else f"no input left for {word}"
        raise InvalidArgument(f"the model has {wrong}; it has {', '.join(map(repr, by_name))}")
    return [_of_array(port, _scalar(port, what)) if is_scalar else _of_dims(port, what)]


def _input(port: Port, dims: Sequence[int | Range], value: Array | None = None) -> Input:
    dtype = check_dtype("input", port.name, port.dtype, len(dims))
    return Input(port.name, dtype, tuple(dims), value)


def _of_array(port: Port, given: Array) -> Input:
    array = np.array(port.accept(given), order="C")
    return _input(port, array.shape, array)


def _scalar(port: Port, text: str) -> Array:
    try:
        return np.asarray(port.accept(json.loads(text)))
    except ValueError as error:
        cause = error if isinstance(error, InvalidArgument) else f"{text!r} is not a number"
        raise InvalidArgument(
            f"input {port.name!r} is a scalar, and takes a value: {cause}"
        ) from None


def _of_dims(port: Port, text: str) -> Input:
    dims: list[int | Range] = []
    for axis, part in enumerate(parts := text.split("x")):
        if not (found := _DIM.fullmatch(part)):
            raise InvalidArgument(
                f"input {port.name!r} cannot have the shape {text}: a dim is a number or a range "
                f"LEAST..MOST, as in --input {port.name}={_example(port, parts)}"
            )
        least, most = int(found[1]), int(found[2] or found[1])
        if least > most:
            raise InvalidArgument(f"input {port.name!r}: the range {part} must be LEAST..MOST")
        key = _name_of(port, axis) or (port.name, axis)
        dims.append(least if least == most else Range(least, most, key))
    declared = port.shape if port.shape is not None else [None] * len(dims)
    if len(declared) != len(dims) or any(
        _is_fixed(wanted) and wanted != dim for wanted, dim in zip(declared, dims, strict=True)
    ):
        shown = ", ".join(map(str, dims)) + "," * (len(dims) == 1)
        raise InvalidArgument(
            f"input {port.name!r} has shape ({shown}), but the model takes {port.shape}"
        )
    return _input(port, dims)


def _is_fixed(dim: object) -> bool:
    return isinstance(dim, int) and dim >= 0


def _name_of(port: Port, axis: int) -> str | None:
    """The dim's name in the file. "?" and "None" are none: exporters write them for any dim."""
    dim = port.shape[axis] if port.shape and axis < len(port.shape) else None
    return dim if isinstance(dim, str) and dim != "None" and any(map(str.isalpha, dim)) else None


def _named_dims(given: Sequence[tuple[Port, Input]]) -> dict[str, int | Range | None]:
    """Each named dim's size, or None if its fixed sizes differ, as a loaded model allows."""
    first: dict[str, tuple[str, int | Range]] = {}
    named: dict[str, int | Range | None] = {}
    for port, each in given:
        for axis, dim in enumerate(each.dims):
            if name := _name_of(port, axis):
                other, old = first.setdefault(name, (port.name, dim))
                if old != dim and Range in (type(old), type(dim)):
                    raise InvalidArgument(
                        f"the dim {name!r} is given as {old} for input {other!r}, and as {dim} for "
                        f"input {port.name!r}: dims that share a name are one dim"
                    )
                named[name] = dim if named.get(name, dim) == dim else None
    return named


def _inferred(port: Port, named: dict[str, int | Range | None]) -> Input:
    found = [
        dim if _is_fixed(dim) else named.get(_name_of(port, axis) or "")
        for axis, dim in enumerate(port.shape or ())
    ]
    dims = [dim for dim in found if isinstance(dim, int | Range)]
    if port.shape is None or len(dims) < len(found):
        raise InvalidArgument(
            f"input {port.name!r} has the shape {port.shape}, with a dynamic dim left open: give "
            f"each a number or a range, as in --input {port.name}={_example(port, ())}"
        )
    return _input(port, dims)


def _example(port: Port, parts: Sequence[str]) -> str:
    """A shape to suggest in an error: the valid dims of `parts`, and made-up ones for the rest."""
    declared = port.shape or [None] * len(parts) or (1, 3, None, None)
    given = parts if len(parts) == len(declared) else ["1"] * (len(declared) > 1)
    return "x".join(
        str(dim) if _is_fixed(dim) else part if _DIM.fullmatch(part) else "16..2000"
        for dim, part in zip(declared, [*given, *[""] * len(declared)], strict=False)
    )
