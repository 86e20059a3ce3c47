"""The assembled listings, read back by iced-x86, hold what the emitters asked PeachPy for.

What was asked for is read from PeachPy's objects, so that a fault of the printer cannot hide.
"""

import platform
import struct
import subprocess
from pathlib import Path

import iced_x86 as iced
import peachpy.x86_64 as x86
import pytest
from peachpy.x86_64.operand import MemoryOperand, RIPRelativeOffset
from peachpy.x86_64.pseudo import LABEL, Label
from peachpy.x86_64.registers import MaskedRegister, Register

from drupe_gen.catalog import FAMILIES
from drupe_gen.emit import assembly_file, emitter_of
from drupe_gen.emit.asm.assembler import Assembler
from drupe_gen.emit.asm.syntax import at, spread
from drupe_gen.isa import AVX512, ISAS
from drupe_gen.library import run_compiler
from drupe_gen.model import Struct

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are x86's")

BUILD = Path(__file__).parents[2] / "build"
BASE, PAGE = 0x10000, 4096
MASKABLE = (MaskedRegister, MemoryOperand)


def names_of(enum):
    return {value: name.lower() for name, value in vars(enum).items() if name.isupper()}


MNEMONICS, REGISTERS, KINDS = map(names_of, (iced.Mnemonic, iced.Register, iced.OpKind))
REGISTERS[iced.Register.NONE] = None
SYNONYMS = {
    **{f"{op}z": f"{op}e" for op in ("j", "jn", "cmov", "cmovn", "set", "setn")},
    **{"jc": "jb", "jnc": "jae", "sal": "shl"},
}


def stack_step(instruction, mnemonic):
    assert MNEMONICS[instruction.mnemonic] == mnemonic
    assert instruction.op0_register == iced.Register.RSP
    return instruction.immediate(1)


class Image:
    """A listing, assembled and linked."""

    def __init__(self, listing, folder):
        linked, flat = folder / "linked", folder / "flat"
        link = ("-nostdlib", "-static", "-no-pie", f"-Wl,-e,{BASE},-Ttext={BASE:#x}")
        run_compiler(*link, "-x", "assembler", listing, "-o", linked)
        sections = ("-j", ".text", "-j", ".rodata")
        subprocess.run(["objcopy", "-O", "binary", *sections, linked, flat], check=True)
        self.bytes = flat.read_bytes()
        rows = map(str.split, subprocess.check_output(["nm", "-S", linked], text=True).splitlines())
        self.functions = {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if row[3:]}

    def decode(self, name):
        address, size = self.functions[name]
        return list(iced.Decoder(64, self.bytes[address - BASE :][:size], ip=address))

    def words(self, address, count):
        return struct.unpack_from(f"<{count}I", self.bytes, address - BASE)


class Comparison:
    """Pairs the instructions that a kernel's emitter issued with those in the image."""

    def __init__(self, asm, image):
        self.image = image
        self.tables = {name: words for words, name in asm._constants.items()}
        self.asked, self.labels = [], {}
        for item in asm.stream:
            if isinstance(item, LABEL):
                self.labels[str(item.operands[0])] = len(self.asked)
            elif not isinstance(item, str):
                self.asked.append(item)

        # A jump to alignment's padding counts as a jump to what follows it.
        self.found, self.positions = [], {}
        decoded = image.decode(asm.name)
        assert decoded.pop(0).mnemonic == iced.Mnemonic.ENDBR64
        saved = []
        while decoded[0].mnemonic == iced.Mnemonic.PUSH:
            saved.append(("pop", decoded.pop(0).op0_register))
        frame = 0
        while frame < asm._frame_bytes:  # one of several pages is touched in each
            frame += stack_step(decoded.pop(0), "sub")
            assert asm._frame_bytes <= PAGE or decoded.pop(0).mnemonic == iced.Mnemonic.TEST
        for instruction in decoded:
            self.positions[instruction.ip] = len(self.found)
            if instruction.mnemonic != iced.Mnemonic.NOP:
                self.found.append(instruction)
        rest = self.found[len(self.asked) :]
        assert not frame or stack_step(rest.pop(0), "add") == frame == asm._frame_bytes
        ending = [(MNEMONICS[i.mnemonic], i.op0_register) for i in rest]
        assert ending == [*reversed(saved), ("vzeroupper", 0), ("ret", 0)], asm.name

    def differences(self):
        for asked, found in zip(self.asked, self.found, strict=False):
            name = asked.name.lower()
            masks = [o.mask for o in asked.operands if isinstance(o, MASKABLE) and o.mask]
            mask = (str(masks[0].mask_register), masks[0].is_zeroing) if masks else (None, False)
            if not (
                SYNONYMS.get(name, name) == MNEMONICS[found.mnemonic]
                and mask == (REGISTERS[found.op_mask], found.zeroing_masking)
                and len(asked.operands) == found.op_count
                and all(self._same(o, found, i) for i, o in enumerate(asked.operands))
            ):
                yield f"asked for {asked.name}, found {found}"

    def _same(self, operand, found, position):
        kind = KINDS[found.op_kind(position)]
        if isinstance(operand, MaskedRegister):
            operand = operand.register
        if isinstance(operand, Register):
            name = REGISTERS[found.op_register(position)] if kind == "register" else None
            return name == str(operand) or (operand.size == 1 and name == f"{str(operand)[:-1]}l")
        if isinstance(operand, Label):
            return self.positions.get(found.near_branch_target) == self.labels[str(operand)]
        if isinstance(operand, MemoryOperand):
            return kind == "memory" and self._same_memory(operand, found)
        bits = 8 if kind == "immediate8" else 32 if kind.endswith("32") else 64
        return kind.startswith("immediate") and (found.immediate(position) - operand) % 2**bits == 0

    def _same_memory(self, operand, found):
        size = iced.MemorySizeExt.size(found.memory_size)
        if found.is_broadcast != bool(operand.broadcast) or operand.size not in (None, size):
            return False
        address = operand.address
        if isinstance(address, RIPRelativeOffset):
            words = self.tables[address.name]
            return (
                found.is_ip_rel_memory_operand
                and size <= 4 * len(words)
                and self.image.words(found.ip_rel_memory_address, len(words)) == words
            )
        base, index = (None if r is None else str(r) for r in (address.base, address.index))
        return (
            (REGISTERS[found.memory_base], REGISTERS[found.memory_index]) == (base, index)
            and found.memory_index_scale == (address.scale or 1)
            and found.memory_displacement == address.displacement % 2**64
        )


@pytest.mark.parametrize(
    ("family", "target"),
    [(family, isa) for family in FAMILIES for isa in ISAS if list(family.kernels(isa))],
    ids=lambda value: value.name,
)
def test_objects_hold_what_was_asked_for(family, target, tmp_path):
    emitter = emitter_of(family)
    image = Image(BUILD / f"{family.name}_{target.name}.S", tmp_path)
    kernels = list(family.kernels(target))
    assert set(image.functions) == {kernel.name for kernel in kernels}
    for kernel in kernels:
        asm = Assembler(kernel.name, target, family.args)
        with asm.stream:
            emitter(asm, **kernel.options)
        comparison = Comparison(asm, image)
        assert list(comparison.differences()) == [], kernel.name
        body = comparison.found[: len(comparison.asked)]
        assert iced.Register.RSP not in {i.op0_register for i in body}, "unwinding would fail"


@pytest.mark.parametrize(
    ("printed", "misprinted"),
    [
        ("vaddps", "vsubps"),
        ("zmm17", "zmm1"),
        ("{k2}", ""),
        ("{z}", ""),
        ("dword ptr [rax + 8]{1to16}", "[rax + 8]"),
        ("dword ptr [rdi]", "dword [rdi]"),
        ("rcx*4", "rcx*2"),
        ("0x40000000", "0x40000001"),
        ("rax, 3", "rax, 4"),
        ("jnz .Lsample.second", "jnz .Lsample.first"),
    ],
)
def test_a_misprint_is_caught(printed, misprinted, tmp_path):
    asm = Assembler("sample", AVX512, Struct("none", ()))
    with asm.stream:
        asm.loop("first")
        x86.VADDPS(x86.zmm17(x86.k1.z), x86.zmm2, spread(at(x86.rax, offset=8), 16))
        second = asm.loop("second", hot=True)
        x86.VMOVUPS(at(x86.rax, x86.rcx, scale=4)(x86.k2), x86.zmm3)
        x86.VBROADCASTSS(x86.zmm4, at(x86.rdi, size=4))
        x86.VMULPS(x86.zmm4, x86.zmm4, asm.constant(2.0))
        x86.SUB(x86.rax, 3)
        x86.JNZ(second)

    def differences(text):
        (tmp_path / "sample.S").write_text(assembly_file([text]))
        return list(Comparison(asm, Image(tmp_path / "sample.S", tmp_path)).differences())

    listing = asm.listing("a test")
    assert not differences(listing)
    assert len(differences(listing.replace(printed, misprinted))) == 1
