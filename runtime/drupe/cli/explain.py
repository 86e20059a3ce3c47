"""`drupe explain`."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import drupe

from ..model.samples import example_inputs
from ..shapes import EXAMPLES, ConvShape, GRUShape, LSTMShape, TransposedShape, parse_shape
from . import _model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shape", nargs="+", help=f"a model's file, or a shape such as {EXAMPLES}")
    parser.add_argument("--layout", default="any", help="src's format tag (default: any)")
    parser.add_argument("--threads", type=int, help="plan for this many threads")
    parser.add_argument("--backward", action="store_true", help="explain the backward passes too")
    conv = parser.add_argument_group("for a convolution")
    conv.add_argument("--dtype", choices=("f32", "i32", "bf16", "u8", "i8"), default="f32")
    conv.add_argument(
        "--algorithm",
        choices=("direct", "winograd", "paired", "auto", "training"),
        help="default: direct, and auto for a model",
    )
    model = parser.add_argument_group("for a model")
    model.add_argument(
        "--input",
        action="append",
        default=[],
        help="NAME=1x3x224x224, NAME=FILE.npy or FILE.npz; default MODEL.npz, or the declared dims",
    )
    model.add_argument("--profile", action="store_true", help="time each step")
    _model.add_arguments(model)


def _conv(shape: ConvShape, args: argparse.Namespace) -> list[drupe.Primitive]:
    create: Callable[..., drupe.ConvForward | drupe.ConvTranspose]
    if not isinstance(shape, TransposedShape):
        create = partial(drupe.ConvForward, algorithm=args.algorithm or "direct")
    elif args.algorithm in (None, "direct"):
        create = partial(drupe.ConvTranspose, output_padding=shape.output_padding)
    else:
        raise drupe.InvalidArgument("a transposed convolution has only the algorithm 'direct'")
    forward = create(
        drupe.MemoryDesc(shape.src_dims, args.dtype, args.layout),
        drupe.MemoryDesc(shape.weights_dims, "i8" if args.dtype == "u8" else args.dtype),
        bias=True,
        stride=shape.stride,
        padding=shape.padding,
        dilation=shape.dilation,
        precision=args.precision,
    )
    if not args.backward:
        return [forward]
    return [forward, drupe.ConvBackwardData(forward), drupe.ConvBackwardWeights(forward)]


def _recurrent(shape: LSTMShape, args: argparse.Namespace) -> list[drupe.Primitive]:
    if args.algorithm not in (None, "direct"):
        raise drupe.InvalidArgument("--algorithm is for convolutions")
    mds = (
        drupe.MemoryDesc(shape.src_dims, args.dtype, args.layout),
        drupe.MemoryDesc(shape.weights_layer_dims),
        drupe.MemoryDesc(shape.weights_iter_dims),
    )
    if isinstance(shape, GRUShape):
        linear = not shape.reset_first
        gru = drupe.GRUForward(
            *mds,
            direction=shape.direction,
            linear_before_reset=linear,
            training=args.backward,
            precision=args.precision,
        )
        return [gru, drupe.GRUBackward(gru)] if args.backward else [gru]
    projection = shape.weights_projection_dims
    forward = drupe.LSTMForward(
        *mds,
        weights_projection=drupe.MemoryDesc(projection) if projection else None,
        direction=shape.direction,
        training=args.backward,
        precision=args.precision,
    )
    return [forward, drupe.LSTMBackward(forward)] if args.backward else [forward]


def _explain_model(path: Path, args: argparse.Namespace) -> str:
    if args.backward or args.layout != "any" or args.dtype != "f32":
        raise drupe.InvalidArgument("--backward, --layout and --dtype are not for a model")
    model = _model.load(path, args)
    inputs = example_inputs(path, model.inputs, [*args.shape[1:], *args.input], model.unused_inputs)
    return str(model.profile(inputs)) if args.profile else model.explain(inputs)


def run(args: argparse.Namespace) -> int:
    if args.threads is not None:
        drupe.set_num_threads(args.threads)
    path = Path(args.shape[0])
    if path.suffix.lower() == ".onnx" or os.path.isfile(path):
        print(_explain_model(path, args))
        return 0
    calibrates = args.calibration or args.save_calibration
    if args.input or args.profile or calibrates or args.precision not in ("f32", "int16"):
        raise drupe.InvalidArgument(
            "--input, --profile, --calibration and any --precision but int16 need a model"
        )
    if args.outputs:
        raise drupe.InvalidArgument("--outputs needs a model")
    shape = parse_shape(" ".join(args.shape))
    primitives = _conv(shape, args) if isinstance(shape, ConvShape) else _recurrent(shape, args)
    print("\n\n".join(primitive.explain() for primitive in primitives))
    return 0
