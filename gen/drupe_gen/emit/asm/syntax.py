"""The PeachPy adapter: prints its instructions in GNU as's Intel syntax.

PeachPy checks each instruction's operands, and GNU as encodes it. PeachPy's own printers drop
masks and broadcasts and its encoder has AVX-512 faults, so neither is used. Every workaround for
PeachPy belongs in this module.
"""

from typing import Any, TypeAlias

from peachpy.stream import NullStream
from peachpy.x86_64.operand import MemoryAddress, MemoryOperand, RIPRelativeOffset
from peachpy.x86_64.pseudo import Label
from peachpy.x86_64.registers import MaskedRegister, Register

from ...errors import GenError

# PeachPy has no type annotations; these names say what is meant.
Reg: TypeAlias = Any
Mem: TypeAlias = Any
Operand: TypeAlias = Any
Instruction: TypeAlias = Any

_SIZES = {1: "byte", 2: "word", 4: "dword", 8: "qword", 16: "xmmword", 32: "ymmword", 64: "zmmword"}

# Each instruction deep-copies its memory operands, so that an allocator could change their virtual
# registers. There are none here, and the copying takes a third of the generator's time.
MemoryOperand.__deepcopy__ = lambda operand, _memo: operand


def at(
    base: Reg, index: Reg = None, offset: int = 0, *, scale: int = 1, size: int | None = None
) -> Mem:
    """[base + index * scale + offset]. PeachPy's own operators fail on an index with no scale."""
    return MemoryOperand(MemoryAddress(base, index, None if index is None else scale, offset), size)


def one_of_four(base: Reg, n: int, strides: tuple[Reg, Reg], offset: int = 0) -> Mem:
    """[base + n * stride + offset], for n up to 3. `strides` are one and three times the stride."""
    one, three = strides
    index, scale = ((None, 1), (one, 1), (one, 2), (three, 1))[n]
    return at(base, index, offset, scale=scale)


def is_memory(operand: Operand) -> bool:
    return isinstance(operand, MemoryOperand)


def accepts(instruction: Any, *operands: Operand) -> bool:
    """Whether the instruction has a form with these operands. Nothing is emitted."""
    with NullStream():
        try:
            instruction(*operands)
        except SyntaxError:
            return False
    return True


def spread(memory: Mem, lanes: int) -> Mem:
    """The 32-bit element at `memory` as an AVX-512 embedded broadcast."""
    return MemoryOperand(memory.address, 4, broadcast=lanes)


class _SymbolAddress(RIPRelativeOffset):  # type: ignore[misc]
    """PeachPy prints its own constants as 0(%rip)."""

    def __init__(self, name: str) -> None:
        super().__init__(0)
        self.name = name


def symbol(name: str) -> Mem:
    """[rip + name]"""
    return MemoryOperand(_SymbolAddress(name))


def local_name(function: str, name: object) -> str:
    return f".L{function}.{name}"


def _mask(mask: Any) -> str:
    if mask is None:
        return ""
    if str(mask.mask_register) == "k0":
        raise GenError("k0 cannot be a mask: its encoding means no mask")
    return f"{{{mask.mask_register}}}" + ("{z}" if mask.is_zeroing else "")


def _address(address: Any, function: str) -> str:
    if isinstance(address, _SymbolAddress):
        return f"rip + {local_name(function, address.name)}"
    terms = [] if address.base is None else [str(address.base)]
    if address.index is not None:
        terms.append(f"{address.index}" + (f"*{address.scale}" if address.scale > 1 else ""))
    text = " + ".join(terms)
    if address.displacement:
        text += f" {'-' if address.displacement < 0 else '+'} {abs(address.displacement)}"
    return text


def _operand(operand: Operand, function: str) -> str:
    if isinstance(operand, MemoryOperand):
        # Without "ptr", GNU as reads "dword [x]" as [x + 4].
        size = f"{_SIZES[operand.size]} ptr " if operand.size else ""
        broadcast = f"{{1to{operand.broadcast}}}" if operand.broadcast else ""
        return f"{size}[{_address(operand.address, function)}]{broadcast}{_mask(operand.mask)}"
    if isinstance(operand, MaskedRegister):
        return _operand(operand.register, function) + _mask(operand.mask)
    if isinstance(operand, Label):
        return local_name(function, operand)
    if isinstance(operand, Register) and operand.is_virtual:
        raise GenError(f"{function} uses a virtual register; kernels use physical ones only")
    return str(operand)


def format_instruction(instruction: Instruction, function: str) -> str:
    operands = ", ".join(_operand(operand, function) for operand in instruction.operands)
    prefix = getattr(instruction, "prefix", "")
    return f"{prefix}{instruction.name.lower()} {operands}".rstrip()
