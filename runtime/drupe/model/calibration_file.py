"""What a calibration found, and the JSON file that keeps it. docs/precision.md has the format."""

import json
import math
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidArgument, Unsupported
from ..graph.operators.narrow import Code
from ..program.dtypes import U8
from .report import table

FORMAT, VERSION = "drupe-calibration", 1
_MOST_BYTES = 64 << 20
_F32 = np.finfo(np.float32)


class LayerError(NamedTuple):
    name: str
    op: str
    dtype: str  # that it runs in
    error: float | None  # were it alone narrow, as a share of its output's RMS
    reason: str  # why it is not narrow


@dataclass(frozen=True, repr=False)
class LayerErrors:
    """What calibration found. It prints as a table."""

    layers: tuple[LayerError, ...]
    output_error: float | None  # the worst output's; None if the model is random

    def __repr__(self) -> str:
        def share(error: float | None) -> str:
            return "" if error is None else f"{error:6.2%}"

        rows = [(e.dtype, share(e.error), e.op, e.name, e.reason) for e in self.layers]
        narrow = sum(not each.reason for each in self.layers)
        summary = f"{narrow} of {len(self.layers)} layers are narrow"
        if self.output_error is not None:
            summary += f"; the outputs' error is {self.output_error:.2%}"
        return f"{table([('type', ' error', 'operator', 'layer', ''), *rows])}\n{summary}"


@dataclass(frozen=True, repr=False)
class Calibration:
    """Which layers of one model run on 8 bits, and over what ranges. `drupe.load` takes it back."""

    model: str  # the digest of the model's file
    errors: LayerErrors
    codes: tuple[Code | None, ...]  # of each layer's input; None if the layer stays in f32
    outputs: tuple[str, ...] | None = None  # the sorted names of those that it was made for

    def __repr__(self) -> str:
        return f"<calibration: {sum(map(bool, self.codes))} of {len(self.codes)} layers are narrow>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a JSON file. If that fails, one that is there already stays whole."""
        _write_atomically(Path(path), self.text())

    def text(self) -> str:
        head: dict[str, Any] = {"format": FORMAT, "version": VERSION, "model": self.model}
        if self.outputs:
            head["outputs"] = self.outputs
        head["output_error"] = _finite(self.errors.output_error)
        lines = [f'  "{key}": {json.dumps(value)},' for key, value in head.items()]
        layers = map(_layer_record, self.errors.layers, self.codes)
        listed = ",\n".join(f"    {json.dumps(layer)}" for layer in layers)  # a line each, to diff
        return "\n".join(["{", *lines, '  "layers": [', listed, "  ]\n}\n"])


def _finite(error: float | None) -> float | None:
    return error if error is not None and math.isfinite(error) else None


def _layer_record(layer: LayerError, code: Code | None) -> dict[str, Any]:
    how = {"scale": code.scale, "zero_point": code.zero} if code else {"reason": layer.reason}
    named = {"name": layer.name, "op": layer.op, "dtype": layer.dtype}
    return {**named, **how, "error": _finite(layer.error)}


def _write_atomically(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_text(text)
        return
    target = path.resolve()
    fresh = target.with_name(f".drupe-{os.urandom(8).hex()}")
    try:
        with fresh.open("x") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, fresh)
        fresh.replace(target)
    except OSError as error:  # its message would name the temporary file
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        fresh.unlink(missing_ok=True)


def read_calibration(path: str | os.PathLike[str]) -> Calibration:
    with open(path, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    try:
        return parse_calibration(data)
    except (InvalidArgument, Unsupported) as error:
        raise type(error)(f"{os.fsdecode(path)}: {error}") from None


def parse_calibration(data: bytes) -> Calibration:
    if data.startswith((b"\x93NUMPY", b"PK\3\4")):
        raise InvalidArgument(
            "it holds arrays, not a saved calibration; give typical inputs as a list of arrays"
        )
    if len(data) > _MOST_BYTES:
        raise InvalidArgument(f"it is no saved calibration: those have at most {_MOST_BYTES} bytes")
    try:
        found = json.loads(data, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        cause = f"it is not JSON ({error})" if data.strip() else "it is empty"
        raise InvalidArgument(f"it is no saved calibration: {cause}") from None
    except ValueError as error:  # a repeated key, or a number of thousands of digits
        raise InvalidArgument(str(error)) from None
    if not isinstance(found, dict) or found.get("format") != FORMAT:
        raise InvalidArgument(f'it is no saved calibration: it lacks "format": "{FORMAT}"')
    version = _field(found, "version", "a whole number from 1", lambda v: _is_whole(v, 1, 1e9))
    if version > VERSION:
        raise Unsupported(f"it has version {version}, and this Drupe reads {VERSION}: upgrade it")

    model = _field(found, "model", "64 hexadecimal digits", _is_digest)
    layers, codes = [], []
    for index, record in enumerate(_field(found, "layers", "a list", lambda v: type(v) is list)):
        try:
            layer, code = _layer(record)
        except InvalidArgument as error:
            raise InvalidArgument(f"layers[{index}]: {error}") from None
        layers.append(layer)
        codes.append(code)
    errors = LayerErrors(tuple(layers), _error(found, "output_error"))
    outputs = None
    if "outputs" in found:
        outputs = tuple(sorted(_field(found, "outputs", "a list of names", _is_names)))
    return Calibration(model.lower(), errors, tuple(codes), outputs)


def _layer(record: Any) -> tuple[LayerError, Code | None]:
    if not isinstance(record, dict):
        raise InvalidArgument("it must be an object")
    name, op = (_field(record, key, "text", lambda v: type(v) is str) for key in ("name", "op"))
    dtype = _field(record, "dtype", '"int8" or "f32"', lambda v: v in ("int8", "f32"))
    if dtype == "f32":
        reason = str(record.get("reason") or "the calibration's file says so")
        return LayerError(name, op, dtype, _error(record, "error"), reason), None
    least, most = float(_F32.tiny), float(_F32.max)
    scale = _field(record, "scale", "an f32 above 0", lambda v: _is_number(v, least, most))
    zero = _field(record, "zero_point", "a whole number, 0 to 255", lambda v: _is_whole(v, 0, 255))
    # A scale is an f32, so rounding restores it after a tool has written it with fewer digits.
    code = Code(U8, float(np.float32(scale)), int(zero))
    return LayerError(name, op, dtype, _error(record, "error"), ""), code


def _field(record: dict[str, Any], key: str, wanted: str, fits: Callable[[Any], bool]) -> Any:
    if key not in record:
        raise InvalidArgument(f'"{key}" is missing')
    if not fits(record[key]):
        raise InvalidArgument(f'"{key}" is {json.dumps(record[key]):.80}, but must be {wanted}')
    return record[key]


def _error(record: dict[str, Any], key: str) -> float | None:
    if record.get(key) is None:
        return None
    return float(_field(record, key, "a number from 0, or null", lambda v: _is_number(v, 0, 1e308)))


def _is_number(value: Any, least: float, most: float) -> bool:
    return type(value) in (int, float) and least <= value <= most


def _is_whole(value: Any, least: float, most: float) -> bool:
    return _is_number(value, least, most) and value == int(value)


def _is_names(value: Any) -> bool:
    return type(value) is list and {*map(type, value)} == {str}


def _is_digest(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-fA-F]{64}", value))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if record.setdefault(key, value) is not value:
            raise ValueError(f"{json.dumps(key):.80} is given twice in one object")
    return record
