"""`drupe gen`."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from drupe_gen import checkout, library, peachpy_source, toolkit
from drupe_gen.toolkit import builds

from .. import __version__
from ..errors import InvalidArgument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and exit 1 if build/ is not what the generator emits",
    )
    parser.add_argument(
        "--kernel",
        action="append",
        metavar="SPEC",
        help="emit a standalone NAME.S and NAME.h instead; may be repeated. SPEC is a kernel's "
        "name, any GEMM tile, or a whole M x N x K product, with options: "
        "f32_gemm_4x24_avx2,k=32,epilogue=bias+gelu_erf,name=my_gemm or f32_matmul_9x20x15_avx2. "
        "With _any for _avx2, it chooses its instruction set when it runs, in NAME_dispatch.c",
    )
    parser.add_argument("--out", metavar="DIR", help="the folder for --kernel's files")
    parser.add_argument(
        "--custom",
        action="append",
        default=[],
        metavar="FILE",
        type=Path,
        help="run this Python file, whose steps an epilogue may then name; may be repeated",
    )
    parser.add_argument(
        "--depfile",
        metavar="FILE",
        type=Path,
        help="write a rule for Make or Ninja, with the Python files that the first NAME.S needs",
    )
    parser.add_argument(
        "--stamp",
        metavar="FILE",
        type=Path,
        help="generate nothing, and rewrite this file if Drupe has changed since it was written",
    )
    parser.add_argument(
        "--get-peachpy",
        action="store_true",
        help="download a pinned PeachPy into the user's cache, for kernels that are not shipped",
    )


def run(args: argparse.Namespace) -> int:
    if args.get_peachpy:
        print(f"PeachPy is in {peachpy_source.fetch()}")
        if not (args.kernel or args.out or args.check):
            return 0
    wants_kernels = args.kernel or args.out is not None or args.custom or args.depfile
    if args.stamp:
        if wants_kernels or args.check:
            raise InvalidArgument("--stamp FILE goes with no other option")
        builds.write_stamp(args.stamp, __version__)
        return 0
    if wants_kernels:
        return _emit_kernels(args)
    root = checkout.find_root()
    if args.check:
        stale = checkout.stale_files(root)
        for name in stale:
            print(f"build/{name} is stale")
        print("run `drupe gen` and commit the result" if stale else "build/ is up to date")
        return 1 if stale else 0
    library.compiler()  # a missing one is reported before the generator takes its time
    for name in checkout.regenerate(root):
        print(f"updated build/{name}")
    print(f"built {checkout.build(root).relative_to(root)}")
    return 0


def _emit_kernels(args: argparse.Namespace) -> int:
    if not args.kernel or not args.out or args.check:
        raise InvalidArgument("--kernel SPEC and --out DIR go together, and not with --check")
    with ExitStack() as stack:
        custom: dict[str, toolkit.Custom] = {}
        for file in args.custom:
            custom |= stack.enter_context(builds.steps_in(file))
        # A refusal writes nothing.
        kernels = [toolkit.generate(spec, custom=custom) for spec in args.kernel]
    if len({kernel.name for kernel in kernels}) < len(kernels):
        raise InvalidArgument("two of the kernels have the same name: give each its own name=")
    for kernel in kernels:
        for path in kernel.write(args.out):
            print(f"wrote {path}")
    if args.depfile:
        builds.write_depfile(args.depfile, Path(args.out, f"{kernels[0].name}.S"), args.custom)
    return 0
