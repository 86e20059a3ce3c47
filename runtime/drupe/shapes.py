"""The shape strings of the command line, and files that list them.

    1x64x56x56,o128,k3,s2,p1     src (N, C, spatial...), then any of: o output channels, k kernel,
                                 s stride, p padding, d dilation, g groups
    lstm,t50,n1,c53,h256,d2      t steps, c inputs, h cells, then any of: n sequences,
                                 d directions, l layers, p projected outputs

Commas or spaces part the fields, and letter case is free. `k3x1` gives a value per axis, `p0+1`
pads before and after, and `psame` keeps the size.
"""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, ClassVar

from .errors import InvalidArgument

EXAMPLES = "1x64x56x56,o128,k3,s2,p1 or lstm,t50,n1,c53,h256,d2"

_CONV_FIELDS = {
    "o": "output channels",
    "k": "kernel",
    "s": "stride",
    "p": "padding",
    "d": "dilation",
    "g": "groups",
}
_LSTM_FIELDS = {
    "t": "steps",
    "n": "sequences",
    "c": "inputs",
    "h": "cells",
    "d": "directions",
    "l": "layers",
    "p": "projected outputs",
}
_GRU_FIELDS = {key: _LSTM_FIELDS[key] for key in "tnchdl"} | {"r": "1 to reset before the product"}
_LARGEST = 2**31 - 1


@dataclass(frozen=True)
class ConvShape:
    """A convolution. The tuples have an entry for each spatial axis."""

    batch: int
    channels: int
    size: tuple[int, ...]
    out_channels: int
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int = 1

    @property
    def out_size(self) -> tuple[int, ...]:
        axes = zip(self.size, self.kernel, self.stride, self.padding, self.dilation, strict=True)
        return tuple((size + sum(p) - (k - 1) * d - 1) // s + 1 for size, k, s, p, d in axes)

    @property
    def src_dims(self) -> tuple[int, ...]:
        return (self.batch, self.channels, *self.size)

    @property
    def weights_dims(self) -> tuple[int, ...]:
        """As a descriptor takes them: with a leading axis of groups if there are several."""
        dims = (self.out_channels // self.groups, self.channels // self.groups, *self.kernel)
        return dims if self.groups == 1 else (self.groups, *dims)

    @property
    def dst_dims(self) -> tuple[int, ...]:
        return (self.batch, self.out_channels, *self.out_size)

    @property
    def flops(self) -> int:
        """Of a direct forward pass, with the taps that fall on padding."""
        return 2 * self.batch * prod(self.out_size) * prod(self.weights_dims)

    def __str__(self) -> str:
        pads = [str(a) if a == b else f"{a}+{b}" for a, b in self.padding]
        fields = ["x".join(map(str, self.src_dims)), f"o{self.out_channels}"]
        for key, values, default in (
            ("k", list(map(str, self.kernel)), "1"),
            ("s", list(map(str, self.stride)), "1"),
            ("p", pads, "0"),
            ("d", list(map(str, self.dilation)), "1"),
            ("g", [str(self.groups)], "1"),
        ):
            if set(values) != {default}:
                fields.append(key + (values[0] if len(set(values)) == 1 else "x".join(values)))
        return ",".join(fields)


@dataclass(frozen=True)
class TransposedShape(ConvShape):
    """A transposed convolution."""

    output_padding: tuple[int, ...] = ()

    @property
    def out_size(self) -> tuple[int, ...]:
        axes = self.size, self.kernel, self.stride, self.padding, self.dilation, self.output_padding
        return tuple(
            (size - 1) * s + (k - 1) * d + 1 + extra - sum(p)
            for size, k, s, p, d, extra in zip(*axes, strict=True)
        )

    @property
    def weights_dims(self) -> tuple[int, ...]:
        dims = (self.channels // self.groups, self.out_channels // self.groups, *self.kernel)
        return dims if self.groups == 1 else (self.groups, *dims)

    @property
    def flops(self) -> int:
        return 2 * self.batch * prod(self.size) * prod(self.weights_dims)

    def __str__(self) -> str:
        extra = f",e{'x'.join(map(str, self.output_padding))}" if any(self.output_padding) else ""
        return f"transposed,{super().__str__()}{extra}"


@dataclass(frozen=True)
class LSTMShape:
    """An LSTM. Two directions are concatenated; a projection of 0 is none."""

    steps: int
    batch: int
    inputs: int
    cells: int
    directions: int = 1
    layers: int = 1
    projection: int = 0

    cell: ClassVar[str] = "lstm"
    gates: ClassVar[int] = 4

    @property
    def biases(self) -> int:
        return 4

    @property
    def outputs(self) -> int:
        """Of one direction."""
        return self.projection or self.cells

    @property
    def direction(self) -> str:
        return "concat" if self.directions == 2 else "forward"

    @property
    def src_dims(self) -> tuple[int, ...]:
        return (self.steps, self.batch, self.inputs)

    @property
    def weights_layer_dims(self) -> tuple[int, ...]:
        return (self.layers, self.directions, self.inputs, self.gates, self.cells)

    @property
    def weights_iter_dims(self) -> tuple[int, ...]:
        return (self.layers, self.directions, self.outputs, self.gates, self.cells)

    @property
    def weights_projection_dims(self) -> tuple[int, ...] | None:
        if not self.projection:
            return None
        return (self.layers, self.directions, self.cells, self.projection)

    @property
    def dst_dims(self) -> tuple[int, ...]:
        return (self.steps, self.batch, self.directions * self.outputs)

    @property
    def flops(self) -> int:
        """Of the matrix products of a forward pass."""
        per_cell = self.gates * (self.inputs + self.outputs) + self.projection
        return 2 * self.steps * self.batch * self.layers * self.directions * self.cells * per_cell

    def __str__(self) -> str:
        text = f"{self.cell},t{self.steps},n{self.batch},c{self.inputs},h{self.cells}"
        optional = (("d", self.directions, 1), ("l", self.layers, 1), ("p", self.projection, 0))
        return text + "".join(f",{key}{value}" for key, value, usual in optional if value != usual)


@dataclass(frozen=True)
class GRUShape(LSTMShape):
    """A GRU, which has no projection. `reset_first` is 0 for linear_before_reset, else 1."""

    reset_first: int = 0

    cell: ClassVar[str] = "gru"
    gates: ClassVar[int] = 3

    @property
    def biases(self) -> int:
        return 4 - self.reset_first

    def __str__(self) -> str:
        return super().__str__() + ",r1" * self.reset_first


Shape = ConvShape | LSTMShape


def parse_shape(text: str) -> Shape:
    """Reads a shape string. `str` of the result is its canonical spelling."""
    # Spaces part fields, except around the signs that join the numbers of one.
    joined = re.sub(r" ?([x+=]) ?", r"\1", " ".join(text.lower().replace("\xd7", "x").split()))
    words = [word for word in re.split(r"[ ,;]", joined) if word]
    try:
        if words[:1] in (["lstm"], ["gru"]):
            return _recurrent(words[0], words[1:])
        return _conv(words[1:], transposed=True) if words[:1] == ["transposed"] else _conv(words)
    except InvalidArgument as error:
        raise InvalidArgument(f"shape {text.strip()[:80]!r}: {error}") from None


def named_shape(line: str) -> tuple[str, Shape]:
    """Reads `name: shape`. A shape without a name is named by its spelling."""
    name, _, spelling = line.rpartition(":")
    shape = parse_shape(spelling)
    return name.strip() or str(shape), shape


def read_shapes(path: str | Path, parse: Callable[[str], Any] = named_shape) -> list[Any]:
    """What `parse` makes of each line of a file, without its blank lines and `#` comments."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}") from None
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    shapes = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        content = line.partition("#")[0].strip()
        if content:
            try:
                shapes.append(parse(content))
            except InvalidArgument as error:
                raise InvalidArgument(f"{path}, line {number}: {error}") from None
    if not shapes:
        raise InvalidArgument(f"{path} lists no shapes; write one a line, as in {EXAMPLES}")
    return shapes


def _number(text: str, what: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or not least <= int(text) <= _LARGEST:
        raise InvalidArgument(
            f"{what} must be a whole number from {least} to {_LARGEST}, not {text[:20]!r}"
        )
    return int(text)


def _fields(words: list[str], known: dict[str, str]) -> dict[str, str]:
    fields: dict[str, str] = {}
    for word in words:
        key = word[0]
        if key not in known:
            choices = ", ".join(f"{letter} ({meaning})" for letter, meaning in known.items())
            raise InvalidArgument(f"{word[:20]!r} is no field; they start with {choices}")
        if key in fields:
            raise InvalidArgument(f"{key} ({known[key]}) is given twice")
        fields[key] = word[1:].removeprefix("=")
    return fields


def _conv(words: list[str], transposed: bool = False) -> ConvShape:
    if not words or not re.fullmatch(r"[0-9]+(x[0-9]+){2,4}", words[0]):
        raise InvalidArgument(
            f"expected batch x channels x one to three sizes, or 'lstm', first, as in {EXAMPLES}; "
            "a shape may also start with 'gru' or 'transposed'"
        )
    known = _CONV_FIELDS | ({"e": "output padding"} if transposed else {})
    batch, channels, *size = (_number(part, "each of src's dims") for part in words[0].split("x"))
    fields = _fields(words[1:], known)

    def per_axis(key: str, default: str) -> list[str]:
        parts = fields.get(key, default).split("x")
        if len(parts) not in (1, len(size)):
            raise InvalidArgument(
                f"{key} ({known[key]}) has {len(parts)} values for {len(size)} spatial axes"
            )
        return parts * (len(size) // len(parts))

    kernel, stride, dilation = (
        tuple(_number(part, _CONV_FIELDS[key]) for part in per_axis(key, "1")) for key in "ksd"
    )
    padding = tuple(map(_padding, per_axis("p", "0"), size, kernel, stride, dilation))
    out_channels = _number(fields.get("o", str(channels)), _CONV_FIELDS["o"])
    groups = _number(fields.get("g", "1"), _CONV_FIELDS["g"])
    if channels % groups or out_channels % groups:
        raise InvalidArgument(
            f"{groups} groups must divide {channels} input and {out_channels} output channels"
        )
    shape = ConvShape(
        batch, channels, tuple(size), out_channels, kernel, stride, padding, dilation, groups
    )
    if transposed:
        if "same" in per_axis("p", "0"):
            raise InvalidArgument("the padding of a transposed convolution must be numbers")
        extra = tuple(_number(part, known["e"], 0) for part in per_axis("e", "0"))
        shape = TransposedShape(**vars(shape), output_padding=extra)
    if min(shape.out_size) < 1:
        raise InvalidArgument(
            "the padding leaves no output"
            if transposed
            else "the kernel is larger than the padded input"
        )
    return shape


def _padding(text: str, size: int, kernel: int, stride: int, dilation: int) -> tuple[int, int]:
    if text == "same":
        total = max(0, (size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size)
        return total // 2, total - total // 2
    before, plus, after = text.partition("+")
    return _number(before, "padding", 0), _number(after if plus else before, "padding", 0)


def _recurrent(cell: str, words: list[str]) -> LSTMShape:
    known = _LSTM_FIELDS if cell == "lstm" else _GRU_FIELDS
    fields = {"n": "1", "d": "1", "l": "1", "p": "0", "r": "0"} | _fields(words, known)
    for key, meaning in known.items():
        if key not in fields:
            raise InvalidArgument(f"{key} ({meaning}) is missing")
    *sizes, last = (_number(fields[key], what, int(key not in "pr")) for key, what in known.items())
    if cell == "gru" and last > 1:
        raise InvalidArgument(f"r must be 0 or 1, not {last}")
    t, n, c, h, d, layers = sizes
    shape = (
        LSTMShape(t, n, c, h, d, layers, last)
        if cell == "lstm"
        else GRUShape(t, n, c, h, d, layers, reset_first=last)
    )
    if shape.directions > 2:
        raise InvalidArgument(f"directions must be 1 or 2, not {shape.directions}")
    if shape.layers > 1 and shape.inputs != shape.outputs:
        raise InvalidArgument(
            f"several layers need as many inputs as outputs, not {shape.inputs} and {shape.outputs}"
        )
    return shape
