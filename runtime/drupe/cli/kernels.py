"""`drupe kernels`."""

import argparse
import sys

from drupe_gen.review.compare import matches
from drupe_gen.review.formats import data, text

from ..errors import InvalidArgument
from ._review import add_source_arguments, load, rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "glob", nargs="?", default="*", metavar="GLOB", help="such as 'f32_gemm_*_avx2'"
    )
    parser.add_argument("--format", type=str.lower, choices=("text", "json"), default="text")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    snapshot = load(args.source)
    routines = [routine for name, routine in snapshot.routines.items() if matches(name, args.glob)]
    if not routines:
        wider = f"*{args.glob}*"
        is_part = any(matches(name, wider) for name in snapshot.routines)
        raise InvalidArgument(f"no kernel matches {args.glob!r}" + f"; try {wider!r}" * is_part)
    profiles, cpu = rate(snapshot, routines, args.cpu)
    if args.format == "json":
        sys.stdout.write(data.kernel_table(profiles, cpu))
    else:
        sys.stdout.write(text.kernel_table(profiles, cpu, text.Pen.for_stream(sys.stdout)))
    return 0
