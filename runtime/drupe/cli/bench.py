"""`drupe bench`."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ..bench import kinds, modes, records, report, selection
from ..bench.cases import Case, Suite
from ..bench.harness import WrongResult
from ..bench.records import Run
from ..bench.runner import Job, run_jobs
from ..bench.sides import BASELINES, ONE_THREAD, OTHER_BUILD, PEERS, other_build
from ..errors import InvalidArgument
from ..settings import features
from ._output import check_writable

QUICK_CASES, QUICK_SHARE = 12, 0.5  # the share is of a suite's usual time for a case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser)
    parser.add_argument("--list", action="store_true", help="name the suites; 'all' runs them all")
    parser.add_argument(
        "--peer",
        type=str.lower,
        choices=(*PEERS, "fastest", "auto"),
        help="time another library beside Drupe; auto takes those of each suite's targets, and "
        "fastest the faster of ONNX Runtime and OpenVINO for each model",
    )
    parser.add_argument(
        "--against",
        type=_build,
        metavar="PATH",
        help="time beside another build of Drupe: its Python, virtual environment or checkout",
    )
    parser.add_argument(
        "--mode",
        type=_modes,
        metavar="MODE,...",
        help=f"measure ONNX models in fresh processes, beside a peer: {', '.join(modes.MODES)}",
    )
    parser.add_argument(
        "--algorithm",
        choices=("direct", "winograd", "paired", "auto", "inference", "training"),
        help="of convolutions and matrix products",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help=f"time {QUICK_CASES} cases of each suite, evenly spaced, for half as long",
    )
    parser.add_argument(
        "--format",
        choices=("table", "markdown", "json", "summary"),
        default="table",
        help="summary is one Markdown table of all the runs",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every case and both implementations"
    )
    parser.add_argument("--save", type=Path, metavar="JSON", help="write the results there too")
    parser.add_argument(
        "--load",
        type=Path,
        nargs="+",
        action="extend",
        metavar="JSON",
        help="show saved results; measure nothing",
    )
    parser.add_argument("--plot", type=Path, metavar="IMAGE", help="draw each case's ratio")
    parser.add_argument(
        "--overview", type=Path, metavar="IMAGE", help="draw all suites at a glance"
    )
    parser.add_argument("--roofline", type=Path, metavar="IMAGE", help="draw a roofline")


def run(args: argparse.Namespace) -> int:
    if args.list:
        width = max(map(len, kinds.suites()))
        for suite in kinds.suites().values():
            print(f"{suite.name:{width}}  {suite.about} (against {', '.join(suite.targets)})")
        return 0
    if not (args.what or args.load):
        raise InvalidArgument(
            "name a suite, a file or a shape; drupe bench --list names the suites"
        )
    _check_outputs(args)
    runs: list[Run] = []
    try:
        for finished in _loaded(args) if args.load else _measured(args):
            runs.append(finished)
            if args.format in ("table", "markdown"):
                text = report.table(finished, args.format == "markdown", args.verbose)
                print("\n" * (len(runs) > 1) + text, flush=True)
            if args.save:  # at once, so that an interruption loses one run at most
                args.save.write_text(records.to_json(runs) + "\n", encoding="utf-8")
    except WrongResult as error:
        print(f"drupe: {error}", file=sys.stderr)
        return 1
    _conclude(args, runs)
    return 0


def _check_outputs(args: argparse.Namespace) -> None:
    if args.save:
        check_writable(args.save)
    for _, path in _pictures(args):
        check_writable(path)


def _pictures(args: argparse.Namespace) -> list[tuple[Callable[[list[Run], Path], None], Path]]:
    """What draws each picture that was asked for, and where."""
    paths = (args.plot, args.overview, args.roofline)
    if not any(paths):
        return []
    from ..bench import plot  # it needs matplotlib, which is optional

    drawers = zip((plot.ratios, plot.overview, plot.roofline), paths, strict=True)
    return [(draw, plot.checked(path)) for draw, path in drawers if path]


def _build(text: str) -> str:
    if not other_build.python_in(text):
        raise argparse.ArgumentTypeError(f"{text} is no Python, and has no bin/python or .venv")
    return str(Path(text).absolute())


def _modes(text: str) -> list[str]:
    names = [name.strip() for name in text.lower().split(",")]
    if not set(names) <= set(modes.MODES):
        raise argparse.ArgumentTypeError(f"expected some of {', '.join(modes.MODES)}, not {text!r}")
    return list(dict.fromkeys(names))


def _measured(args: argparse.Namespace) -> Iterable[Run]:
    if args.against and args.peer:
        raise InvalidArgument("--against names the peer, so it cannot go with --peer")
    return run_jobs(_jobs(args), not args.no_progress, args.against or "")


def _suites(args: argparse.Namespace) -> Iterator[tuple[Suite, list[Case]]]:
    for suite, cases in selection.selected(args):
        if args.algorithm:
            cases = [case.adjusted(algorithm=args.algorithm) for case in cases]
        if args.quick and len(cases) > QUICK_CASES:
            cases = [cases[i * len(cases) // QUICK_CASES] for i in range(QUICK_CASES)]
        if not args.mode:
            yield suite, cases
        for mode in args.mode or ():
            name = mode if suite.name == selection.LOOSE else f"{suite.name}, {mode}"
            programs = modes.suite(mode, cases, name)
            yield programs, list(programs.cases())


def _jobs(args: argparse.Namespace) -> list[Job]:
    jobs = []
    for suite, cases in _suites(args):
        own_peers = (args.peer or (args.mode and "auto")) == "auto"
        peers = (
            list(suite.targets)
            if own_peers or set(suite.targets) <= set(BASELINES)
            else [args.peer]
        )
        for peer in [OTHER_BUILD] if args.against else peers:
            whole = cases == list(suite.cases())  # a target is for a suite as it stands
            target = suite.target(peer, features()) if whole else (None, None)
            counts = selection.thread_counts(args)
            if ONE_THREAD in suite.targets and not (counts := [n for n in counts if n > 1]):
                raise InvalidArgument("busy-core compares several threads with one: give -t 2")
            for threads in counts:
                seconds = args.time or suite.seconds * (QUICK_SHARE if args.quick else 1)
                jobs.append(Job(suite.name, cases, peer, threads, seconds, target))
    if (args.plot or args.overview) and not any(job.peer for job in jobs):
        raise InvalidArgument("--plot and --overview draw ratios, so they need --peer")
    return jobs


def _loaded(args: argparse.Namespace) -> Iterable[Run]:
    for option in ("batch", "layout", "training", "algorithm", "time", "quick", "against", "mode"):
        if getattr(args, option):
            raise InvalidArgument(f"--{option} changes what is measured, so --load cannot take it")
    runs = [
        run
        for path in args.load
        for run in records.load(path)
        if (not args.what or "all" in args.what or run.suite in args.what)
        and (not args.threads or run.threads in args.threads)
        and args.peer in (None, "auto", run.peer)
    ]
    for run in runs:
        kept = [
            result for result in run.results if selection.wanted(args, result.name, result.shape)
        ]
        if kept != run.results:
            run.results, run.target_mean, run.target_worst = kept, None, None
    if not any(run.results for run in runs):
        raise InvalidArgument("no saved result has that suite, name, thread count and peer")
    return [run for run in runs if run.results]


def _conclude(args: argparse.Namespace, runs: list[Run]) -> None:
    if args.format == "json":
        print(records.to_json(runs))
    elif args.format == "summary":
        print(report.summary(runs, markdown=True) or "No run had a peer.")
    elif sum(run.peer is not None for run in runs) > 1:
        print("\n" + report.summary(runs, args.format == "markdown"))
    for draw, path in _pictures(args):
        draw(runs, path)
