"""`drupe tune`."""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

from .. import settings
from ..bench import selection, tuning
from ..bench.harness import WrongResult
from ..bench.kinds.layers import LayerCase, Task
from ..bench.placement import pinned
from ..bench.runner import cpu_name
from ..errors import InvalidArgument
from ._output import check_writable

SECONDS = 1.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("drupe-tuning.txt"),
        metavar="FILE",
        help="to write, or to add to; default %(default)s",
    )


def run(args: argparse.Namespace) -> int:
    if not args.what:
        raise InvalidArgument("name a suite, a file or a shape; drupe bench --list has the suites")
    threads, *more = selection.thread_counts(args)
    if more:
        raise InvalidArgument("--threads takes one count here, as a plan serves every count")
    cases = [case for _, cases in selection.selected(args) for case in cases]
    searches = {
        (case.shape, case.layout, name): (case, name, output, create)
        for case in cases
        if isinstance(case, LayerCase) and case.task in (Task.FORWARD, Task.TRAINING)
        for name, output, create in tuning.passes(case)
    }
    if not searches:
        raise InvalidArgument("only a convolution's forward and backward data can be tuned")
    check_writable(args.output)
    sections = tuning.read(args.output)
    entries = sections.setdefault(cpu_name(), {})
    settings.set_num_threads(threads)

    improved, hidden = 0, True if args.no_progress else None
    with pinned(threads), tqdm(searches.values(), unit="pass", leave=False, disable=hidden) as bar:
        for case, name, output, create in bar:
            bar.set_description(case.name)
            try:
                found = tuning.search(case, output, create, args.time or SECONDS)
            except WrongResult as error:
                bar.write(f"drupe: {error}", file=sys.stderr)
                return 1
            entries.pop(found.key, None)
            verdict = "the default stays"
            if found.blocking != tuning.Blocking():
                improved += 1
                verdict = f"{found.gain:.2f}x with {found.blocking}"
                entries[found.key] = f"{found.blocking}  # {found.gain:.2f}x, threads {threads}"
            bar.write(f"{case.shape} {name}: {found.tried} plans, {verdict}")
            args.output.write_text(tuning.render(sections), encoding="utf-8")
    print(f"{improved} of {len(searches)} improved. To use: DRUPE_TUNING={args.output.absolute()}")
    return 0
