"""x86-64's register names, and what the System V ABI says of them."""

from typing import NamedTuple


class Register(NamedTuple):
    whole: str  # the widest register that it is part of: rax for eax, zmm3 for xmm3
    view: str  # which part of it


def _registers() -> dict[str, Register]:
    views = ("r64", "r32", "r16", "r8", "high8")
    general = [(f"r{x}x", f"e{x}x", f"{x}x", f"{x}l", f"{x}h") for x in "abcd"]
    general += [(f"r{x}", f"e{x}", x, f"{x}l", "") for x in ("si", "di", "bp", "sp")]
    general += [(f"r{n}", f"r{n}d", f"r{n}w", f"r{n}b", "") for n in range(8, 16)]
    table = {
        name: Register(names[0], view)
        for names in general
        for name, view in zip(names, views, strict=True)
        if name
    }
    table |= {f"{v}{n}": Register(f"zmm{n}", v) for v in ("xmm", "ymm", "zmm") for n in range(32)}
    return table | {f"k{n}": Register(f"k{n}", "k") for n in range(8)}


REGISTERS = _registers()
SPELLING = {register: name for name, register in REGISTERS.items()}

VECTORS = frozenset(f"zmm{n}" for n in range(32))
CALLEE_SAVED = frozenset(("rbx", "rbp", "r12", "r13", "r14", "r15"))
ARGUMENTS = frozenset(("rdi", "rsi", "rdx", "rcx", "r8", "r9", *(f"zmm{n}" for n in range(8))))


def bank(name: str) -> str:
    """Only names of one bank can stand in for each other. Whatever is no register is a label."""
    if name not in REGISTERS:
        return "label"
    if name in CALLEE_SAVED:
        return "callee-saved"
    return {"r64": "caller-saved", "zmm": "vector", "k": "mask"}[REGISTERS[name].view]
