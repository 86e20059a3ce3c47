"""`drupe run`."""

import argparse
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import drupe

from ..model.samples import given_inputs
from . import _model
from ._output import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an ONNX file, or a compiled library")
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="FILE.npz with the inputs by name, NAME=FILE.npy, or FILE.npy in the model's order",
    )
    parser.add_argument(
        "-i", "--input", action="append", default=[], metavar="INPUT", help="one more of those"
    )
    parser.add_argument(
        "-o",
        "--out",
        "--output",
        type=Path,
        metavar="FILE",
        help="an .npz file for all outputs by name, or an .npy file for the only one",
    )
    parser.add_argument("-t", "--threads", type=int, help="the most to use")
    parser.add_argument("--algorithm", choices=("direct", "winograd", "paired", "auto"))
    _model.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if args.out:
        if args.out.suffix not in (".npy", ".npz"):
            raise drupe.InvalidArgument(f"--out must end in .npy or .npz, unlike {args.out}")
        check_writable(args.out)
    if args.threads is not None:
        drupe.set_num_threads(args.threads)
    model = _model.load(args.model, args)
    if args.out and args.out.suffix == ".npy" and len(model.outputs) > 1:
        raise drupe.InvalidArgument(
            f"the model has {len(model.outputs)} outputs, so --out must be an .npz file"
        )
    ports = [*model.inputs, *model.optional_inputs, *model.unused_inputs]
    outputs = model.run(given_inputs(ports, [*args.inputs, *args.input]))
    if args.out:
        _write(args.out, outputs)
    for name, output in outputs.items():
        print(f"{name}: {_summary(output)}")
    return 0


def _write(path: Path, outputs: dict[str, Any]) -> None:
    for name, output in outputs.items():
        if not isinstance(output, np.ndarray):
            raise drupe.Unsupported(f"output {name!r} is not an array, so {path} cannot hold it")
    arrays = {name: x.astype(str) if x.dtype == object else x for name, x in outputs.items()}
    if path.suffix == ".npy":
        np.save(path, *arrays.values())
        return
    with zipfile.ZipFile(path, "w") as archive:  # np.savez cannot take one named "file"
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _summary(output: Any) -> str:
    if not isinstance(output, np.ndarray):
        return type(output).__name__
    described = f"{output.dtype} {'x'.join(map(str, output.shape)) or 'scalar'}"
    if output.size <= 8 or output.dtype.kind not in "biuf":
        return f"{described}, {np.array2string(output.ravel(), threshold=8, precision=6)}"
    return f"{described}, from {output.min():.6g} to {output.max():.6g}"
