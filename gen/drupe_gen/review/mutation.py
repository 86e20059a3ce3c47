"""Tests the checker itself: changes one instruction of a kernel, and sees whether it is caught."""

import random
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..checker import Checker, Subject
from .checking import Selection
from .listing import Routine
from .machine_code import find_assembler
from .registers import REGISTERS, SPELLING, Register, bank
from .rewrite import joined, lines_of

KINDS = ("operand", "offset", "mask", "condition", "operation", "deletion")

# caught: the checker's usual run fails it. missed: only a run many times as long does.
# rounding: it stays within the case's tolerance, but not every result is the original's.
# same: in that long run, every result is the original's.
Outcome = Literal["caught", "missed", "rounding", "same"]

_LONG_RUN = 16  # times the usual trials
_CONDITIONS = ("z nz", "e ne", "e be", "b be", "a ae", "l le", "g ge", "s ns", "c nc", "b a", "l g")
_OPERATIONS = (
    *("add sub", "inc dec", "shl shr", "and or", "max min", "mul div", "fmadd fnmadd"),
    *("fmadd fmsub", "231 213", "unpckl unpckh", "sll srl", "sra srl", "zx sx", "packus packss"),
)
_NUMBER = re.compile(r"(?<![\w.$])\d+\b(?!\.)")
_WORD = re.compile(r"(?<![\w.$])[a-z]\w*")


@dataclass(frozen=True)
class Mutant:
    subject: Subject
    routine: Routine
    place: int  # among the routine's statements
    kind: str
    text: str  # what stands there instead

    @property
    def original(self) -> str:
        return self.routine.statements[self.place].text

    def __str__(self) -> str:
        where = f"{self.routine.file}:{self.routine.numbers[self.place]}"
        change = f"{self.original} → {self.text or 'nothing'}"
        return f"{self.subject.name} ({where}): {change.replace(f'.L{self.routine.name}', '')}"

    def lines(self, symbol: str) -> list[str]:
        return lines_of(self.routine, symbol, {self.place: self.text})


def sample(kernels: Selection, per_case: int, seed: int) -> list[Mutant]:
    """That many mutants of each family on each instruction set, less those that do not assemble.

    The kinds take turns, so the rare masks and conditions get as many as the operands do.
    """
    groups: dict[tuple[str, str], list[Subject]] = {}
    for subject in kernels.subjects:
        groups.setdefault((subject.case, subject.isa.name), []).append(subject)
    mutants = {}
    for key, subjects in groups.items():
        chance = random.Random(f"{seed} {key}")
        first = chance.randrange(len(KINDS))
        for turn in range(first, first + per_case):
            subject, kind = chance.choice(subjects), KINDS[turn % len(KINDS)]
            routine = kernels.routines[subject.name]
            places = [i for i, (_, s) in enumerate(routine.code) if s.kind == "instruction"][1:]
            for place in chance.sample(places, len(places)):
                if texts := sorted(set(_edits(routine, place, kind, chance))):
                    mutant = Mutant(subject, routine, place, kind, chance.choice(texts))
                    mutants[str(mutant)] = mutant
                    break
    return _those_that_assemble(list(mutants.values()))


def judge(checker: Checker, mutants: Sequence[Mutant]) -> list[Outcome]:
    def failing(numbers: list[int], effort: int, against_original: bool = False) -> list[int]:
        subjects = _subjects([mutants[i] for i in numbers], against_original)
        verdicts = checker.check(
            subjects,
            seed=effort,
            trials=512 * effort,
            scope="wild_exactly" if against_original else "usual",
        )
        return [i for i, verdict in zip(numbers, verdicts, strict=True) if verdict.fault]

    numbers = list(range(len(mutants)))
    outcomes: dict[int, Outcome] = dict.fromkeys(failing(numbers, 1), "caught")
    differing = failing([i for i in numbers if i not in outcomes], _LONG_RUN, against_original=True)
    outcomes.update(dict.fromkeys(differing, "rounding"))
    outcomes.update(dict.fromkeys(failing(differing, _LONG_RUN), "missed"))
    return [outcomes.get(i, "same") for i in numbers]


def _subjects(mutants: Sequence[Mutant], against_original: bool = False) -> list[Subject]:
    listing = joined(mutant.lines(f"mutant{i}") for i, mutant in enumerate(mutants))
    subjects = [
        replace(m.subject, listing=listing, symbol=f"mutant{i}") for i, m in enumerate(mutants)
    ]
    if not against_original:
        return subjects
    return [
        replace(
            subject,
            reference=f"void {original.symbol}(const void *); {original.symbol}(args);",
            more_listings=(original.listing,),
        )
        for subject, original in zip(subjects, (m.subject for m in mutants), strict=True)
    ]


def _edits(routine: Routine, place: int, kind: str, chance: random.Random) -> Iterator[str]:
    statement = routine.statements[place]
    head, text = statement.head, statement.text
    operands = text[len(head) :]
    if kind == "operand":
        used = sorted({name for _, s in routine.code for name in s.names if name in REGISTERS})
        for word in _WORD.finditer(operands):
            if word[0] in REGISTERS and REGISTERS[word[0]].view != "k":
                whole, view = REGISTERS[word[0]]
                others = [n for n in used if n != whole and Register(n, view) in SPELLING]
                if others := [n for n in others if n != "rsp" and bank(n) != "mask"]:
                    other = SPELLING[Register(chance.choice(others), view)]
                    yield head + operands[: word.start()] + other + operands[word.end() :]
    elif kind == "offset":
        for number in _NUMBER.finditer(operands):
            is_address = operands.count("[", 0, number.start()) > operands.count(
                "]", 0, number.start()
            )
            for step in (4, -4, 32, -32) if is_address else (1, -1):
                other = str(abs(int(number[0]) + step))
                if other != number[0] and operands[number.start() - 1] != "*":
                    yield head + operands[: number.start()] + other + operands[number.end() :]
        yield from [text.replace("]", " + 4]")] if "]" in text and "rip" not in text else []
    elif kind == "mask":
        yield from [re.sub(r"\{k\d\}(\{z\})?", "", text)] if "{k" in text else []
        yield from [re.sub(r"\{k(\d)\}", lambda k: f"{{k{int(k[1]) % 7 + 1}}}", text)] * (
            "{k" in text
        )
        yield from [text.replace("{z}", "")] if "{z}" in text else []
        if "maskmov" in head:
            first, _, last = operands.split(",")
            yield f"vmovups{first},{last}"
    elif kind == "condition":
        if found := re.fullmatch(r"(j|cmov|set)(\w+)", head):
            for a, b in _both_ways(_CONDITIONS):
                yield from [f"{found[1]}{b}{operands}"] if found[2] == a else []
    elif kind == "operation":
        yield from (head.replace(a, b) + operands for a, b in _both_ways(_OPERATIONS) if a in head)
    else:
        yield ""


def _both_ways(pairs: Sequence[str]) -> Iterator[tuple[str, str]]:
    for a, b in map(str.split, pairs):
        yield from ((a, b), (b, a))


def _those_that_assemble(mutants: list[Mutant]) -> list[Mutant]:
    source = "\n".join([".intel_syntax noprefix", *(mutant.text for mutant in mutants), ""])
    command = [find_assembler() or "as", "--64", "-o", "/dev/null"]
    complaints = subprocess.run(command, input=source, capture_output=True, text=True).stderr
    refused = {int(line) - 2 for line in re.findall(r":(\d+): Error", complaints)}
    return [mutant for i, mutant in enumerate(mutants) if i not in refused]
