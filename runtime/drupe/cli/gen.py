"""`drupe gen`."""

import argparse

from drupe_gen import checkout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and exit 1 if build/ is not what the generator emits",
    )


def run(args: argparse.Namespace) -> int:
    root = checkout.find_root()
    if args.check:
        stale = checkout.stale_files(root)
        for name in stale:
            print(f"build/{name} is stale")
        print("run `drupe gen` and commit the result" if stale else "build/ is up to date")
        return 1 if stale else 0
    for name in checkout.regenerate(root):
        print(f"updated build/{name}")
    print(f"built {checkout.build(root).relative_to(root)}")
    return 0
