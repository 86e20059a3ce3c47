"""The options of the commands that load a model."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import drupe

from ..model.samples import read_arrays


def add_arguments(parser: Any) -> None:
    parser.add_argument(
        "--precision",
        choices=("f32", "bf16", "int8"),
        default="f32",
        help="the narrowest type that layers may use",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="typical inputs, which int8 needs: an .npy or .npz file for each call",
    )


def load(path: str | Path, args: argparse.Namespace) -> drupe.Model:
    samples: Iterator[Any] | None = args.calibration and map(read_arrays, args.calibration)
    algorithm = args.algorithm or "auto"
    return drupe.load(path, precision=args.precision, algorithm=algorithm, calibration=samples)
