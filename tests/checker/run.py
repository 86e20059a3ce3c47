#!/usr/bin/env python3
"""Runs every generated kernel against its twin: natively, or under Bochs if this CPU cannot."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from drupe_gen.catalog import FAMILIES
from drupe_gen.isa import ISAS, Isa
from drupe_gen.library import run_compiler
from drupe_gen.render import render

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

SEED = 1
NATIVE_TRIALS, EMULATED_TRIALS = 512, 32  # see `flags` in checker.h

_CPU_FLAGS = {"avx2": {"avx2", "fma"}, "avx512": {"avx512f", "avx512dq", "avx512bw", "avx512vl"}}
_C_FLAGS = (
    *("-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror", "-ffp-contract=off", "-fno-math-errno"),
    *("-fno-pic", "-fno-stack-protector", "-fcf-protection=none", "-U_FORTIFY_SOURCE"),
)
_CYLINDER = 16 * 63 * 512  # bytes; Bochs takes a disk of whole cylinders
_BOCHSRC = """\
cpu: model=corei7_skylake_x, reset_on_triple_fault=0
megs: 96
ata0-master: type=disk, path=disk, mode=flat
boot: disk
display_library: term
port_e9_hack: enabled=1
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: log
"""


def runs_natively(isa: Isa) -> bool:
    return _CPU_FLAGS[isa.name] <= set(Path("/proc/cpuinfo").read_text().split())


@dataclass
class Report:
    passed: list[str]
    failures: list[str]


class Checker:
    """Compiles the checker into `work`, once for any number of runs."""

    def __init__(self, work: Path) -> None:
        self.work = work
        rendered = render(ROOT / "templates", work / "c")
        sources = [path for path in rendered if path.match("twins/*.c")]
        sources += [work / "c/target/kernels.c", HERE / "checker.c", HERE / "trampoline.S"]
        self.common = [self._compile(source) for source in sources]
        self.cases = [self._compile(source) for source in sorted(HERE.glob("cases/*.c"))]
        self.listings = {path.name: self.assemble(path) for path in ROOT.glob("build/*.S")}

    def assemble(self, listing: Path) -> Path:
        return self._compile(listing, "-x", "assembler")

    def run(
        self,
        isa: Isa,
        *,
        pattern: str = "*",
        seed: int = SEED,
        trials: int | None = None,
        emulate: bool = False,
    ) -> Report:
        emulate = emulate or not runs_natively(isa)
        trials = trials or (EMULATED_TRIALS if emulate else NATIVE_TRIALS)
        subjects = self.work / "subjects.c"
        subjects.write_text(_subjects(isa, pattern, seed, trials))
        objects = [self._compile(subjects), *self.common, *self.cases, *self.listings.values()]
        output = self._emulate(objects) if emulate else self._execute(objects)

        lines = output.splitlines()
        passed = [line.removeprefix("ok ") for line in lines if line.startswith("ok ")]
        replay = f"tests/checker/run.py --seed {seed} --trials {trials}" + " --bochs" * emulate
        failures = [
            f"{line} (replay: {replay} {line.split()[1]})" for line in lines if line[:5] == "FAIL "
        ]
        if not failures and "done" not in lines:
            failures.append(f"the checker stopped early:\n{output[-2000:]}")
        return Report(passed, failures)

    def _compile(self, source: Path, *flags: str) -> Path:
        target = self.work / f"{source.parent.name}.{source.stem}.o"
        includes = [f"-I{path}" for path in (HERE, self.work / "c", self.work / "c/include")]
        run_compiler(*(flags or [*_C_FLAGS, *includes]), "-c", source, "-o", target)
        return target

    def _execute(self, objects: list[Path]) -> str:
        program = self.work / "checker"
        run_compiler("-no-pie", self._compile(HERE / "linux.c"), *objects, "-o", program)
        return self._output(program)

    def _emulate(self, objects: list[Path]) -> str:
        if shutil.which("bochs") is None:
            raise RuntimeError(
                "Bochs is needed to execute kernels that this CPU cannot: run scripts/get-bochs"
            )
        platform = [self._compile(HERE / name) for name in ("boot.S", "bare.c")]
        linked, disk = self.work / "checker.elf", self.work / "disk"
        link = ("-nostdlib", "-static", "-no-pie", "-Wl,--build-id=none", "-T", HERE / "boot.ld")
        run_compiler(*link, *platform, *objects, "-o", linked)
        subprocess.run(["objcopy", "-O", "binary", linked, disk], check=True)
        os.truncate(disk, (disk.stat().st_size // _CYLINDER + 1) * _CYLINDER)
        (self.work / "bochsrc").write_text(_BOCHSRC)
        (self.work / "commands").write_text("continue\nquit\n")  # Debian's starts in its debugger
        return self._output("bochs", "-q", "-unlock", "-f", "bochsrc", "-rc", "commands")

    def _output(self, *command: str | Path) -> str:
        done = subprocess.run(
            command,
            cwd=self.work,
            env={**os.environ, "TERM": "dumb"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=600,
        )
        return (done.stdout + done.stderr).decode(errors="replace")


def _subjects(isa: Isa, pattern: str, seed: int, trials: int) -> str:
    """The list that runner.h declares. A family without cases links, and is reported."""
    lines = [
        '#include "runner.h"',
        f"const uint64_t seed = {seed};",
        f"const int trials = {trials};",
    ]
    lines += [f"__attribute__((weak)) void check_{f.name}(const trial *);" for f in FAMILIES]
    lines += ["const subject subjects[] = {"]
    for family in FAMILIES:
        for kernel in family.kernels(isa):
            if fnmatch(kernel.name, pattern):
                entry = family.name + "".join(f"[{i}]" for i in kernel.index)
                index = ", ".join(map(str, kernel.index or [0]))
                lines.append(
                    f'{{"{kernel.name}", {isa.lanes}, {{{index}}}, &backend_{isa.name}.{entry}, '
                    f"&backend_{isa.name}_twin.{entry}, check_{family.name}}},"
                )
    return "\n".join([*lines, "{0}};", ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="kernel names, as in 'f32_gemm_*'")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--trials", type=int, help="for each kernel")
    parser.add_argument("--bochs", action="store_true", dest="emulate", help="whatever the CPU")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as work:
        checker = Checker(Path(work))
        reports = [checker.run(isa, **options) for isa in ISAS]
    failures = [failure for report in reports for failure in report.failures]
    passed = sum(len(report.passed) for report in reports)
    print(*failures, f"{passed} kernels passed", sep="\n")
    return 1 if failures or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
