"""`drupe explain`."""

import argparse

import drupe

from ..shapes import EXAMPLES, ConvShape, LSTMShape, parse_shape


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shape", nargs="+", help=f"such as {EXAMPLES}")
    parser.add_argument("--layout", default="any", help="src's format tag (default: any)")
    parser.add_argument("--threads", type=int, help="plan for this many threads")
    parser.add_argument("--backward", action="store_true", help="explain the backward passes too")
    conv = parser.add_argument_group("for a convolution")
    conv.add_argument("--dtype", choices=("f32", "i32"), default="f32")
    conv.add_argument("--algorithm", choices=("direct", "winograd", "auto"), default="direct")


def _conv(shape: ConvShape, args: argparse.Namespace) -> list[drupe.Primitive]:
    forward = drupe.ConvForward(
        drupe.MemoryDesc(shape.src_dims, args.dtype, args.layout),
        drupe.MemoryDesc(shape.weights_dims, args.dtype),
        bias=True,
        stride=shape.stride,
        padding=shape.padding,
        dilation=shape.dilation,
        algorithm=args.algorithm,
    )
    if not args.backward:
        return [forward]
    return [forward, drupe.ConvBackwardData(forward), drupe.ConvBackwardWeights(forward)]


def _lstm(shape: LSTMShape, args: argparse.Namespace) -> list[drupe.Primitive]:
    if args.algorithm != "direct":
        raise drupe.InvalidArgument("--algorithm is for convolutions")
    projection = shape.weights_projection_dims
    forward = drupe.LSTMForward(
        drupe.MemoryDesc(shape.src_dims, args.dtype, args.layout),
        drupe.MemoryDesc(shape.weights_layer_dims),
        drupe.MemoryDesc(shape.weights_iter_dims),
        weights_projection=drupe.MemoryDesc(projection) if projection else None,
        direction=shape.direction,
        training=args.backward,
    )
    return [forward, drupe.LSTMBackward(forward)] if args.backward else [forward]


def run(args: argparse.Namespace) -> int:
    shape = parse_shape(" ".join(args.shape))
    if args.threads is not None:
        drupe.set_num_threads(args.threads)
    primitives = _conv(shape, args) if isinstance(shape, ConvShape) else _lstm(shape, args)
    print("\n\n".join(primitive.explain() for primitive in primitives))
    return 0
