"""What `diff`, `kernels` and `show` share."""

import argparse
import sys
from pathlib import Path

from drupe_gen.review import figures, mca, sources
from drupe_gen.review.compare import NO_ASSEMBLER
from drupe_gen.review.listing import Routine
from drupe_gen.review.machine_code import find_assembler

_PACKAGE = Path(__file__).parents[1]


def add_cpu_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu", help="the CPU for llvm-mca to model, such as znver3 (default: this one)"
    )


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="source",
        metavar="SOURCE",
        help="a git revision or a folder of listings (default: the checkout that you are in, "
        "or else the installed kernels)",
    )
    add_cpu_argument(parser)


def load(source: str | None) -> sources.Snapshot:
    if source is not None:
        return sources.load(source)
    root = sources.find_root()
    if root and (root / sources.GENERATOR).is_dir():
        return sources.working_tree()
    shipped = _PACKAGE / "_native/build"  # an editable install has them in its checkout
    return sources.from_folder(shipped if shipped.is_dir() else _PACKAGE.parents[1] / "build", "")


def rate(
    snapshot: sources.Snapshot, routines: list[Routine], cpu: str | None, every_loop: bool = False
) -> tuple[list[figures.Profile], str | None]:
    """The routines' profiles, and the CPU that was modelled. Gaps are noted on standard error."""
    profiles = list(figures.profile(routines, snapshot.place).values())
    loops = [(p, loop) for p in profiles for loop in p.loops if every_loop or loop is p.hot]
    cpu, gaps = mca.estimate(loops, cpu)
    for note in (*snapshot.notes, *gaps, *([] if find_assembler() else [NO_ASSEMBLER])):
        print(note, file=sys.stderr)
    return profiles, cpu
