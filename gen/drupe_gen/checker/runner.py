"""Builds the checker's program around some kernels, runs it, and reads what it found."""

import hashlib
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..compiler import AS_ASSEMBLY, Objects, link
from ..errors import GenError
from ..render import render
from .bochs import Bochs
from .subjects import Subject, table_source

SEED = 1
NATIVE_TRIALS, EMULATED_TRIALS = 512, 32  # see `flags` in checker.h

_HERE = Path(__file__).parent
_PROGRAM = _HERE / "program"
_C_FLAGS = (
    *("-std=gnu11", "-Wall", "-Wextra", "-ffp-contract=off", "-fno-math-errno", "-fno-pic"),
    *("-fno-stack-protector", "-fcf-protection=none", "-U_FORTIFY_SOURCE", "-fno-strict-aliasing"),
    "-Werror=implicit-function-declaration",
)
_BARE_LINK = ("-nostdlib", "-static", "-Wl,--build-id=none", "-T", _PROGRAM / "boot.ld")
_LINE = re.compile(r"^@(\d+) (\w+) ?(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Verdict:
    subject: Subject
    is_emulated: bool
    fault: str  # empty if it passed


class Checker:
    """Compiles the cases, and the twins in `templates`, once for any number of runs."""

    def __init__(self, templates: Path, work: Path) -> None:
        self._work = work
        self._objects = Objects.cached(work / "objects")
        self._includes = (_PROGRAM, work / "c", work / "c/include")
        rendered = render(templates, work / "c", lambda name: "twins/" in name or ".h" in name)
        sources = [path for path in rendered if path.suffix == ".c"]
        sources += [_PROGRAM / name for name in ("checker.c", "buffers.c", "trampoline.S")]
        self._common = self._compile([*sources, *sorted(_HERE.glob("cases/*.c"))])

    def check(
        self,
        subjects: Sequence[Subject],
        *,
        seed: int = SEED,
        trials: int | None = None,
        emulate: bool = False,
    ) -> list[Verdict]:
        """A verdict for each subject, in order. What this CPU cannot run goes to Bochs."""
        verdicts: dict[int, Verdict] = {}
        emulated = [i for i, s in enumerate(subjects) if emulate or not s.runs_natively]
        native = sorted(set(range(len(subjects))) - set(emulated))
        needs_features = any(subjects[i].features for i in emulated)
        emulator = Bochs.find(needs_features=needs_features) if emulated else None
        for left, bochs in ((native, None), (emulated, emulator)):
            count = trials or (EMULATED_TRIALS if bochs else NATIVE_TRIALS)
            while left:  # a wrong kernel may take the program down: go on after that one
                found = self._run([subjects[i] for i in left], seed, count, bochs)
                verdicts.update(zip(left, found, strict=False))
                left = left[len(found) :]
        return [verdicts[i] for i in range(len(subjects))]

    def _run(
        self, subjects: Sequence[Subject], seed: int, trials: int, bochs: Bochs | None
    ) -> list[Verdict]:
        with tempfile.TemporaryDirectory(dir=self._work) as name:
            folder = Path(name)
            table = folder / "subjects.c"
            table.write_text(table_source(subjects, seed, trials), encoding="utf-8")
            objects = Objects(folder).compile([table], _C_FLAGS, self._includes)
            objects += [*self._common, *self._assemble({s.listing for s in subjects}, folder)]
            output = self._execute(objects, folder / "checker", bochs)
        said: dict[int, dict[str, str]] = {}
        for number, word, text in _LINE.findall(output):
            said.setdefault(int(number), {}).setdefault(word, text)
        if not said:
            raise GenError(f"the checker did not start:\n{output[-2000:]}")
        return [
            Verdict(subject, bochs is not None, _fault(said.get(number, {})))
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
            link("-no-pie", *self._compile([_PROGRAM / "linux.c"]), *objects, "-o", program)
            done = subprocess.run([program], stdin=subprocess.DEVNULL, capture_output=True)
            return (done.stdout + done.stderr).decode(errors="replace")
        platform = self._compile([_PROGRAM / "boot.S", _PROGRAM / "bare.c"])
        link("-no-pie", *_BARE_LINK, *platform, *objects, "-o", program)
        subprocess.run(["objcopy", "-O", "binary", program], check=True)
        return bochs.boot(program)


def _fault(said: dict[str, str]) -> str:
    return said.get("fail", "" if "ok" in said else "took the checker down")
