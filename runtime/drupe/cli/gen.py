"""`drupe gen`."""

import argparse

from drupe_gen import checkout, library, peachpy_source, toolkit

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
        "f32_gemm_4x24_avx2,k=32,epilogue=bias+gelu_erf,name=my_gemm or f32_matmul_9x20x15_avx2",
    )
    parser.add_argument("--out", metavar="DIR", help="the folder for --kernel's files")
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
