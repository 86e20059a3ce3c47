"""Builds the checker's program around some kernels, runs it, and reads what it found."""

import hashlib
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..compiler import AS_ASSEMBLY, Objects, link
from ..eltwise import KINDS
from ..errors import GenError
from ..render import render
from .bochs import Bochs, for_emulation
from .failures import Failure, double_of
from .subjects import Subject, table_source

SEED = 1
NATIVE_TRIALS, EMULATED_TRIALS = 512, 32  # see `flags` in checker.h

Scope = Literal["usual", "larger", "wild", "wild_exactly"]  # see `scope` in runner.h

_HERE = Path(__file__).parent
_PROGRAM = _HERE / "program"
_CORE = (
    "checker.c",
    "buffers.c",
    "comparison.c",
    "coverage.c",
    "far.c",
    "timing.c",
    "trampoline.S",
)
_C_FLAGS = (
    *("-std=gnu11", "-Wall", "-Wextra", "-ffp-contract=off", "-fno-math-errno", "-fpie"),
    *("-fno-stack-protector", "-fcf-protection=none", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"),
    "-Werror=implicit-function-declaration",
)
_BARE_LINK = ("-nostdlib", "-static", "-Wl,--build-id=none", "-T", _PROGRAM / "boot.ld")
_LINE = re.compile(r"^@(\d+) (\w+) ?(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Timing:
    share: float  # of the instructions executed, that were the loop's
    rounds: list[tuple[float, float]]  # nanoseconds for a call: the subject's, and its rival's


@dataclass(frozen=True)
class Verdict:
    subject: Subject
    is_emulated: bool
    fault: str  # empty if it passed
    arguments: str  # of the call that failed
    worst_ulps: float | None  # if it has a bound; 0 if every result was the twin's
    unreached: tuple[int, ...]  # the blocks that never ran, if it counts them
    turns: tuple[frozenset[int], ...]  # the counts that each loop had, likewise
    timings: dict[int, Timing]  # by loop


class Checker:
    """Compiles the cases, and the twins in `templates`, once for any number of runs."""

    def __init__(self, templates: Path, work: Path) -> None:
        self._work = work
        self._objects = Objects.cached(work / "objects")
        self._includes = (_PROGRAM, _HERE, work / "c", work / "c/include")
        rendered = render(templates, work / "c", lambda name: "twins/" in name or ".h" in name)
        sources = [path for path in rendered if path.suffix == ".c"]
        sources += [_PROGRAM / name for name in _CORE]
        (work / "c/bounds.h").write_text(_bounds_header(), encoding="utf-8")
        self._common = self._compile([*sources, *sorted(_HERE.glob("cases/*.c"))])

    def check(
        self,
        subjects: Sequence[Subject],
        *,
        seed: int = SEED,
        trials: int | None = None,
        effort: int = 1,
        scope: Scope = "usual",
        emulate: bool = False,
    ) -> list[Verdict]:
        """A verdict for each subject, in order. What this CPU cannot run goes to Bochs.

        Each gets `trials`, or else `effort` times the usual number; and more while its counts
        have a gap.
        """
        verdicts: dict[int, Verdict] = {}
        emulated = [i for i, s in enumerate(subjects) if emulate or not s.runs_natively]
        native = sorted(set(range(len(subjects))) - set(emulated))
        needs_features = any(subjects[i].features for i in emulated)
        emulator = Bochs.find(needs_features=needs_features) if emulated else None
        for left, bochs in ((native, None), (emulated, emulator)):
            count = trials or effort * (EMULATED_TRIALS if bochs else NATIVE_TRIALS)
            while left:  # a wrong kernel may take the program down: go on after that one
                found = self._run([subjects[i] for i in left], (), seed, count, bochs, scope)
                verdicts.update(zip(left, found, strict=False))
                left = left[len(found) :]
        return [verdicts[i] for i in range(len(subjects))]

    def time(self, subjects: Sequence[Subject], rivals: Sequence[Subject]) -> list[Verdict]:
        """Times each loop of each subject, which must count its blocks, beside its rival."""
        verdicts: list[Verdict] = []
        while (done := len(verdicts)) < len(subjects):
            verdicts += self._run(subjects[done:], rivals[done:], SEED, 0, None)
        return verdicts

    def _run(
        self,
        subjects: Sequence[Subject],
        rivals: Sequence[Subject],
        seed: int,
        trials: int,
        bochs: Bochs | None,
        scope: Scope = "usual",
    ) -> list[Verdict]:
        with tempfile.TemporaryDirectory(dir=self._work) as name:
            folder = Path(name)
            table = folder / "subjects.c"
            table.write_text(table_source(subjects, rivals, seed, trials, scope), encoding="utf-8")
            level = "-O1" if any(subject.source for subject in subjects) else "-O0"
            objects = Objects(folder).compile([table], [level, *_C_FLAGS], self._includes)
            listings = {
                text for s in (*subjects, *rivals) for text in (s.listing, *s.more_listings)
            }
            if bochs:
                listings = set(map(for_emulation, listings))
            objects += [*self._common, *self._assemble(listings, folder)]
            output = self._execute(objects, folder / "checker", bochs)
        said: dict[int, dict[str, str]] = {}
        for number, word, text in _LINE.findall(output):
            said.setdefault(int(number), {}).setdefault(word, text)
        if not said:
            raise GenError(f"the checker did not start:\n{output[-2000:]}")
        return [
            _verdict(subject, bochs is not None, said.get(number, {}))
            for number, subject in enumerate(subjects[: max(said) + 1])
        ]

    def _compile(self, sources: Sequence[Path]) -> list[Path]:
        return self._objects.compile(sources, ["-O2", *_C_FLAGS], self._includes)

    def _assemble(self, listings: Iterable[str], folder: Path) -> list[Path]:
        paths = []
        for text in sorted(listings):
            paths.append(folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.S")
            paths[-1].write_text(text, encoding="utf-8")
        return Objects(folder).compile(paths, AS_ASSEMBLY)

    def _execute(self, objects: list[Path], program: Path, bochs: Bochs | None) -> str:
        if bochs is None:
            # Its constants then lie past 4 GB, as a library's do.
            link("-pie", *self._compile([_PROGRAM / "linux.c"]), *objects, "-lm", "-o", program)
            done = subprocess.run([program], stdin=subprocess.DEVNULL, capture_output=True)
            return (done.stdout + done.stderr).decode(errors="replace")
        platform = self._compile([_PROGRAM / "boot.S", _PROGRAM / "bare.c"])
        # With builtins, the compiler could make one of these functions call itself.
        flags = ["-O2", "-fno-builtin", *_C_FLAGS]
        platform += self._objects.compile([_PROGRAM / "bare_maths.c"], flags, self._includes)
        link("-no-pie", *_BARE_LINK, *platform, *objects, "-o", program)
        subprocess.run(["objcopy", "-O", "binary", program], check=True)
        return bochs.boot(program)


def _bounds_header() -> str:
    """A coarse function's error is counted in ulps of 1, wherever its result is less."""
    rows = (f"{{{kind.ulps}, {name.endswith('_coarse'):d}}}" for name, kind in KINDS.items())
    return f"static const struct {{ float ulps, least; }} BOUNDS[] = {{{', '.join(rows)}}};\n"


def _verdict(subject: Subject, is_emulated: bool, said: dict[str, str]) -> Verdict:
    failure = Failure(subject.args, said)
    fault = "" if "ok" in said else failure.summary
    ulps = double_of(int(said["ulps"])) if "ulps" in said else None
    masks = map(int, said.get("turns", "").split())
    turns = tuple(frozenset(n for n in range(4) if mask >> n & 1) for mask in masks)
    unreached = tuple(map(int, said.get("unreached", "").split()))
    timings = {}
    for word, text in said.items():
        if word.startswith("time") and not fault:
            share, calls, *times = map(int, text.split())
            each = [time / calls for time in times]
            rounds = list(zip(each[::2], each[1::2], strict=True))
            timings[int(word.removeprefix("time"))] = Timing(share / 1000, rounds)
    return Verdict(subject, is_emulated, fault, failure.arguments, ulps, unreached, turns, timings)
