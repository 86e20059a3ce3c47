"""`drupe compile`."""

import argparse
import shlex
from pathlib import Path

from ..compile import folder
from ..compile.coverage import cover
from ..compile.inputs import read_inputs
from ..errors import InvalidArgument
from ..model.loading import is_library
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
        help="an input's shape, in which a dim may be a range, as in x=1x3x48x16..2000; or a "
        "scalar's value, as in rate=16000. NAME=FILE.npy and FILE.npz give examples instead",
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
    coverage = cover(model.engine, read_inputs(model.inputs, args.input, model.unused_inputs))
    files, layout = folder.files_of(name, coverage, model.outputs, args.specialize)
    folder.write(files, args.out)
    count = sum(each.attempt.plan is not None for each in layout.programs)
    programs = f" in {count} programs" if count > 1 else ""
    print(
        f"{name}: {len(layout.steps)} steps{programs}, {layout.weights.size / 1e6:.3g} MB of "
        f"weights. To build it: make -C {shlex.quote(str(args.out))}"
    )
    for note in coverage.notes:
        print(f"Note: {note}")
    return 0
