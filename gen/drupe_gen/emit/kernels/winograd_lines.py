"""Emits Winograd's transforms of a line. Their contracts are in `families/winograd_lines.py`."""

from collections.abc import Callable
from itertools import chain

from peachpy.x86_64 import (
    ADD,
    AND,
    CMP,
    DEC,
    JB,
    JE,
    JNZ,
    JZ,
    LEA,
    MOV,
    SHL,
    SUB,
    TEST,
    VADDPS,
    VBROADCASTSS,
    VFMADD231PS,
    VMAXPS,
    VMINPS,
    VMOVUPS,
    XOR,
)

from ...winograd import LINE_TRANSFORMS, transform_for
from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import LaneMask
from ..math.winograd import Arithmetic, Largest, spaced


def emit_input(asm: Assembler) -> None:
    transform = LINE_TRANSFORMS[0]
    arithmetic = Arithmetic(asm, transform, spares=2)
    channels = _Channels(asm, transform.span, arithmetic.result)
    largest = Largest(arithmetic)
    arithmetic.keep(chain(*transform.input[:2]))
    table, lines = asm.load("pixels"), asm.load("lines")

    def to_points(masked: bool) -> None:
        for index, value in enumerate(arithmetic.values):
            channels.load(value, channels.pixel(table, index), masked)
        arithmetic.to_points(channels.points)
        largest.update()

    line = asm.loop("line")
    channels.each_vector(to_points)
    ADD(table, 8 * transform.span)
    DEC(lines)
    JNZ(line)
    largest.store(table)


def emit_output(asm: Assembler, tile: int) -> None:
    is_identity = tile == LINE_TRANSFORMS[0].span
    transform = LINE_TRANSFORMS[0] if is_identity else transform_for(tile, LINE_TRANSFORMS)
    arithmetic = Arithmetic(asm, transform, spares=1)
    channels = _Channels(asm, transform.span, arithmetic.result)
    scale, lower, upper = asm.vectors(3)
    for register, name in ((scale, "addend_scale"), (lower, "lower"), (upper, "upper")):
        VBROADCASTSS(register, asm.arg(name))
    arithmetic.keep(() if is_identity else chain(*transform.output))
    results = arithmetic.unchanged if is_identity else arithmetic.to_pixels
    pixels, addends, bias = asm.load("pixels"), asm.load("addends"), asm.load("bias")
    spare = arithmetic.spares[0]

    def to_pixels(masked: bool) -> None:
        for index, result in enumerate(results(channels.points)):
            VADDPS(result, result, at(bias, channels.offset))
            channels.load(spare, channels.pixel(addends, index), masked)
            VFMADD231PS(result, scale, spare)
            VMAXPS(result, lower, result)  # a NaN in the last operand is kept
            VMINPS(result, upper, result)
            if masked:
                channels.mask.hold_in(spare)
            (channels.mask.store if masked else VMOVUPS)(channels.pixel(pixels, index), result)

    channels.each_vector(to_pixels)


class _Channels:
    """The loop over a pixel's channels: whole vectors, and then the rest under a mask."""

    def __init__(self, asm: Assembler, span: int, spare: Reg) -> None:
        self.asm = asm
        self.offset, self.pointer = asm.general(), asm.general()
        self.whole, self.rest = asm.load("channels"), asm.load("channels")  # bytes, in the end
        AND(self.rest, asm.isa.lanes - 1)
        self.mask = LaneMask(asm, self.rest, [self.offset, self.pointer], spare)
        SUB(self.whole, self.rest)
        SHL(self.whole, 2)
        SHL(self.rest, 2)
        stride, self.bases = asm.load("point_stride"), [asm.load("points")]
        LEA(self.pointer, at(stride, stride, scale=2))
        for _ in range((span - 1) // 3):
            self.bases.append(asm.general())
            LEA(self.bases[-1], at(self.bases[-2], self.pointer))
        self.points = spaced(self.bases, stride, span)

    def pixel(self, table: Reg, index: int) -> Mem:
        MOV(self.pointer, at(table, offset=8 * index))
        return at(self.pointer, self.offset)

    def load(self, register: Reg, memory: Mem, masked: bool) -> None:
        (self.mask.load_once if masked else VMOVUPS)(register, memory)

    def each_vector(self, transform: Callable[[bool], None]) -> None:
        """Leaves the points at the end of the channels."""
        asm = self.asm
        XOR(self.offset, self.offset)
        CMP(self.offset, self.whole)
        with asm.skipped(JE, "no_vector"):
            vector = asm.loop("vector", hot=True)
            transform(False)
            for register in (*self.bases, self.offset):
                ADD(register, asm.isa.vector_bytes)
            CMP(self.offset, self.whole)
            JB(vector)
        TEST(self.rest, self.rest)
        with asm.skipped(JZ, "no_rest"):
            transform(True)
            for register in self.bases:
                ADD(register, self.rest)
