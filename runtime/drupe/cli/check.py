"""`drupe check`."""

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

from drupe_gen.checker import SEED, Checker, Subject, bochs
from drupe_gen.checkout import shipped_root
from drupe_gen.errors import GenError
from drupe_gen.review import checking, sources
from drupe_gen.review.compare import matches
from drupe_gen.review.formats.wording import count, instructions, printable
from drupe_gen.review.machine_code import decode

from ..errors import InvalidArgument
from ._review import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "globs", nargs="*", metavar="GLOB", help="such as 'f32_gemm_6x*'; or a folder or a .S file"
    )
    parser.add_argument(
        "--from",
        dest="source",
        metavar="SOURCE",
        help="a folder of listings, a .S file or a git revision, whose code is then run "
        "(default: the checkout that you are in, or else the installed kernels)",
    )
    parser.add_argument("--seed", type=int, default=SEED, help="for other random arguments")
    parser.add_argument(
        "--trials",
        type=int,
        help="for each kernel, and more while coverage has a gap (default: 512; emulated, 32)",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--bochs", action="store_true", help="emulate, whatever the CPU")
    where.add_argument("--native", action="store_true", help="leave out what this CPU cannot run")
    parser.add_argument(
        "--get-bochs", action="store_true", help="download the emulator into the user's cache"
    )


def run(args: argparse.Namespace) -> int:
    if args.get_bochs:
        print(f"Bochs is in {bochs.fetch()}")
        return 0
    if args.trials is not None and not 1 <= args.trials <= 10**9:
        raise InvalidArgument(f"--trials must be from 1 to a billion, not {args.trials}")
    snapshot, globs = _source(args)
    chosen = checking.select(
        snapshot.listings, lambda name: any(matches(name.lower(), g) for g in globs), snapshot.place
    )
    if not chosen.subjects and not chosen.unknown:
        raise InvalidArgument(f"no kernel matches {' or '.join(map(repr, globs))}")
    subjects = [s for s in chosen.subjects if args.bochs or s.runs_natively or _emulates(args, s)]
    with tempfile.TemporaryDirectory() as work:
        checker = Checker(shipped_root() / "templates", Path(work))
        options = {"seed": args.seed, "trials": args.trials, "emulate": args.bochs}
        try:
            results = checking.check(checker, subjects, chosen.routines, **options)
        except GenError:
            decode(chosen.routines.values(), snapshot.place)  # names a line that does not assemble
            raise

    for note in snapshot.notes:
        print(note, file=sys.stderr)
    for result in results:
        _print_findings(result, _replay(args, result.verdict.subject.name))
    for name in chosen.unknown:
        print(f"FAIL {printable(name)} cannot be checked: nothing says what it should compute")
    if left_out := len(chosen.subjects) - len(subjects):
        remedy = "" if args.native else ": `drupe check --get-bochs` fetches an emulator"
        print(f"not run, as this CPU cannot: {count(left_out, 'kernel')}{remedy}")
    total = len(results) + len(chosen.unknown)
    passed = sum(result.has_passed for result in results)
    emulated = sum(result.verdict.is_emulated for result in results)
    print(
        f"{passed} of {count(total, 'kernel')} passed" + f", {emulated} emulated" * bool(emulated)
    )
    return 0 if 0 < passed == total else 1


def _print_findings(result: checking.Result, replay: str) -> None:
    verdict, name = result.verdict, result.verdict.subject.name
    if verdict.fault:
        print(f"FAIL {name} {verdict.fault}")
        if verdict.arguments:
            print(f"    arguments: {verdict.arguments}")
    elif result.missing_turns:
        print(f"FAIL {name} is not fully tried: {'; '.join(result.missing_turns)}")
        print(
            "    widen its case; or, if the contract rules that out, say so in its family's turns"
        )
    elif result.unexecuted:
        print(f"note: {name} never executed {instructions(result.unexecuted)}")
    if not result.has_passed:
        print(f"    replay: {replay}")


def _source(args: argparse.Namespace) -> tuple[sources.Snapshot, list[str]]:
    paths = [word for word in args.globs if os.path.exists(word) or "/" in word]
    if len(paths) + (args.source is not None) > 1:
        raise InvalidArgument("check takes one folder, file or revision at a time")
    args.source = paths[0] if paths else args.source
    return load(args.source), [word for word in args.globs if word not in paths] or ["*"]


def _emulates(args: argparse.Namespace, subject: Subject) -> bool:
    return not args.native and bochs.is_at_hand(needs_features=bool(subject.features))


def _replay(args: argparse.Namespace, name: str) -> str:
    given = {"--from": args.source, "--seed": args.seed, "--trials": args.trials}
    options = [f"{option}={value}" for option, value in given.items() if value is not None]
    return shlex.join(["drupe", "check", *options, *["--bochs"] * args.bochs, name])
