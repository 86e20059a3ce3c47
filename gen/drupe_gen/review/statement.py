"""One statement of GNU as's Intel syntax, with its spelling taken out."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from .registers import REGISTERS, SPELLING, Register

Kind = Literal["label", "instruction", "align", "data", "attribute", "section", "ignored"]

NAME = r"[a-z_.$][a-z0-9_.$]*"
_NUMBER = r"\d+\.\d*(?:e[-+]?\d+)?|\d[a-z0-9]*"
_TOKEN = re.compile(rf"{NAME}|{_NUMBER}|\{{(?:z|1to\d+|r[nduz]-sae|sae)\}}|\S")
_HEAD = re.compile(r"((?:(?:lock|rep[a-z]*|notrack|\{[a-z0-9]+\}) )*\.?[a-z][a-z0-9_]*)(.*)")
_OPERANDS = re.compile(r"[-+*/~&|<>()\[\]{},.$_ a-z0-9]*")  # no quotes, so no file names
_KEYWORDS = frozenset(
    "byte word dword qword xmmword ymmword zmmword ptr bcst rip offset short .".split()  # noqa: SIM905
)
_STRINGS = (".ascii", ".asciz", ".string")

# All else is refused, as it would read other files (.include, .incbin) or make a line mean
# something other than it says (.macro, .if, .set).
_DIRECTIVES: dict[str, Kind] = {
    **dict.fromkeys((".p2align", ".balign", ".align"), "align"),
    **dict.fromkeys((".byte", ".short", ".word", ".long", ".int", ".quad"), "data"),
    **dict.fromkeys((".float", ".single", ".double", ".fill", ".zero", ".skip", ".space"), "data"),
    **dict.fromkeys(_STRINGS, "data"),
    **dict.fromkeys((".globl", ".global", ".weak", ".hidden", ".type"), "attribute"),
    **dict.fromkeys((".text", ".data", ".bss", ".section"), "section"),
    **dict.fromkeys((".intel_syntax", ".size", ".file", ".loc", ".ident"), "ignored"),
}
_LARGEST_COUNT = {".p2align": 16} | dict.fromkeys(
    (".balign", ".align", ".fill", ".zero", ".skip", ".space"), 1 << 16
)


@dataclass(frozen=True, slots=True)
class Statement:
    kind: Kind
    text: str  # in lower case, and evenly spaced
    head: str  # the mnemonic or directive
    shape: tuple[str, ...]  # its tokens: numbers in decimal, and %view or %label for each name
    names: tuple[str, ...]  # the whole registers and the labels that it names, in order

    @property
    def labels(self) -> list[str]:
        return [name for name in self.names if name not in REGISTERS]

    def renamed(self, mapping: Mapping[str, str]) -> "Statement":
        if mapping.keys().isdisjoint(self.names):
            return self
        return parse(self.respelled(mapping).lower())

    def respelled(self, mapping: Mapping[str, str]) -> str:
        def respell(match: re.Match[str]) -> str:
            name = match[0]
            if name not in REGISTERS:
                return mapping.get(name, name)
            whole, view = REGISTERS[name]
            return SPELLING.get(Register(mapping.get(whole, whole), view), name)

        operands = self.text[len(self.head) :]
        return self.head + re.sub(r"(?<![\w.$])[A-Za-z_.$][\w.$]*", respell, operands)


@lru_cache(maxsize=1 << 16)
def parse(source: str) -> Statement:
    """Reads one statement: in lower case, with no comment, and with any string in hexadecimal.

    Raises ValueError if it cannot.
    """
    source = " ".join(source.split())
    if source.endswith(":") and re.fullmatch(NAME, source[:-1]):
        name = _label(source[:-1])
        return Statement("label", f"{name}:", "", ("%label", ":"), (name,))
    match = _HEAD.fullmatch(source)
    if match is None:
        raise ValueError("it is no instruction, label or directive")
    head, operands = match[1].replace(".global", ".globl"), match[2].strip()
    kind = _kind(head)
    if kind in ("section", "ignored"):
        return Statement(kind, f"{head} {operands}".rstrip(), head, (head,), ())
    if kind == "attribute":
        names = tuple(re.findall(rf"(?<![@%\w]){NAME}", operands))
        return Statement(kind, f"{head} {operands}", head, (head,), names)
    if head in _STRINGS and re.fullmatch(r'"[0-9a-f]*"', operands):
        text = f'{head} "{bytes.fromhex(operands[1:-1]).decode()}"'
        return Statement(kind, text, head, (head, operands), ())
    if not _OPERANDS.fullmatch(operands):
        raise ValueError("it has a character that Intel syntax does not use")
    return _with_operands(kind, head, _TOKEN.findall(operands))


def _kind(head: str) -> Kind:
    if not head.startswith("."):
        return "instruction"
    if head.startswith(".cfi_"):
        return "ignored"
    if head not in _DIRECTIVES:
        raise ValueError(f"a listing may not use {head}")
    return _DIRECTIVES[head]


def _label(name: str) -> str:
    return f".L{name[2:]}" if name.startswith(".l") else name


def _number(token: str) -> str:
    try:
        return str(int(token, 8 if token[0] == "0" and token.isdigit() else 0))
    except ValueError:
        return token  # a float, or a fault that the assembler will report


def _with_operands(kind: Kind, head: str, tokens: list[str]) -> Statement:
    shape, names, text, previous = [head], [], head, ","
    for token in tokens:
        if token in REGISTERS:
            names.append(REGISTERS[token].whole)
            shape.append(f"%{REGISTERS[token].view}")
        elif token[0].isdigit():
            shape.append(_number(token))
        elif token in _KEYWORDS or not (token[0].isalpha() or token[0] in "_.$"):
            shape.append(token)
        else:
            token = _label(token)
            names.append(token)
            shape.append("%label")
        is_sign = previous in "+-" and shape[-3] in (head, ",", "[")
        is_tight = token[0] in ",]})*{" or previous in "[{(*" or is_sign
        is_tight |= token in "<>" and token == previous
        text += token if is_tight and (previous != "," or token == ",") else f" {token}"
        previous = token
    if head in _LARGEST_COUNT:
        count, limit = " ".join(shape[1:]).partition(" ,")[0], _LARGEST_COUNT[head]
        if not count.isdigit() or int(count) > limit:
            raise ValueError(f"{head} needs a plain number, at most {limit}")
    return Statement(kind, text, head, tuple(shape), tuple(names))
