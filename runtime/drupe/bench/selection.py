"""The options by which `drupe bench` and `drupe tune` are told which cases to take."""

import argparse
import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from .. import settings
from ..errors import InvalidArgument
from ..shapes import EXAMPLES, Shape, named_shape, parse_shape, read_shapes
from . import kinds
from .cases import LAYOUTS, Case, Suite
from .kinds.layers import case_of
from .sides import PEERS

LOOSE = "shapes"  # the suite of the shapes and models that are named one by one
COPIES = 8  # of a case's tensors: each contender's, and the reference's in float64
# Beyond these, one call or one check would take minutes.
MOST_FLOPS, MOST_REFERENCE_STEPS = 10**12, 10**6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="*",
        metavar="WHAT",
        help=f"a suite, an ONNX file, a file of shapes, or a shape such as {EXAMPLES}",
    )
    parser.add_argument(
        "-t", "--threads", type=_counts, metavar="N,...", help="default: all that Drupe would use"
    )
    parser.add_argument("-b", "--batch", type=_counts, metavar="N,...", help="replaces the batch")
    parser.add_argument(
        "--layout", type=_layout, metavar="|".join(LAYOUTS), help="of the activations; default nhwc"
    )
    parser.add_argument(
        "-k",
        "--filter",
        action="append",
        metavar="TEXT",
        help="keep the cases whose name or shape holds TEXT, where * is any text; may be repeated",
    )
    parser.add_argument(
        "--training", action="store_true", help="take a training step for a forward pass"
    )
    parser.add_argument(
        "--input",
        action="append",
        help="of a model: NAME=1x3x224x224, NAME=1x3x48x16..640, NAME=FILE.npy, FILE.npz or a "
        "folder of those; default MODEL.npz, or else the folder MODEL",
    )
    parser.add_argument(
        "--precision",
        choices=("f32", "int16", "bf16", "int8"),
        help="of a model; int16 also of a single layer",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="for int8: a saved calibration, or typical inputs, an .npy or .npz file for each call",
    )
    parser.add_argument("--time", type=_seconds, metavar="SECONDS", help="to spend on each case")
    parser.add_argument("--no-progress", action="store_true", help="show no progress bar")


def thread_counts(args: argparse.Namespace) -> list[int]:
    return list(args.threads or [settings.get_num_threads()])


def selected(args: argparse.Namespace) -> list[tuple[Suite, list[Case]]]:
    """The suites in the order given, then one of the shapes and models named singly."""
    known, suites, loose = kinds.suites(), list[Suite](), list[Case]()
    for word in args.what:
        name = word.strip().lower()
        if name == "all":
            suites += [suite for suite in known.values() if suite.in_all]
        elif name in known:
            suites.append(known[name])
        elif parsed := kinds.parse(word):
            loose += parsed
        elif Path(word).exists():
            suites.append(_suite_of(Path(word).name, read_shapes(word, _listed_case)))
        elif _resembles_shape(name):
            shape = parse_shape(word)
            loose.append(_case_of(str(shape), shape))
        else:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {close[0]}?" if close else "drupe bench --list names the suites"
            raise InvalidArgument(f"{word!r} is no suite, file or shape; {hint}")
    if loose:
        suites.append(_suite_of(LOOSE, loose))
    chosen = [(suite, cases) for suite in suites if (cases := _adjusted(suite, args))]
    if not chosen:
        raise InvalidArgument(f"no case matches --filter {' or '.join(args.filter)}")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for case in (case for _, cases in chosen for case in cases):
        if case.bytes * COPIES > memory:
            raise InvalidArgument(
                f"{case.shape} has {case.bytes / 2**30:.3g} GiB of tensors, and checking it takes "
                f"{COPIES} times that; this machine has {memory / 2**30:.3g} GiB"
            )
        if case.flops > MOST_FLOPS or case.reference_steps > MOST_REFERENCE_STEPS:
            raise InvalidArgument(
                f"{case.shape} is too much work to check and time: it has {case.flops:.3g} "
                f"operations in {case.reference_steps} taps or steps, and the limits are "
                f"{MOST_FLOPS:.3g} and {MOST_REFERENCE_STEPS}"
            )
    return chosen


def wanted(args: argparse.Namespace, name: str, shape: str) -> bool:
    """Whether --filter keeps a case."""
    patterns = (f"*{text.lower()}*" for text in args.filter or [""])
    return any(fnmatchcase(f"{name} {shape}".lower(), pattern) for pattern in patterns)


def _resembles_shape(name: str) -> bool:
    return bool(re.match(r"(lstm|gru|transposed)[ ,]|\d(?!.{0,2}-)", name))  # not 1x1-..., a suite


def _suite_of(name: str, cases: Sequence[Case]) -> Suite:
    peers = [peer for peer in PEERS if all(hasattr(case, peer) for case in cases)] or ["onednn"]
    return Suite(name, "", lambda: cases, dict.fromkeys(peers, (None, None)), seconds=0.5)


def _adjusted(suite: Suite, args: argparse.Namespace) -> list[Case]:
    cases = []
    for batch in args.batch or [None]:
        options = {"batch": batch, "layout": args.layout, "training": args.training}
        options |= {"input": tuple(args.input or ()), "precision": args.precision}
        options |= {"calibration": tuple(args.calibration or ())}
        given = {name: value for name, value in options.items() if value}
        cases += [case.adjusted(**given) for case in suite.cases()]
    return [case for case in dict.fromkeys(cases) if wanted(args, case.name, str(case.shape))]


def _counts(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 10 and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"expected positive whole numbers like 1,2, not {text!r}")
    return list(dict.fromkeys(map(int, parts)))


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= 3600:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected seconds, above 0 and up to 3600, not {text!r}")


def _layout(text: str) -> str:
    for layout in LAYOUTS:
        if layout.lower() == text.lower():
            return layout
    raise argparse.ArgumentTypeError(f"expected one of {', '.join(LAYOUTS)}, not {text!r}")


def _listed_case(line: str) -> Case:
    """A file's line. A colon with no space after it may be the shape's own, as in int8:SHAPE."""
    starts = [0, *(found.end() for found in re.finditer(":", line))]
    for start in starts:
        name, spelling = line[:start].rstrip(": \t"), line[start:].strip()
        if not re.search(r":\s", spelling) and (parsed := kinds.parse(spelling)):
            return replace(parsed[0], name=name) if name else parsed[0]
    return _case_of(*named_shape(line))


def _case_of(name: str, shape: Shape) -> Case:
    parsed = kinds.parse(str(shape))
    return replace(parsed[0], name=name) if parsed else case_of(name, shape)
