"""What the checker runs: a kernel's assembly, with its case and the code to compare it with."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import zip_longest
from pathlib import Path

from ..catalog import FAMILIES
from ..isa import ISAS, Isa
from ..model import Family, Kernel, LoopTurns, Struct, Turns

_GLOBAL = re.compile(r"^\s*\.globa?l\s+(\w+)", re.MULTILINE)
_COPY_NUMBER = re.compile(r"_\d+$")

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
def cpu_flags() -> frozenset[str]:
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
    args: Struct
    turns: LoopTurns
    reference: str  # a C statement that does to `args` what the kernel should
    source: str = ""  # C that `case` or `reference` needs
    adapter: str = ""  # C that copies `args` to `own`, if the kernel lays them out otherwise
    counting: str = ""  # the symbol of a copy that counts its blocks' runs: see runner.h
    more_listings: tuple[str, ...] = ()  # that define what else it names

    @classmethod
    def of(cls, family: Family, kernel: Kernel, listing: str) -> "Subject":
        """A kernel of a family, to be compared with its twin."""
        numbers = ", ".join(map(str, (kernel.isa.lanes, *kernel.index)))
        return cls(
            name=kernel.name,
            isa=kernel.isa,
            features=kernel.features,
            listing=listing,
            symbol=kernel.name,
            case=f"check_{family.name}",
            index=kernel.index,
            args=family.args,
            turns=family.turns(kernel) if callable(family.turns) else family.turns,
            reference=f"{family.name}_twin(args, {numbers});",
        )

    def turns_of(self, loop: str) -> Turns:
        """By the first pattern that fits. The assembler adds _2 and so on to a label's copies."""
        labels = loop, _COPY_NUMBER.sub("", loop)
        fitting = (p for p in self.turns if any(fnmatchcase(label, p) for label in labels))
        return self.turns.get(next(fitting, ""), Turns())

    @property
    def runs_natively(self) -> bool:
        flags = _CPU_FLAGS[self.isa.name]
        needed = " ".join(flags.get(feature, feature) for feature in ("", *self.features))
        return set(needed.split()) <= cpu_flags()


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


def table_source(
    subjects: Sequence[Subject],
    rivals: Sequence[Subject],
    seed: int,
    trials: int,
    scope: str,
) -> str:
    """The C that runner.h declares. A case that nobody wrote is NULL, and is reported."""
    lines = ['#include "runner.h"', f"const uint64_t seed = {seed % 2**64}u;"]
    lines.append(f"const int trials = {trials};")
    lines.append(f"const enum scope scope = {scope.upper()};")
    for case in dict.fromkeys(subject.case for subject in subjects):
        lines.append(f"__attribute__((weak)) void {case}(const trial *);")
    lines += dict.fromkeys(subject.source for subject in subjects)
    names: dict[str, str] = {}

    def declared(declaration: str) -> str:
        """The name that takes the place of @ in it."""
        if declaration not in names:
            names[declaration] = f"part{len(names)}"
            lines.append(declaration.replace("@", names[declaration], 1))
        return names[declaration]

    def callee(s: Subject) -> str:
        run = declared(f'void @(const void *) __asm__("{s.symbol}");')
        adapter = f"static void @(const void *args, void *own) {{ {s.adapter} }}"
        return f"{{{run}, {declared(adapter) if s.adapter else 0}}}"

    rows = []
    for s, rival in zip_longest(subjects, rivals):
        index = ", ".join(map(str, s.index or [0]))
        reference = declared(f"static void @(const void *args) {{ {s.reference} }}")
        counting = s.counting and "&" + declared(f'extern counting @ __asm__("{s.counting}");')
        distances = declared(f"static const distance_field @[] = {{{_distances(s.args)}}};")
        rows.append(
            f'{{"{s.name}", {s.isa.lanes}, (const int[]){{{index}}}, {s.case}, {distances}, '
            f"{reference}, {callee(s)}, {counting or 0}, {callee(rival) if rival else '{0}'}}},"
        )
    return "\n".join([*lines, "const subject subjects[] = {", *rows, "{0}};", ""])


@cache
def _distances(args: Struct) -> str:
    rows = [
        f"{{{'STRIDE' if field.is_stride else 'TABLE'}, {args.locate(field.name)[0]}}}"
        for field in args.fields
        if field.is_stride or field.is_table
    ]
    return ", ".join([*rows, "{NO_MORE, 0}"])
