"""Reads from a function's bytecode which calls pass their result to another, and to nothing else.

It follows a few instructions, and forgets the stack at any other. So it may miss a pair of calls,
but never invents one. It knows the instructions of Python 3.11 to 3.14.
"""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

Path = tuple[str, ...]  # a variable, and then attributes: ("self", "relu")

# Each instruction is spelled as a letter, for the patterns below.
_LETTERS = {
    "L": "LOAD_(FAST(_CHECK|_BORROW)?|GLOBAL|DEREF)",  # a variable
    "A": "LOAD_(ATTR|METHOD)",
    "K": "LOAD_(CONST|SMALL_INT)",
    "B": "BINARY_(OP|SUBSCR)",
    "C": "CALL(_KW)?",
    "S": "STORE_FAST",
    "R": "RETURN_VALUE",
    "N": "POP_JUMP_(FORWARD_)?IF_NONE",
}
_SILENT = ("PRECALL", "PUSH_NULL", "KW_NAMES", "EXTENDED_ARG", "NOP", "NOT_TAKEN")
_NESTED = re.compile("C(?:KK?)?(?P<call>C)")  # g(f(x))
# y = f(x); perhaps `if g is not None:`; and then `y = g(y)` or `return g(y)`
_STORED = re.compile("CS(?:(?P<guard>LA*)N)?LA*L(?:KK?)?(?P<call>C)[SR]")


class _Instruction(NamedTuple):
    letter: str
    value: Any
    source: dis.Instruction


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for each in dis.get_instructions(code):
        if each.opname in _SILENT and not each.is_jump_target:
            continue
        names = re.split("(?<=[TW])_(?=LOAD|STORE)", each.opname)  # some are two in one
        for name, value in zip(names, each.argval if names[1:] else [each.argval], strict=True):
            letters = (key for key, pattern in _LETTERS.items() if re.fullmatch(pattern, name))
            yield _Instruction(next(letters, "?"), value, each)


def _calls(instructions: list[_Instruction]) -> dict[int, tuple[Any, Any]]:
    """Each call's function and first argument: a path, the index of a call, or None if unknown."""
    calls, stack = {}, list[Path | int | None]()

    def pop() -> Path | int | None:
        return stack.pop() if stack else None

    for index, (letter, value, source) in enumerate(instructions):
        if source.is_jump_target or letter not in "LAKBC":
            stack.clear()
        if letter == "L":
            stack.append((value,))
        elif letter == "A":
            owner = pop()
            stack.append((*owner, value) if isinstance(owner, tuple) else None)
        elif letter == "C":
            popped = [None, *(pop() for _ in range(value + 1 + (source.opname == "CALL_KW")))]
            calls[index] = popped[-1], popped[-2]
            stack.append(index)
        elif letter in "KB":
            del stack[max(len(stack) - 2 * (letter == "B"), 0) :]
            stack.append(None)
    return calls


@lru_cache(maxsize=1024)
def chained_calls(code: CodeType) -> dict[int, tuple[Path, Path]]:
    """Finds each call of an f whose result only a g sees. Maps its offset to the paths of both."""
    instructions = list(_instructions(code))
    spelling, calls, chained = "".join(i.letter for i in instructions), _calls(instructions), {}
    for index, (first, _) in calls.items():
        if found := _NESTED.match(spelling, index):
            second, argument = calls[found.start("call")]
            is_alone = argument == index
        elif found := _STORED.match(spelling, index):
            second, argument = calls[found.start("call")]
            variable, last = instructions[index + 1].value, instructions[found.end() - 1]
            guard = tuple(each.value for each in instructions[slice(*found.span("guard"))])
            is_dead = last.letter == "R" or last.value == variable
            is_alone = is_dead and argument == (variable,) and guard in ((), second)
            is_alone = is_alone and isinstance(second, tuple) and second[0] != variable
        else:
            continue
        if is_alone and isinstance(first, tuple) and isinstance(second, tuple):
            chained[instructions[index].source.offset] = first, second
    return chained
