"""`drupe check`."""

import argparse
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

from drupe_gen import checkout
from drupe_gen.checker import SEED, Checker, bochs, catalog_subjects

from ..errors import InvalidArgument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("globs", nargs="*", metavar="GLOB", help="kernels' names: 'f32_gemm_6x*'")
    parser.add_argument("--seed", type=int, default=SEED, help="for other random arguments")
    parser.add_argument("--trials", type=int, help="for each kernel (default: 512, emulated 32)")
    parser.add_argument("--bochs", action="store_true", help="emulate, whatever the CPU")
    parser.add_argument("--native", action="store_true", help="leave out what this CPU cannot run")
    parser.add_argument(
        "--get-bochs", action="store_true", help="download the emulator into the user's cache"
    )


def run(args: argparse.Namespace) -> int:
    if args.get_bochs:
        print(f"Bochs is in {bochs.fetch()}")
        return 0
    root = checkout.find_root()
    checkout.refresh(root)
    subjects = catalog_subjects(path.read_text() for path in root.glob("build/*.S"))
    globs = args.globs or ["*"]
    subjects = [s for s in subjects if any(fnmatchcase(s.name, glob) for glob in globs)]
    subjects = [s for s in subjects if s.runs_natively or not args.native]
    if not subjects:
        raise InvalidArgument(f"no kernel matches {' '.join(globs)}")
    with tempfile.TemporaryDirectory() as work:
        checker = Checker(root / "templates", Path(work))
        verdicts = checker.check(subjects, seed=args.seed, trials=args.trials, emulate=args.bochs)
    failed = [verdict for verdict in verdicts if verdict.fault]
    for verdict in failed:
        print(f"FAIL {verdict.subject.name} {verdict.fault}")
    emulated = sum(verdict.is_emulated for verdict in verdicts)
    print(f"{len(verdicts) - len(failed)} of {len(verdicts)} kernels passed ({emulated} emulated)")
    return 1 if failed else 0
