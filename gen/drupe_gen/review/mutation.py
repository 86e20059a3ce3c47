"""Tests the checker itself: changes one statement of a kernel, and sees whether it is caught."""

import random
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..checker import SEED, Checker, Scope, Subject
from .checking import Selection
from .listing import Routine
from .machine_code import find_assembler
from .registers import REGISTERS, SPELLING, Register, bank
from .rewrite import joined, lines_of

KINDS = (
    *("operand", "offset", "mask", "condition", "operation", "deletion"),
    *("overwrite", "width", "constant"),
)

# caught: the checker's usual run fails it. missed: only one of the larger runs does.
# rounding: not every result is the original's, but all stay within the case's tolerance or bound.
# same: in the larger run, every result is the original's.
Outcome = Literal["caught", "missed", "rounding", "same"]

EFFORT = 16  # the larger runs have so many times the usual trials
_CONDITIONS = (
    *("z nz", "e ne", "e be", "b be", "a ae", "l le", "g ge", "s ns", "c nc", "b a", "l g"),
    *("ne b", "ne l", "b l", "be le", "a g", "ae ge"),
)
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
            places = _places(routine, "data" if kind == "constant" else "instruction")
            for place in chance.sample(places, len(places)):
                if texts := sorted(set(_edits(routine, place, kind, chance))):
                    mutant = Mutant(subject, routine, place, kind, chance.choice(texts))
                    mutants[str(mutant)] = mutant
                    break
    return _those_that_assemble(list(mutants.values()))


def judge(checker: Checker, mutants: Sequence[Mutant], effort: int = EFFORT) -> list[Outcome]:
    """The larger runs share little with the usual one: see `scope` in the checker's runner.h."""

    def failing(numbers: list[int], scope: Scope, seed: int) -> list[int]:
        subjects = _subjects([mutants[i] for i in numbers], scope.startswith("wild"))
        times = 1 if scope == "usual" else effort
        verdicts = checker.check(subjects, seed=seed, effort=times, scope=scope)
        return [i for i, verdict in zip(numbers, verdicts, strict=True) if verdict.fault]

    def unjudged(numbers: Iterable[int]) -> list[int]:
        return [i for i in numbers if i not in outcomes]

    numbers = list(range(len(mutants)))
    outcomes: dict[int, Outcome] = dict.fromkeys(failing(numbers, "usual", SEED), "caught")
    differing = failing(unjudged(numbers), "wild_exactly", SEED + 1)
    outcomes.update(dict.fromkeys(failing(differing, "wild", SEED + 1), "missed"))
    outcomes.update(dict.fromkeys(failing(unjudged(differing), "larger", SEED + 2), "missed"))
    outcomes.update(dict.fromkeys(unjudged(differing), "rounding"))
    return [outcomes.get(i, "same") for i in numbers]


def _places(routine: Routine, kind: str) -> list[int]:
    statements = enumerate(routine.statements)
    return [i for i, s in statements if s.kind == kind and s.head != "endbr64"]


def _subjects(mutants: Sequence[Mutant], against_original: bool) -> list[Subject]:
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
    elif kind == "overwrite":  # what should have been added to
        yield from [f"mov{operands}"] if head in ("add", "sub") and "rsp," not in text else []
        if found := re.fullmatch(r"vfn?madd231(p[sd])", head):
            yield f"vmul{found[1]}{operands}"
    elif kind == "width":
        narrow = _WORD.sub(_low_half, re.sub(r"\[.*\]", "[]", operands))
        narrow = narrow.replace("[]", "".join(re.findall(r"\[.*\]", operands)))
        is_arithmetic = not head.startswith(("v", "push", "pop")) and "rsp," not in text
        yield from [head.replace("movsxd", "mov") + narrow] * (is_arithmetic and narrow != operands)
    elif kind == "constant":  # by 1 to 4096 ulps, of an f32
        step = chance.choice((-1, 1)) << chance.randrange(13)
        for word in re.finditer(r"0x[0-9a-f]+", text):
            bits = (int(word[0], 16) + step) % 2**32
            yield f"{text[: word.start()]}{bits:#x}{text[word.end() :]}"
    else:
        yield ""


def _low_half(word: re.Match[str]) -> str:
    register = REGISTERS.get(word[0])
    if register and register.view == "r64":
        return SPELLING[Register(register.whole, "r32")]
    return "dword" if word[0] == "qword" else word[0]


def _both_ways(pairs: Sequence[str]) -> Iterator[tuple[str, str]]:
    for a, b in map(str.split, pairs):
        yield from ((a, b), (b, a))


def _those_that_assemble(mutants: list[Mutant]) -> list[Mutant]:
    source = "\n".join([".intel_syntax noprefix", *(mutant.text for mutant in mutants), ""])
    command = [find_assembler() or "as", "--64", "-o", "/dev/null"]
    complaints = subprocess.run(command, input=source, capture_output=True, text=True).stderr
    refused = {int(line) - 2 for line in re.findall(r":(\d+): Error", complaints)}
    return [mutant for i, mutant in enumerate(mutants) if i not in refused]
