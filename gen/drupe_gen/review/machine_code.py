"""Assembles kernels and decodes the result. Nothing that is assembled here is run."""

import platform
import re
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import iced_x86 as iced
from iced_x86 import FlowControl, OpAccess

from ..errors import GenError
from .listing import Routine
from .registers import REGISTERS, VECTORS

_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_JUMPS = (FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH)
_WHOLE = {
    getattr(iced.Register, re.sub(r"^(R\d+)B$", r"\1L", name.upper())): register.whole
    for name, register in REGISTERS.items()
}


@dataclass(frozen=True, slots=True)
class Instruction:
    code: bytes
    att: str  # in the syntax that llvm-mca reads best
    encoding: int
    used: frozenset[str]  # whole registers, the implicit ones too
    read: frozenset[str]
    written: frozenset[str]
    loads: bool
    stores: bool
    on_stack: bool
    is_jump: bool
    leaves: bool  # calls other code, or jumps to where the listing does not say
    is_fma: bool
    is_multiply: bool

    @property
    def is_vector(self) -> bool:
        return not self.used.isdisjoint(VECTORS)


@dataclass(frozen=True)
class MachineCode:
    size: int
    instructions: dict[int, Instruction]  # by place among the routine's statements


def find_assembler() -> str | None:
    is_native = platform.machine() in ("x86_64", "AMD64")
    return shutil.which("as" if is_native else "x86_64-linux-gnu-as")


def assemble(routines: Sequence[Routine], place: str, target: Path, extra: str = "") -> None:
    """Writes an object in which routine i is the global symbol `kernel{i}`.

    The assembler sees only statements that were parsed, never the file. Each gets a label, so that
    the section .offsets can say where it begins.
    """
    lines, homes, offsets = [".intel_syntax noprefix"], {}, []
    for i, routine in enumerate(routines):
        # Labels are private to a file, so those of two kernels may clash.
        local = {name: f".L{i}.{name}" for name in routine.labels}
        lines += [".text", f".globl kernel{i}"]
        for j, statement in enumerate(routine.statements):
            if j == len(routine.code):
                lines += [f".Lend{i}:", ".section .rodata"]
            if statement.kind in ("attribute", "section"):
                text = ""
            elif statement.kind == "label" and statement.names[0] == routine.name:
                text = f"kernel{i}: {local[routine.name]}:"
            else:
                is_plain = local.keys().isdisjoint(statement.names)
                text = statement.text if is_plain else statement.respelled(local)
            lines.append(f".Lat{i}.{j}: {text}")
            homes[len(lines)] = routine, j
        lines += [] if routine.constants else [f".Lend{i}:"]
        marks = [*(f".Lat{i}.{j}" for j in range(len(routine.code))), f".Lend{i}"]
        offsets.append(".long " + ", ".join(f"{mark} - .Lat0.0" for mark in marks))
    lines += [extra, ".section .offsets", *offsets, '.section .note.GNU-stack, "", @progbits\n']

    command = [find_assembler() or "as", "--64", "-o", str(target)]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    if done.returncode:
        fault = re.search(r":(\d+): (?!Warning)[\w ]+: (.*)", done.stderr)
        if fault is None or int(fault[1]) not in homes:
            raise GenError(f"the assembler failed on {place}: {' '.join(done.stderr.split())}")
        routine, j = homes[int(fault[1])]
        reason = re.sub(r"\.L\d+\.", "", fault[2])
        raise GenError(
            f"{place}{routine.file}:{routine.numbers[j]}: "
            f"cannot assemble {routine.statements[j].text!r}: {reason}"
        )


def decode(routines: Iterable[Routine], place: str) -> dict[str, MachineCode]:
    """The machine code of each routine, by name; nothing if there is no assembler."""
    routines = list(routines)
    if not routines or find_assembler() is None:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "kernels.o")
        assemble(routines, place, target)
        sections = _sections(target.read_bytes())
    text, offsets = sections[".text"], struct.iter_unpack("<I", sections[".offsets"])
    decoded = {}
    for routine in routines:
        starts = [next(offsets)[0] for _ in range(len(routine.code) + 1)]
        instructions = {
            j: _instruction(text[start:end])
            for j, (start, end) in enumerate(pairwise(starts))
            if routine.statements[j].kind == "instruction" and end > start
        }
        size = starts[-1] - starts[routine.labels[routine.name]]
        decoded[routine.name] = MachineCode(size, instructions)
    return decoded


def _sections(elf: bytes) -> dict[str, bytes]:
    table, entry_size, count, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + i * entry_size) for i in range(count)]
    names = elf[headers[names_index][1] :]
    return {
        names[name : names.index(0, name)].decode(): elf[start : start + size]
        for name, start, size in headers
    }


@cache
def _instruction(code: bytes) -> Instruction:
    instruction = iced.Decoder(64, code).decode()
    info = iced.InstructionInfoFactory().info(instruction)
    registers = [(_WHOLE.get(used.register), used.access) for used in info.used_registers()]
    memory = info.used_memory()
    mnemonic = format(instruction, "g").partition(" ")[0]
    is_jump = instruction.flow_control in _JUMPS
    return Instruction(
        code,
        att=f"{mnemonic} ." if is_jump else format(instruction, "gr"),
        encoding=instruction.encoding,
        used=frozenset(name for name, _ in registers if name),
        read=frozenset(name for name, access in registers if name and access in _READS),
        written=frozenset(name for name, access in registers if name and access in _WRITES),
        loads=any(used.access in _READS for used in memory),
        stores=any(used.access in _WRITES for used in memory),
        on_stack=any(used.base == iced.Register.RSP for used in memory),
        is_jump=is_jump,
        leaves=instruction.flow_control not in (*_JUMPS, FlowControl.NEXT, FlowControl.RETURN),
        is_fma=re.match(r"vfn?m(add|sub)", mnemonic) is not None,
        is_multiply=re.match(r"vfn?m(add|sub)|vp?mul|vpmadd|vp?dp", mnemonic) is not None,
    )
