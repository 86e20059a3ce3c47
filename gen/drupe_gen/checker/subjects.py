"""What the checker runs: a kernel's assembly, with its case and the code to compare it with."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ..catalog import FAMILIES
from ..isa import ISAS, Isa
from ..model import Family, Kernel

_GLOBAL = re.compile(r"^\s*\.globa?l\s+(\w+)", re.MULTILINE)

# What /proc/cpuinfo calls each instruction set, and each of its features.
_CPU_FLAGS = {
    "avx2": {"": "avx2 fma bmi2 f16c", "vnni": "avx_vnni"},
    "avx512": {
        "": "avx512f avx512dq avx512bw avx512vl",
        "vnni": "avx512_vnni",
        "bf16": "avx512_bf16",
    },
}


@cache
def _cpu_flags() -> frozenset[str]:
    return frozenset(Path("/proc/cpuinfo").read_text(encoding="utf-8").split())


@dataclass(frozen=True)
class Subject:
    name: str  # its random arguments depend on it
    isa: Isa
    features: tuple[str, ...]
    listing: str  # the text of a file that defines `symbol`
    symbol: str
    case: str  # the C function that makes its arguments
    index: tuple[int, ...]
    reference: str  # a C statement that does to `args` what the kernel should
    source: str = ""  # C that `case` or `reference` needs

    @classmethod
    def of(cls, family: Family, kernel: Kernel, listing: str) -> "Subject":
        """A kernel of a family, to be compared with its twin."""
        numbers = ", ".join(map(str, (kernel.isa.lanes, *kernel.index)))
        return cls(
            name=kernel.name,
            isa=kernel.isa,
            features=tuple(getattr(kernel, "features", ())),
            listing=listing,
            symbol=kernel.name,
            case=f"check_{family.name}",
            index=kernel.index,
            reference=f"{family.name}_twin(args, {numbers});",
        )

    @property
    def runs_natively(self) -> bool:
        flags = _CPU_FLAGS[self.isa.name]
        needed = " ".join(flags.get(feature, feature) for feature in ("", *self.features))
        return set(needed.split()) <= _cpu_flags()

    def variant(self, listing: str, suffix: str) -> "Subject":
        """The same check of other code, renamed so that both link into one program."""
        symbol = f"{self.symbol}_{suffix}"
        renamed = re.sub(rf"(?:\b|(?<=\.L)){re.escape(self.symbol)}\b", symbol, listing)
        return replace(self, listing=renamed, symbol=symbol)


def defined_symbols(listing: str) -> list[str]:
    return _GLOBAL.findall(listing)


def catalog_subjects(listings: Iterable[str]) -> list[Subject]:
    """The catalogue's kernels that these texts define, in the catalogue's order."""
    homes = {name: text for text in listings for name in defined_symbols(text)}
    return [
        Subject.of(family, kernel, homes[kernel.name])
        for family in FAMILIES
        for isa in ISAS
        for kernel in family.kernels(isa)
        if kernel.name in homes
    ]


def table_source(subjects: Sequence[Subject], seed: int, trials: int) -> str:
    """The C that runner.h declares. A case that nobody wrote is NULL, and is reported."""
    lines = ['#include "runner.h"', f"const uint64_t seed = {seed}u;"]
    lines.append(f"const int trials = {trials};")
    for case in dict.fromkeys(subject.case for subject in subjects):
        lines.append(f"__attribute__((weak)) void {case}(const trial *);")
    lines += dict.fromkeys(subject.source for subject in subjects)
    references = {text: i for i, text in enumerate(dict.fromkeys(s.reference for s in subjects))}
    for text, number in references.items():
        lines.append(f"static void reference{number}(const void *args) {{ {text} }}")
    rows = []
    for number, s in enumerate(subjects):
        lines.append(f'void kernel{number}(const void *) __asm__("{s.symbol}");')
        index = ", ".join(map(str, s.index or [0]))
        rows.append(
            f'{{"{s.name}", {s.isa.lanes}, (const int[]){{{index}}}, kernel{number}, '
            f"reference{references[s.reference]}, {s.case}}},"
        )
    return "\n".join([*lines, "const subject subjects[] = {", *rows, "{0}};", ""])
