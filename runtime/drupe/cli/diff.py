"""`drupe diff`."""

import argparse
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

from drupe_gen.review import sources
from drupe_gen.review.compare import FINDINGS, Report, compare
from drupe_gen.review.formats import data, markdown, page, text

from ..errors import InvalidArgument
from ._review import add_cpu_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    side = "a git revision, or a folder like build/ (default: {})"
    parser.add_argument("old", nargs="?", default="HEAD", metavar="OLD", help=side.format("HEAD"))
    parser.add_argument(
        "new",
        nargs="?",
        metavar="NEW",
        help=side.format("the working tree, regenerated first if its generator has changed"),
    )
    parser.add_argument(
        "--format", type=str.lower, choices=("text", "markdown", "html", "json"), default="text"
    )
    parser.add_argument(
        "--exit-code", action="store_true", help="exit 1 if a kernel is added, removed or changed"
    )
    parser.add_argument(
        "--fail-on",
        action="append",
        default=[],
        metavar="FINDINGS",
        help=f"exit 1 only for these, with commas between them: {', '.join(FINDINGS)}. "
        "All but spills imply --measure",
    )
    parser.add_argument(
        "--measure",
        action=argparse.BooleanOptionalAction,
        help="build both sides, check that their results agree, and time them alternately. "
        "This runs the other revision's code, so use it only on code that you trust; "
        "with --no-measure, or with neither this nor --fail-on, nothing of it is executed",
    )
    parser.add_argument(
        "--only", default="*", metavar="GLOB", help="compare only the kernels with such names"
    )
    parser.add_argument(
        "--full", action="store_true", help="as text, print every diff, not one for each group"
    )
    add_cpu_argument(parser)


def run(args: argparse.Namespace) -> int:
    gated = _gated(args.fail_on)
    gc.disable()  # it would search a million new objects again and again, and find no garbage
    try:
        report = compare(*_sides(args), args.only, args.cpu)
    finally:
        gc.enable()
    if gated and report.new.is_stale():
        raise InvalidArgument(
            f"the listings of {report.new.name} are older than its generator, so a gate would "
            "miss the change: run `drupe gen`, and commit build/"
        )
    needs_run = any(finding != "spills" for finding in gated)
    if needs_run if args.measure is None else args.measure:
        from drupe_gen.review.measure import measure

        measure(report)
    sys.stdout.write(_render(report, args))
    has_failed = _has_any(report, gated)
    if "wrong" in gated and (names := [c.name for c in report.changes if c.lacks_run]):
        print(f"not run, so their results are unknown: {', '.join(names)}", file=sys.stderr)
    return 1 if has_failed or (args.exit_code and report.has_changes) else 0


def _gated(options: list[str]) -> list[str]:
    words = [word.strip().lower() for option in options for word in option.split(",")]
    for word in words:
        if word not in FINDINGS:
            raise InvalidArgument(f"--fail-on takes {', '.join(FINDINGS)}, not {word!r}")
    return list(dict.fromkeys(words))


def _has_any(report: Report, findings: list[str]) -> bool:
    """Names them on standard error, since the report often goes to a file."""
    found = {f: [c.name for c in report.changes if f in c.findings] for f in findings}
    for finding, names in found.items():
        if names:
            print(f"{finding}: {', '.join(names)}", file=sys.stderr)
    return any(found.values())


def _sides(args: argparse.Namespace) -> tuple[sources.Snapshot, sources.Snapshot]:
    old = sources.load(args.old)
    if args.new is not None:
        return old, sources.load(args.new)
    with ThreadPoolExecutor() as pool:
        new = pool.submit(sources.working_tree)
        _ = old.routines  # read while the generator runs
        return old, new.result()


def _render(report: Report, args: argparse.Namespace) -> str:
    if args.format == "text":
        return text.render(report, text.Pen.for_stream(sys.stdout), full=args.full)
    formats = {"markdown": markdown.render, "html": page.render, "json": data.render}
    return formats[args.format](report)
