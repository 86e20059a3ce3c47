"""The options of the commands that load a model."""

import argparse
from pathlib import Path
from typing import Any

import drupe

from ..model.samples import calibration_in


def add_arguments(parser: Any) -> None:
    parser.add_argument(
        "--precision",
        choices=("f32", "int16", "bf16", "int8"),
        default="f32",
        help="the narrowest type that layers may use",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="for int8: a saved calibration, or typical inputs, an .npy or .npz file for each call",
    )
    parser.add_argument(
        "--save-calibration", type=Path, metavar="FILE", help="write it there, for --calibration"
    )
    parser.add_argument(
        "--outputs",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="any of the graph's values, in place of its outputs",
    )


def load(path: str | Path, args: argparse.Namespace) -> drupe.Model:
    if args.save_calibration and not args.calibration:
        raise drupe.InvalidArgument("--save-calibration needs --precision int8 and --calibration")
    given, algorithm = calibration_in(args.calibration or ()), args.algorithm or "auto"
    model = drupe.load(
        path, precision=args.precision, algorithm=algorithm, calibration=given, outputs=args.outputs
    )
    if args.save_calibration:
        if not model.calibration:
            raise drupe.InvalidArgument(f"{path} is quantised already, so it has no calibration")
        model.calibration.save(args.save_calibration)
    return model
