"""`drupe bench`."""

import argparse
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ..bench import records, report, selection
from ..bench.harness import WrongResult
from ..bench.records import Run
from ..bench.runner import Job, run_jobs
from ..bench.sides import BASELINES, PEERS
from ..bench.suites import SUITES
from ..errors import InvalidArgument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    selection.add_arguments(parser)
    parser.add_argument("--list", action="store_true", help="name the suites; 'all' runs them all")
    parser.add_argument(
        "--peer",
        type=str.lower,
        choices=(*PEERS, "auto"),
        help="time another library beside Drupe; auto takes those of each suite's targets",
    )
    parser.add_argument(
        "--algorithm", choices=("direct", "winograd", "auto"), help="of forward convolutions"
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
        "--load", type=Path, nargs="+", metavar="JSON", help="show saved results; measure nothing"
    )
    parser.add_argument("--plot", type=Path, metavar="IMAGE", help="draw each case's ratio")
    parser.add_argument("--roofline", type=Path, metavar="IMAGE", help="draw a roofline")


def run(args: argparse.Namespace) -> int:
    if args.list:
        width = max(map(len, SUITES))
        for suite in SUITES.values():
            print(f"{suite.name:{width}}  {suite.about} (against {', '.join(suite.targets)})")
        return 0
    if not (args.what or args.load):
        raise InvalidArgument(
            "name a suite, a file or a shape; drupe bench --list names the suites"
        )
    _check_outputs(args)
    runs: list[Run] = []
    try:
        for finished in _loaded(args) if args.load else run_jobs(_jobs(args), not args.no_progress):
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
    for path in filter(None, (args.save, args.plot, args.roofline)):
        selection.check_writable(path)
    for path in filter(None, (args.plot, args.roofline)):
        from ..bench import plot

        plot.check_format(path)


def _jobs(args: argparse.Namespace) -> list[Job]:
    jobs = []
    for suite, cases in selection.selected(args):
        if args.algorithm:
            cases = [replace(case, algorithm=args.algorithm) for case in cases]
        own_peers = args.peer == "auto" or set(suite.targets) <= set(BASELINES)
        for peer in suite.targets if own_peers else [args.peer]:
            whole = cases == list(suite.cases())  # a target is for a suite as it stands
            target = suite.targets.get(peer, (None, None)) if whole else (None, None)
            for threads in selection.thread_counts(args):
                seconds = args.time or suite.seconds
                jobs.append(Job(suite.name, cases, peer, threads, seconds, target))
    if args.plot and not any(job.peer for job in jobs):
        raise InvalidArgument("--plot draws ratios, so it needs --peer")
    return jobs


def _loaded(args: argparse.Namespace) -> Iterable[Run]:
    runs = [
        run
        for path in args.load
        for run in records.load(path)
        if (not args.what or "all" in args.what or run.suite in args.what)
        and (not args.threads or run.threads in args.threads)
        and args.peer in (None, "auto", run.peer)
    ]
    if not runs:
        raise InvalidArgument("no saved run has that suite, thread count and peer")
    return runs


def _conclude(args: argparse.Namespace, runs: list[Run]) -> None:
    if args.format == "json":
        print(records.to_json(runs))
    elif args.format == "summary":
        print(report.summary(runs, markdown=True) or "No run had a peer.")
    elif sum(run.peer is not None for run in runs) > 1:
        print("\n" + report.summary(runs, args.format == "markdown"))
    if args.plot or args.roofline:
        from ..bench import plot

        if args.plot:
            plot.ratios(runs, args.plot)
        if args.roofline:
            plot.roofline(runs, args.roofline)
