"""`drupe show`."""

import argparse
import difflib
import sys

from drupe_gen.review.formats import text

from ..errors import InvalidArgument
from ._review import add_source_arguments, load, rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a kernel, as `drupe kernels` lists it")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    snapshot, name = load(args.source), args.name.strip().lower()
    if name not in snapshot.routines:
        near = difflib.get_close_matches(name, snapshot.routines, 3)
        hint = f"did you mean {' or '.join(near)}?" if near else "`drupe kernels` lists them"
        raise InvalidArgument(f"no kernel is called {args.name!r}; {hint}")
    routine = snapshot.routines[name]
    (profile,), cpu = rate(snapshot, [routine], args.cpu, every_loop=True)
    definition = snapshot.definition(routine.origin) if routine.origin else None
    sys.stdout.write(text.kernel_listing(profile, cpu, definition, text.Pen.for_stream(sys.stdout)))
    return 0
