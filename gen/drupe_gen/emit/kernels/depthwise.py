"""Emits the depthwise strip. Its contract is in `families/depthwise.py`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from peachpy.x86_64 import (
    ADD,
    CMOVG,
    CMP,
    DEC,
    IMUL,
    JE,
    JG,
    JL,
    JMP,
    JNE,
    JNZ,
    JZ,
    KMOVD,
    LEA,
    MOV,
    PREFETCHT1,
    SUB,
    TEST,
    VADDPS,
    VFMADD231PS,
    VMOVAPS,
    VMOVDQU16,
    VMOVNTPS,
    VMOVUPS,
    VPERMW,
    k1,
    k2,
)

from ...families.depthwise import STRIP
from ..asm.assembler import Assembler
from ..asm.extensions import VCVTNEPS2BF16
from ..asm.syntax import Mem, Reg, at
from ..asm.vector import LaneMask, zero
from ..gemm.epilogue import clip
from ..gemm.tile import if_flag


def emit_depthwise(asm: Assembler, taps: int, stride: int, masked: bool) -> None:
    _convolve(_Strip(asm, taps, stride, masked))


def emit_bf16_depthwise(asm: Assembler, taps: int, stride: int) -> None:
    _convolve(_Bf16Strip(asm, taps, stride))


def _convolve(strip: "_Strip") -> None:
    with strip.each_row(), strip.each_strip(), strip.each_vector():
        strip.fetch_ahead()
        strip.start_sums()
        with strip.each_kernel_row():
            strip.move_weights(VMOVUPS)
            for output, weight in strip.each_product():
                VFMADD231PS(output, strip.input, weight)
        strip.end_sums()
        strip.store()


def emit_depthwise_gradient(asm: Assembler, taps: int, stride: int, masked: bool) -> None:
    strip = _Strip(asm, taps, stride, masked)
    with strip.each_row(), strip.each_strip(), strip.each_vector():
        strip.fetch_ahead()
        strip.load_outputs()
        strip.add_to_bias()
        with strip.each_kernel_row():
            strip.move_weights(VMOVUPS)
            for output, weight in strip.each_product():
                VFMADD231PS(weight, strip.input, output)
            strip.move_weights(lambda weight, memory: VMOVUPS(memory, weight))


class _Strip:
    """The registers of one kernel, and the phases that use them."""

    def __init__(self, asm: Assembler, taps: int, stride: int, masked: bool) -> None:
        self.asm = asm
        self.stride = stride
        self.outputs = asm.vectors(STRIP)
        self.weights = asm.vectors(taps)
        self.input = asm.vector()
        self.a, self.b, self.c, self.bias = (asm.general() for _ in range(4))  # at this vector
        self.pair, self.pointer, self.vectors_left = (asm.general() for _ in range(3))
        self.a_pixel, self.b_tap, self.c_pixel = map(asm.load, ("a_pixel", "b_tap", "c_pixel"))
        self.a_pixel3, self.a_row, self.last_pair = asm.general(), asm.load("a_row"), asm.slot()
        self.skip_first, self.skip_last = asm.general(), asm.general()  # of this strip's inputs
        self.row, self.next_output, self.repeated = (asm.slot() for _ in range(3))
        self.fetched = {"a": asm.slot(), "c": asm.slot()}
        LEA(self.a_pixel3, at(self.a_pixel, self.a_pixel, scale=2))
        IMUL(self.pair, asm.arg("batch_count"), 16)
        ADD(self.pair, asm.arg("batch"))
        MOV(self.last_pair, self.pair)

        self.load: Callable[..., Any] = VMOVUPS
        self.mask = None
        if masked:
            register = asm.vector()
            self.mask = LaneMask(asm, asm.arg("lanes"), [self.a, self.b], register)
            self.mask.hold_in(register)
            self.load = self.mask.load

    @contextmanager
    def each_row(self) -> Iterator[None]:
        index = self.pair
        MOV(index, 0)
        loop = self.asm.loop("row")
        MOV(self.row, index)
        yield
        MOV(index, self.row)
        ADD(index, 1)
        CMP(index, self.asm.arg("rows"))
        JNE(loop)

    @contextmanager
    def each_strip(self) -> Iterator[None]:
        asm, first, last = self.asm, self.pair, self.pointer  # outputs at which strips start
        MOV(first, 0)
        loop = asm.loop("strip")
        MOV(self.next_output, first)
        MOV(self.repeated, first)
        MOV(last, asm.arg("outputs"))
        SUB(last, STRIP)
        CMP(first, last)
        CMOVG(first, last)
        SUB(self.repeated, first)
        SUB(last, first)
        for skipped, name, distance in (
            (self.skip_first, "skip_first", first),
            (self.skip_last, "skip_last", last),
        ):
            IMUL(skipped, distance, -self.stride)
            ADD(skipped, asm.arg(name))
        self._point_at_strip(self.a, "a", first, self.stride)
        self._point_at_strip(self.c, "c", first, 1)
        MOV(self.b, asm.arg("b"))
        MOV(self.bias, asm.arg("bias"))
        yield
        MOV(first, self.next_output)
        ADD(first, STRIP)
        CMP(first, asm.arg("outputs"))
        JL(loop)

    @contextmanager
    def each_vector(self) -> Iterator[None]:
        asm = self.asm
        MOV(self.vectors_left, asm.arg("vectors"))
        loop = asm.loop("vector")
        yield
        for pointer, name in ((self.a, "a"), (self.b, "b"), (self.c, "c")):
            ADD(pointer, asm.arg(f"{name}_vector"))
        DEC(self.vectors_left)
        JNZ(loop)

    def fetch_ahead(self) -> None:
        """Fetches lines in order of address, which a strip's own loads are far from."""
        asm, lines = self.asm, self.pair
        for name, fetched in self.fetched.items():
            MOV(lines, asm.arg(f"{name}_lines"))
            TEST(lines, lines)
            with asm.skipped(JZ, f"{name}_fetched"):
                MOV(self.pointer, fetched)
                loop = asm.loop(f"fetch_{name}")
                PREFETCHT1(at(self.pointer))
                if name == "a" and self.stride == 2:  # then two rows are new
                    PREFETCHT1(at(self.pointer, self.a_row))
                ADD(self.pointer, 64)
                DEC(lines)
                JNZ(loop)
                MOV(fetched, self.pointer)

    def start_sums(self) -> None:
        zero(self.asm, self.outputs[0])
        TEST(self.bias, self.bias)
        with self.asm.skipped(JZ, "no_bias"):
            self.load(self.outputs[0], at(self.bias))
            ADD(self.bias, self.asm.isa.vector_bytes)
        for total in self.outputs[1:]:
            VMOVAPS(total, self.outputs[0])

    def end_sums(self) -> None:
        clip(self.asm, self.outputs, self.input)

    def load_outputs(self) -> None:
        asm, repeated = self.asm, self.pair
        MOV(self.pointer, self.c)
        for output, memory in zip(self.outputs, self._walk(self.c_pixel), strict=False):
            self.load(output, memory)
        MOV(repeated, self.repeated)
        counted = asm.label("counted")
        for o, output in enumerate(self.outputs[:-1]):
            CMP(repeated, o)
            JE(counted)
            zero(asm, output)
        asm.place(counted)

    def add_to_bias(self) -> None:
        TEST(self.bias, self.bias)
        with self.asm.skipped(JZ, "no_bias"):
            VADDPS(self.input, self.outputs[0], self.outputs[1])
            for addend in (*self.outputs[2:], at(self.bias)):
                VADDPS(self.input, self.input, addend)
            VMOVUPS(at(self.bias), self.input)
            ADD(self.bias, self.asm.isa.vector_bytes)

    @contextmanager
    def each_kernel_row(self) -> Iterator[None]:
        asm = self.asm
        MOV(self.pair, asm.arg("batch"))
        CMP(self.pair, self.last_pair)
        with asm.skipped(JE, "reduced"):
            loop = asm.loop("kernel_row", hot=True)
            yield
            ADD(self.pair, 16)
            CMP(self.pair, self.last_pair)
            JNE(loop)

    def move_weights(self, move: Callable[[Reg, Mem], Any]) -> None:
        self._point_at(self.b, 8)
        for weight, memory in zip(self.weights, self._walk(self.b_tap), strict=False):
            move(weight, memory)

    def each_product(self) -> Iterator[tuple[Reg, Reg]]:
        """Loads each input in turn, and gives the outputs and weights that go with it."""
        taps = len(self.weights)
        count = (STRIP - 1) * self.stride + taps
        self._point_at(self.a, 0)
        for i, memory in zip(range(count), self._walk(self.a_pixel, self.a_pixel3), strict=False):
            with ExitStack() as guard:
                for skipped, from_edge in ((self.skip_first, i), (self.skip_last, count - 1 - i)):
                    if from_edge < taps // 2:
                        CMP(skipped, from_edge)
                        guard.enter_context(self.asm.skipped(JG, "padding"))
                self.load_input(memory)
                for o, output in enumerate(self.outputs):
                    if 0 <= (tap := i - o * self.stride) < taps:
                        yield output, self.weights[tap]

    def load_input(self, memory: Mem) -> None:
        self.load(self.input, memory)

    def store(self) -> None:
        MOV(self.pointer, self.c)
        if self.mask or not self.asm.isa.has_masks:  # only whole lines can be streamed
            self._store_sums(self.mask.store if self.mask else VMOVUPS)
            return
        stored = self.asm.label("stored")
        with if_flag(self.asm, "stream"):
            self._store_sums(VMOVNTPS)
            JMP(stored)
        self._store_sums(VMOVUPS)
        self.asm.place(stored)

    def _store_sums(self, store: Callable[..., Any]) -> None:
        for total, memory in zip(self.outputs, self._walk(self.c_pixel), strict=False):
            store(memory, total)

    def _point_at_strip(self, pointer: Reg, name: str, first: Reg, stride: int) -> None:
        asm, spare = self.asm, self.pointer
        MOV(spare, self.row)
        MOV(pointer, asm.arg(f"{name}_rows"))
        MOV(pointer, at(pointer, spare, scale=8))
        ADD(pointer, asm.arg(name))
        MOV(spare, asm.arg(f"{name}_pixel"))
        IMUL(spare, first)
        LEA(pointer, at(pointer, spare, scale=stride))
        MOV(spare, asm.arg(f"{name}_ahead"))
        ADD(spare, pointer)
        MOV(self.fetched[name], spare)

    def _point_at(self, base: Reg, in_pair: int) -> None:
        MOV(self.pointer, at(self.pair, offset=in_pair))
        ADD(self.pointer, base)

    def _walk(self, step: Reg, step3: Reg = None) -> Iterator[Mem]:
        """The addresses pointer + n * step. The pointer moves when no index reaches."""
        yield at(self.pointer)
        while True:
            yield at(self.pointer, step)
            yield at(self.pointer, step, scale=2)
            if step3 is not None:
                yield at(self.pointer, step3)
                yield at(self.pointer, step, scale=4)
            LEA(self.pointer, at(self.pointer, step, scale=2 if step3 is None else 4))


class _Bf16Strip(_Strip):
    """Widens each input as it is loaded, and rounds each output. `k1` is the mask of lanes."""

    def __init__(self, asm: Assembler, taps: int, stride: int) -> None:
        super().__init__(asm, taps, stride, masked=True)
        # One shuffle, which zeroes the lower halves, does the work of an extension and a shift.
        self.places = asm.vector()
        VMOVUPS(self.places, asm.table([lane << 16 for lane in range(asm.isa.lanes)]))
        MOV(self.pointer.as_dword, 0xAAAAAAAA)
        KMOVD(k2, self.pointer.as_dword)

    def start_sums(self) -> None:
        for total in self.outputs:
            zero(self.asm, total)

    def end_sums(self) -> None:
        TEST(self.bias, self.bias)
        with self.asm.skipped(JZ, "no_bias"):
            self.load(self.input, at(self.bias))
            ADD(self.bias, self.asm.isa.vector_bytes)
            for total in self.outputs:
                VADDPS(total, total, self.input)
        super().end_sums()

    def load_input(self, memory: Mem) -> None:
        VMOVDQU16(self.input.as_ymm(k1.z), memory)
        VPERMW(self.input(k2.z), self.places, self.input)

    def store(self) -> None:
        MOV(self.pointer, self.c)
        self._store_sums(self._store_rounded)

    def _store_rounded(self, memory: Mem, total: Reg) -> None:
        VCVTNEPS2BF16(total.as_ymm, total)
        VMOVDQU16(memory(k1), total.as_ymm)
