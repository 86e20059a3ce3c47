"""`drupe gen`."""

import argparse

from drupe_gen import checkout, library, toolkit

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
        "name, with any tile and options for a GEMM: "
        "f32_gemm_4x24_avx2,unroll=2,epilogue=bias+sum+clip,name=my_gemm",
    )
    parser.add_argument("--out", metavar="DIR", help="the folder for --kernel's files")


def run(args: argparse.Namespace) -> int:
    if args.kernel or args.out is not None:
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
    kernels = [toolkit.generate(spec) for spec in args.kernel]  # a refusal writes nothing
    if len({kernel.name for kernel in kernels}) < len(kernels):
        raise InvalidArgument("two of the kernels have the same name: give each its own name=")
    for kernel in kernels:
        for path in kernel.write(args.out):
            print(f"wrote {path}")
    return 0
