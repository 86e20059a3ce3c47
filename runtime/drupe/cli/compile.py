"""`drupe compile`."""

import argparse
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..compile import folder
from ..compile.layout import Layout
from ..errors import InvalidArgument
from ..graph.ir import Array
from ..model.compiled import is_library
from ..model.model import Port
from ..model.samples import add_inputs, given_inputs, split_word
from . import _model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument(
        "-o", "--out", type=Path, required=True, metavar="DIR", help="the folder to write"
    )
    parser.add_argument("--name", help="of the library and its functions; default: the file's")
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="NAME=DIMS",
        help="fixes an input's shape, as in x=1x3x224x224, or a scalar's value, as in rate=16000; "
        "NAME=FILE.npy and FILE.npz give examples instead",
    )
    parser.add_argument("--algorithm", choices=("direct", "winograd", "paired", "auto"))
    parser.add_argument(
        "--specialize",
        action="store_true",
        help="generate kernels for the model's own small products; needs PeachPy",
    )
    _model.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    name = folder.default_name(args.model) if args.name is None else args.name
    folder.check_name(name)
    folder.check_target(args.out)
    if is_library(args.model):
        raise InvalidArgument(f"{args.model} is a library already; name an ONNX file")
    model = _model.load(args.model, args)
    layout = Layout(model, *_inputs(model.inputs, args.input))
    folder.write(folder.files_of(name, layout, args.specialize), args.out)
    print(
        f"{name}: {len(layout.steps)} steps, {layout.weights.size / 1e6:.3g} MB of weights. "
        f"To build it: make -C {shlex.quote(str(args.out))}"
    )
    return 0


def _inputs(ports: Sequence[Port], words: Sequence[str]) -> tuple[dict[str, Array], set[str]]:
    """An array for each, and the names of those whose values were given."""
    inputs: dict[str, Array] = {}
    valued: set[str] = set()
    scalars = {port.name: port for port in ports if port.shape == ()}
    for word in words:
        name, what = split_word(ports, word)
        if name in scalars and not what.endswith(".npy"):
            found = {name: _scalar(scalars[name], what)}
        else:
            missing = [port for port in ports if name or port.name not in inputs]
            found = given_inputs(missing, [word])
        add_inputs(inputs, found, word)
        if name in scalars or not re.fullmatch(r"[\dx]+", what):
            valued |= found.keys()
    for name in sorted(inputs.keys() - {port.name for port in ports}):
        raise InvalidArgument(f"the model has no input {name!r}")
    for port in (port for port in ports if port.name not in inputs):
        sizes = [dim for dim in port.shape or () if isinstance(dim, int) and dim >= 0]
        if port.dtype and (port.shape is None or tuple(sizes) != port.shape):
            raise InvalidArgument(
                f"input {port.name!r} has the shape {port.shape}, with a dynamic dim left open: "
                f"fix it, as in --input {port.name}={_example(port)}"
            )
        inputs[port.name] = np.zeros(sizes, port.dtype)
    return inputs, valued


def _scalar(port: Port, text: str) -> Array:
    try:
        return np.asarray(port.accept(json.loads(text)))
    except ValueError as error:
        cause = error if isinstance(error, InvalidArgument) else f"{text!r} is not a number"
        raise InvalidArgument(
            f"input {port.name!r} is a scalar, and takes a value: {cause}"
        ) from None


def _example(port: Port) -> str:
    dims = port.shape or (1, 3, 224, 224)
    return "x".join(str(dim) if isinstance(dim, int) and dim >= 0 else "1" for dim in dims)
