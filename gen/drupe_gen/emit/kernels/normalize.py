"""Emits the kernels of normalisation. Their contracts are in `families/operators.py`."""

from peachpy.x86_64 import (
    LEA,
    MOV,
    VADDPS,
    VADDSS,
    VANDPS,
    VBROADCASTSS,
    VFMADD213PS,
    VFMADD231PS,
    VMOVSS,
    VMULPS,
    VSUBPS,
)

from ..asm.assembler import Assembler
from ..asm.lockstep import Regs
from ..asm.loops import counted
from ..asm.syntax import Reg, at
from ..asm.vector import across_lanes, zero
from .columns import Block, Columns


def emit_moments(asm: Assembler, kind: str) -> None:
    columns = Columns(asm, (4, 2, 1))
    source, shifts, rows_left = asm.load("from"), asm.load("shifts"), asm.general()
    results = asm.load("sums"), asm.load("squares")
    totals = sums, squares = asm.vectors(4), asm.vectors(4)
    next_row = asm.arg("from_row")

    def take(block: Block, vectors: Regs, shift: Regs, live: Reg = None) -> None:
        with asm.temporaries(2) as pair:
            for v in range(block.width):
                d = pair[v % 2]
                block.load_one(d, vectors[v])
                VSUBPS(d, d, shift[v])
                if block.mask and live:
                    VANDPS(d, d, live)
                VADDPS(sums[v], sums[v], d)
                VFMADD231PS(squares[v], d, d)

    if kind == "rows":
        shift, live = asm.vector(), columns.live_lanes()
        moves = (source, next_row), *((pointer, 4) for pointer in (shifts, *results))
        with counted(asm, "row", rows_left, asm.arg("rows"), *moves):
            VBROADCASTSS(shift, at(shifts))
            for register in sums + squares:
                zero(asm, register)
            columns.each(lambda block: take(block, block.at(source), [shift] * 4, live))
            for pointer, parts in zip(results, totals, strict=True):
                total = across_lanes(asm, parts, lambda a, b: VADDPS(a, a, b))
                VADDSS(total, total, at(pointer))
                VMOVSS(at(pointer), total)
        return

    row = asm.general()

    def down_columns(block: Block) -> None:
        with block.op.temporaries(1) as (shift,):
            block.load(shift, block.at(shifts))
            for pointer, parts in zip(results, totals, strict=True):
                block.load(parts, block.at(pointer))
            LEA(row, at(source, block.column, scale=4))
            with counted(asm, "row", rows_left, asm.arg("rows"), (row, next_row)):
                take(block, block.at(row, in_row=False), shift)
        for pointer, parts in zip(results, totals, strict=True):
            block.store(block.at(pointer), parts[: block.width])

    columns.each(down_columns)


def emit_normalize(asm: Assembler, kind: str) -> None:
    columns = Columns(asm, (4, 2, 1))
    source, target, rows_left = asm.load("from"), asm.load("to"), asm.general()
    lines = [asm.load(name) for name in ("means", "gains", "offsets")]
    moves = [(source, asm.arg("from_row")), (target, asm.arg("to_row"))]

    if kind == "columns":
        row, to_row = asm.general(), asm.general()

        def down_columns(block: Block) -> None:
            with block.op.temporaries(3) as numbers, asm.temporaries(1) as (x,):
                for registers, pointer in zip(numbers, lines, strict=True):
                    block.load(registers, block.at(pointer))
                MOV(row, source)
                MOV(to_row, target)
                steps = (row, moves[0][1]), (to_row, moves[1][1])
                places = block.at(row), block.at(to_row)
                with counted(asm, "row", rows_left, asm.arg("rows"), *steps):
                    for read, write, mean, gain, offset in zip(*places, *numbers, strict=True):
                        block.load_one(x, read)
                        VSUBPS(x, x, mean)
                        VFMADD213PS(x, gain, offset)
                        block.store([write], [x])

        columns.each(down_columns)
        return

    scale, bias, ahead = asm.load("scale"), asm.load("bias"), asm.load("ahead")
    moves.append((ahead, asm.arg("from_row")))
    mean, gain, offset = numbers = asm.vectors(3)

    def along_row(block: Block) -> None:
        op = block.op
        with op.temporaries(2) as (x, factor):
            block.load(x, block.at(source))
            block.fetch(ahead)
            op(VSUBPS, x, x, mean)
            op(VFMADD213PS, x, gain, offset)
            if kind == "scaled":
                with block.read(block.at(scale)) as factors:
                    op(VMULPS, x, x, factors)
            elif kind == "scaled_shifted":
                block.load(factor, block.at(scale))
                with block.read(block.at(bias)) as terms:
                    op(VFMADD213PS, x, factor, terms)
            block.store(block.at(target), x)

    with counted(asm, "row", rows_left, asm.arg("rows"), *moves, *((line, 4) for line in lines)):
        for register, pointer in zip(numbers, lines, strict=True):
            VBROADCASTSS(register, at(pointer))
        columns.each(along_row)
