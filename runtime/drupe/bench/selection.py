"""The options by which `drupe bench` and `drupe tune` are told which cases to take."""

import argparse
import difflib
import os
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from .. import settings
from ..errors import InvalidArgument
from ..shapes import EXAMPLES, ConvShape, Shape, parse_shape, read_shapes
from .cases import LAYOUTS, Case, Task
from .suites import SUITES, Suite

COPIES = 8  # of a case's tensors: each contender's, and the reference's in float64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "what",
        nargs="*",
        metavar="WHAT",
        help=f"a suite, a file of shapes, or a shape such as {EXAMPLES}",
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
    parser.add_argument("--time", type=_seconds, metavar="SECONDS", help="to spend on each case")
    parser.add_argument("--no-progress", action="store_true", help="show no progress bar")


def thread_counts(args: argparse.Namespace) -> list[int]:
    return list(args.threads or [settings.get_num_threads()])


def selected(args: argparse.Namespace) -> list[tuple[Suite, list[Case]]]:
    """Suites in the order given; the loose shapes make one more."""
    suites, loose = [], []
    for word in args.what:
        name = word.strip().lower()
        if name == "all":
            suites += [suite for suite in SUITES.values() if suite.in_all]
        elif name in SUITES:
            suites.append(SUITES[name])
        elif Path(word).exists():
            suites.append(_suite_of(Path(word).name, read_shapes(word)))
        elif _resembles_shape(name):
            shape = parse_shape(word)
            loose.append((str(shape), shape))
        else:
            close = difflib.get_close_matches(name, SUITES, 1)
            hint = f"did you mean {close[0]}?" if close else "drupe bench --list names the suites"
            raise InvalidArgument(f"{word!r} is no suite, file or shape; {hint}")
    if loose:
        suites.append(_suite_of("shapes", loose))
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
    return chosen


def wanted(args: argparse.Namespace, name: str, shape: str) -> bool:
    """Whether --filter keeps a case."""
    patterns = (f"*{text.lower()}*" for text in args.filter or [""])
    return any(fnmatchcase(f"{name} {shape}".lower(), pattern) for pattern in patterns)


def check_writable(path: Path) -> None:
    """To call before the measuring, which a mistake here would waste."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InvalidArgument(f"cannot write {path}: name a file in a folder that you can write")


def _resembles_shape(name: str) -> bool:
    return name.startswith(("lstm,", "lstm ")) or (name[:1].isdigit() and "-" not in name[:4])


def _suite_of(name: str, shapes: list[tuple[str, Shape]]) -> Suite:
    cases = [Case(Task.FORWARD if isinstance(s, ConvShape) else Task.LSTM, n, s) for n, s in shapes]
    return Suite(name, "", lambda: cases, {"onednn": (None, None)}, seconds=0.5)


def _adjusted(suite: Suite, args: argparse.Namespace) -> list[Case]:
    steps = {Task.FORWARD: Task.TRAINING, Task.LSTM: Task.LSTM_TRAINING}
    cases = []
    for batch in args.batch or [None]:
        for case in suite.cases():
            shape = replace(case.shape, batch=batch or case.shape.batch)
            name = str(shape) if case.name == str(case.shape) else case.name
            task = steps.get(case.task, case.task) if args.training else case.task
            layout = case.layout if task is Task.REORDER else args.layout or case.layout
            cases.append(replace(case, name=name, shape=shape, task=task, layout=layout))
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
