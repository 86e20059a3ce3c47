"""One kernel under construction: its arguments, registers, labels and constants."""

import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from numbers import Integral, Real
from typing import Any, Self

import peachpy.x86_64 as x86
from peachpy.stream import InstructionStream
from peachpy.x86_64.pseudo import LABEL, Label
from peachpy.x86_64.registers import rsp

from ...errors import GenError, OutOfRegisters
from ...isa import Isa
from ...model import Struct
from .syntax import Mem, Reg, at, format_instruction, local_name, spread, symbol

_CALLER_SAVED = ("rax", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11")
_CALLEE_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
_RED_ZONE, _LINE, _PAGE = 128, 64, 4096


class Bits(int):
    """A constant given as its 32 bits, where a plain number would stand for its value."""

    def __new__(cls, word: int) -> Self:
        if not (isinstance(word, Integral) and -(2**31) <= word < 2**32):
            raise GenError(f"Bits takes an integer of 32 bits, not {word!r}")
        return super().__new__(cls, word)


def word_of(value: float) -> Bits:
    """The bits of a number as f32. Bits stay as they are."""
    if isinstance(value, Bits):
        return value
    if isinstance(value, Real):
        with suppress(OverflowError):
            return Bits(*struct.unpack("<I", struct.pack("<f", float(value))))
    raise GenError(f"a constant is Bits, or a number that f32 holds, not {value!r}")


class Assembler:
    """Collects the PeachPy instructions issued inside `with assembler.stream`.

    The argument struct's address stays in rdi. The listing saves the callee-saved registers that
    were taken, and ends with vzeroupper and ret. Its unwind table holds only while the emitter
    leaves rsp alone.
    """

    def __init__(self, name: str, isa: Isa, args: Struct) -> None:
        self.name = name
        self.isa = isa
        self.stream = InstructionStream()
        self._args = args
        self._general = [*_CALLER_SAVED, *_CALLEE_SAVED]
        self._vectors = list(range(isa.registers))
        self._taken: set[str] = set()  # general registers, at any time
        self._stack_bytes = 0
        self._scratch: dict[str, int] = {}
        self._frame_bytes = 0
        self._labels: Counter[str] = Counter()
        self._constants: dict[tuple[int, ...], str] = {}

    # Operands

    def arg(self, name: str, size: int | None = None) -> Mem:
        """A member of the argument struct, or its lowest `size` bytes."""
        offset, whole = self._args.locate(name)
        return at(x86.rdi, offset=offset, size=size or whole)

    def general(self) -> Reg:
        if not self._general:
            raise GenError(f"{self.name} needs more than 15 general registers")
        self._taken.add(self._general[0])
        return getattr(x86, self._general.pop(0))

    @property
    def generals_left(self) -> int:
        return len(self._general)

    def load(self, name: str) -> Reg:
        """A new general register that holds a 64-bit argument."""
        register = self.general()
        x86.MOV(register, self.arg(name))
        return register

    def vector(self) -> Reg:
        if not self._vectors:
            raise OutOfRegisters(
                f"{self.name} needs more than {self.isa.registers} vector registers"
            )
        return getattr(x86, f"{'z' if self.isa.lanes == 16 else 'y'}mm{self._vectors.pop(0)}")

    def vectors(self, count: int) -> list[Reg]:
        return [self.vector() for _ in range(count)]

    @property
    def vectors_left(self) -> int:
        return len(self._vectors)

    @contextmanager
    def temporaries(self, count: int) -> Iterator[list[Reg]]:
        """Vector registers that are free again after the block."""
        taken = self._vectors[:count]
        yield self.vectors(count)
        self._vectors = sorted(self._vectors + taken)

    @contextmanager
    def scope(self, freeing: Sequence[Reg] = ()) -> Iterator[None]:
        """Every register that the block takes is free after it. It may overwrite `freeing`."""
        before = list(self._general), list(self._vectors)
        self._vectors = sorted([*self._vectors, *(vector.physical_id for vector in freeing)])
        yield
        self._general, self._vectors = before

    def point_at_scratch(self, pointer: Reg, name: str, size: int) -> None:
        """Points at stack memory that is aligned to a cache line. Each name has one area."""
        if name not in self._scratch:
            self._scratch[name] = self._frame_bytes
            self._frame_bytes += size + -size % _LINE + _LINE
        x86.LEA(pointer, at(rsp, offset=self._scratch[name] + _LINE - 1))
        x86.AND(pointer, -_LINE)

    def slot(self, size: int = 8) -> Mem:
        """Stack memory. A kernel calls nothing, so the red zone serves and no frame is needed."""
        self._stack_bytes += size
        if self._stack_bytes > _RED_ZONE:
            raise GenError(f"{self.name} needs more than {_RED_ZONE} bytes of stack")
        return at(rsp, offset=-self._stack_bytes, size=size)

    def table(self, values: Sequence[int | float]) -> Mem:
        """Read-only 32-bit words: floats as f32, and integers, such as indices, as i32."""
        words = tuple(int(v if isinstance(v, Integral) else word_of(v)) % 2**32 for v in values)
        return symbol(self._constants.setdefault(words, f"constant{len(self._constants)}"))

    def constant(self, value: float) -> Mem:
        """A number as f32, or Bits, in every lane: the last operand of an instruction."""
        if self.isa.has_masks:
            return spread(self.table([word_of(value)]), self.isa.lanes)
        return self.table([word_of(value)] * self.isa.lanes)

    # Control flow

    def label(self, name: str) -> Any:
        self._labels[name] += 1
        count = self._labels[name]
        return Label(name if count == 1 else f"{name}_{count}")

    def place(self, label: Any) -> None:
        LABEL(label)

    def loop(self, name: str, *, hot: bool = False) -> Any:
        """Places a label to jump back to. A hot loop is aligned for the decoder."""
        if hot:
            self.stream.add_instruction(".p2align 5")
        label = self.label(name)
        self.place(label)
        return label

    @contextmanager
    def skipped(self, jump: Any, name: str) -> Iterator[None]:
        """Emits the block so that `jump`, such as JZ, skips it."""
        end = self.label(name)
        jump(end)
        yield
        self.place(end)

    def note(self, text: str) -> None:
        """A comment in the listing."""
        self.stream.add_instruction(f"# {text}")

    # Output

    def listing(self, origin: str, *, hidden: bool = True) -> str:
        saved = [name for name in _CALLEE_SAVED if name in self._taken]
        lines = [f"# {self.name}, emitted by {origin}", ".text", ".p2align 6"]
        lines += [f".globl {self.name}", *([f".hidden {self.name}"] if hidden else [])]
        lines += [f".type {self.name}, @function", f"{self.name}:"]
        lines += ["    .cfi_startproc", "    endbr64"]  # it is called through a pointer
        for name in saved:
            lines.append(f"    push {name}; .cfi_adjust_cfa_offset 8; .cfi_rel_offset {name}, 0")
        for made in range(0, self._frame_bytes, _PAGE):  # by pages, to touch a guard page
            step = min(self._frame_bytes - made, _PAGE)
            lines.append(f"    sub rsp, {step}; .cfi_adjust_cfa_offset {step}")
            lines += ["    test [rsp], eax"] if self._frame_bytes > _PAGE else []
        for item in self.stream:
            if isinstance(item, LABEL):
                lines.append(f"{local_name(self.name, item.operands[0])}:")
            else:
                text = item if isinstance(item, str) else format_instruction(item, self.name)
                lines.append(f"    {text}")
        if size := self._frame_bytes:
            lines.append(f"    add rsp, {size}; .cfi_adjust_cfa_offset -{size}")
        for name in reversed(saved):
            lines.append(f"    pop {name}; .cfi_adjust_cfa_offset -8; .cfi_restore {name}")
        lines += [
            "    vzeroupper",
            "    ret",
            "    .cfi_endproc",
            f".size {self.name}, . - {self.name}",
        ]
        return "\n".join(lines + self._constant_lines()) + "\n"

    def _constant_lines(self) -> list[str]:
        lines = [".section .rodata", ".p2align 6"] if self._constants else []
        # Longest first, which keeps whole vectors aligned.
        for words, name in sorted(self._constants.items(), key=lambda item: -len(item[0])):
            if len(set(words)) == 1:
                data = f".fill {len(words)}, 4, {words[0]:#010x}"
            else:
                data = ".long " + ", ".join(f"{word:#x}" for word in words)
            lines.append(f"{local_name(self.name, name)}: {data}")
        return lines
