"""Inputs for a model, from files or made up, as the command line gives them."""

import os
import pickle
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..errors import InvalidArgument
from ..graph.ir import Array
from .model import Port

_DIMS = re.compile(r"\d{1,12}(x\d{1,12})*")


def read_arrays(path: str | Path) -> Array | dict[str, Array]:
    """An .npy file's array, or an .npz file's by name."""
    try:
        found = np.load(path, allow_pickle=False)
        if isinstance(found, np.ndarray):
            return found
        with found:
            return dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise InvalidArgument(f"{path} is not an .npy or .npz file of numbers: {error}") from None


def calibration_in(files: Sequence[Path]) -> str | list[Array | dict[str, Array]] | None:
    """What `drupe.load` takes for the files of --calibration: one that is saved, or inputs."""
    saved = [path for path in files if not _holds_arrays(path)]
    if saved and len(files) > 1:
        raise InvalidArgument(
            f"{saved[0]} is not an .npy or .npz file, and a saved calibration must be given alone"
        )
    return str(saved[0]) if saved else [*map(read_arrays, files)] or None


def _holds_arrays(path: Path) -> bool:
    if path.suffix.lower() in (".npy", ".npz"):
        return True
    if path.is_fifo():  # NumPy cannot read a pipe, and a look would use it up
        return False
    with path.open("rb") as file:
        return file.read(6).startswith((b"\x93NUMPY", b"PK\3\4"))


def given_inputs(ports: Sequence[Port], words: Iterable[str]) -> dict[str, Array]:
    """Each word is FILE.npz, or [NAME=] and then FILE.npy or dims such as 1x3x224x224.

    One with no name is for the first input that is still missing.
    """
    by_name = {port.name: port for port in ports}
    inputs: dict[str, Array] = {}
    for word in words:
        name, what = split_word(ports, word)
        found = None if _DIMS.fullmatch(what) else read_arrays(what)
        if isinstance(found, dict) and not name:
            add_inputs(inputs, found, word)
            continue
        name = name or next((port.name for port in ports if port.name not in inputs), "")
        if name not in by_name:
            wrong = f"no input {name!r}" if name else f"no input left for {word}"
            raise InvalidArgument(f"the model has {wrong}; it has {', '.join(map(repr, by_name))}")
        if isinstance(found, dict):
            raise InvalidArgument(f"{what} names its own arrays, so give it without {name}=")
        dims = [] if found is not None else [int(dim) for dim in what.split("x")]
        add_inputs(inputs, {name: _made_up(by_name[name], dims) if found is None else found}, word)
    return inputs


def split_word(ports: Sequence[Port], word: str) -> tuple[str, str]:
    """The input's name, or "" if it has none, and the rest. Either may have an = of its own."""
    if "=" not in word or os.path.isfile(word):
        return "", word
    known = (port.name for port in ports if word.startswith(f"{port.name}="))
    name = max(known, key=len, default=word.partition("=")[0])
    return name, word[len(name) + 1 :]


def add_inputs(inputs: dict[str, Array], more: dict[str, Array], word: str) -> None:
    """Adds what `word` gave, and refuses an input that is there already."""
    for name in sorted(inputs.keys() & more.keys()):
        raise InvalidArgument(f"input {name!r} is given twice, the second time by {word}")
    inputs |= more


def example_inputs(
    model: Path, ports: Sequence[Port], words: Sequence[str] = (), unused: Sequence[Port] = ()
) -> dict[str, Array]:
    """With no words, those in MODEL.npz if there is one. Any that are missing are made up."""
    beside = model.with_suffix(".npz")
    inputs = given_inputs([*ports, *unused], words or ([str(beside)] if beside.is_file() else []))
    for port in ports:
        if port.name in inputs:
            continue
        # Only the first axis, which is usually the batch, has a size that can be guessed.
        dims = [
            1 if n == 0 and not isinstance(d, int) else d for n, d in enumerate(port.shape or ())
        ]
        sizes = [dim for dim in dims if isinstance(dim, int)]
        if port.shape is None or sizes != dims:
            raise InvalidArgument(
                f"input {port.name!r} has shape {port.shape}, which varies: give its dims, as in "
                f"--input {port.name}=1x3x224x224, or put example inputs in {beside}"
            )
        inputs[port.name] = _made_up(port, sizes)
    return inputs


def _made_up(port: Port, dims: Sequence[int]) -> Array:
    """Integers may be indices or lengths, and 1 is the likeliest to be valid."""
    if port.dtype is None or port.dtype.kind == "O":
        raise InvalidArgument(
            f"input {port.name!r} is no array of numbers, so it cannot be made up"
        )
    try:
        if port.dtype.kind in "biu":
            return np.ones(dims, port.dtype)
        return np.random.default_rng(0).standard_normal(dims, np.float32).astype(port.dtype)
    except ValueError as error:
        raise InvalidArgument(f"input {port.name!r} cannot have dims {dims}: {error}") from None
