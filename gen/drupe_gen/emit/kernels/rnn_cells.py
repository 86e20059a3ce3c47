"""Emits the recurrent cells, whose contracts are in `families/rnn_cells.py`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from peachpy.x86_64 import (
    ADD,
    CMP,
    DEC,
    JB,
    JNZ,
    JZ,
    LEA,
    MOV,
    SHL,
    SUB,
    TEST,
    VADDPS,
    VFMADD213PS,
    VFMADD231PS,
    VFNMADD213PS,
    VFNMADD231PS,
    VMOVUPS,
    VMULPS,
    VSUBPS,
    XOR,
)

from ..asm.assembler import Assembler
from ..asm.syntax import Mem, Reg, at
from ..math.maths import logistic, tanh

LSTM_GATES = "ifgo"
GRU_GATES = "urom"
PEEPHOLES = "ifo"


def emit_lstm_forward(asm: Assembler) -> None:
    """Two loops, since one would have too long a dependency chain for its turns to overlap."""
    walk = _Walk(asm, LSTM_GATES, ["gates"], ["c_before", "c", "h"], shared=["peephole"])
    i, f, g, o, c = asm.vectors(5)

    with walk.each_vector():
        VMOVUPS(c, walk.state("c_before"))
        for name, gate in zip("ifg", (i, f, g), strict=True):
            VMOVUPS(gate, walk.gate("gates", name))
        with walk.if_given("peephole"):
            VFMADD231PS(i, c, walk.peephole("i"))
            VFMADD231PS(f, c, walk.peephole("f"))
        tanh(asm, [g])
        logistic(asm, [i, f])
        for name, gate in zip("ifg", (i, f, g), strict=True):
            VMOVUPS(walk.gate("gates", name), gate)
        VMULPS(c, c, f)
        VFMADD231PS(c, i, g)
        VMOVUPS(walk.state("c"), c)

    with walk.each_vector():
        VMOVUPS(c, walk.state("c"))
        VMOVUPS(o, walk.gate("gates", "o"))
        with walk.if_given("peephole"):
            VFMADD231PS(o, c, walk.peephole("o"))
        tanh(asm, [c])
        logistic(asm, [o])
        VMOVUPS(walk.gate("gates", "o"), o)
        VMULPS(o, o, c)
        VMOVUPS(walk.state("h"), o)


def emit_lstm_backward(asm: Assembler) -> None:
    states = ["c_before", "c", "diff_h", "diff_h_more", "diff_c"]
    walk = _Walk(asm, LSTM_GATES, ["gates", "diff_gates"], states, shared=["peephole"])
    i, f, g, o, squashed, dh, dc, di, df, dg, do = asm.vectors(11)

    with walk.each_vector():
        VMOVUPS(squashed, walk.state("c"))
        tanh(asm, [squashed])
        for name, gate in zip(LSTM_GATES, (i, f, g, o), strict=True):
            VMOVUPS(gate, walk.gate("gates", name))
        VMOVUPS(dh, walk.state("diff_h"))
        with walk.if_given("diff_h_more"):
            VADDPS(dh, dh, walk.state("diff_h_more"))

        asm.note("through h = o * tanh(c)")
        VMULPS(dh, dh, o)
        VMULPS(do, dh, squashed)
        VFNMADD231PS(do, do, o)
        VFNMADD213PS(squashed, squashed, asm.constant(1.0))
        VMOVUPS(dc, walk.state("diff_c"))
        VFMADD231PS(dc, dh, squashed)
        with walk.if_given("peephole"):
            VFMADD231PS(dc, do, walk.peephole("o"))

        asm.note("through c = f * c_before + i * g")
        VMULPS(dg, dc, i)
        VMULPS(di, dg, g)
        VFNMADD231PS(di, di, i)
        VFNMADD213PS(g, g, asm.constant(1.0))
        VMULPS(dg, dg, g)
        VMULPS(dc, dc, f)
        VMULPS(df, dc, walk.state("c_before"))
        VFNMADD231PS(df, df, f)
        with walk.if_given("peephole"):
            VFMADD231PS(dc, di, walk.peephole("i"))
            VFMADD231PS(dc, df, walk.peephole("f"))

        VMOVUPS(walk.state("diff_c"), dc)
        for name, diff in zip(LSTM_GATES, (di, df, dg, do), strict=True):
            VMOVUPS(walk.gate("diff_gates", name), diff)


def emit_gru_forward(asm: Assembler, part: str) -> None:
    if part == "whole":
        walk = _Walk(asm, GRU_GATES, ["gates", "recurrent"], ["h_before", "h"], shared=["bias"])
    else:
        walk = _Walk(asm, GRU_GATES, ["gates"], ["h_before", "h"][: 1 + (part == "output")])
    u, r, o, m, h = asm.vectors(5)

    if part != "output":
        with walk.each_vector():
            for name, gate in zip("ur", (u, r), strict=True):
                VMOVUPS(gate, walk.gate("gates", name))
                if part == "whole":
                    VADDPS(gate, gate, walk.gate("recurrent", name))
            logistic(asm, [u, r])
            VMOVUPS(walk.gate("gates", "u"), u)
            VMOVUPS(walk.gate("gates", "r"), r)
            if part == "whole":
                VMOVUPS(m, walk.gate("recurrent", "o"))
                VADDPS(m, m, walk.state("bias"))
                VFMADD213PS(r, m, walk.gate("gates", "o"))
                VMOVUPS(walk.gate("gates", "o"), r)
            else:
                VMULPS(m, r, walk.state("h_before"))
            VMOVUPS(walk.gate("gates", "m"), m)

    if part != "reset":
        with walk.each_vector():
            VMOVUPS(o, walk.gate("gates", "o"))
            tanh(asm, [o])
            VMOVUPS(walk.gate("gates", "o"), o)
            VMOVUPS(h, walk.state("h_before"))
            VSUBPS(h, h, o)
            VFMADD231PS(o, h, walk.gate("gates", "u"))
            VMOVUPS(walk.state("h"), o)


def emit_gru_backward(asm: Assembler, part: str) -> None:
    gates = ["gates", "diff_gates", *["diff_recurrent"] * (part == "whole")]
    walk = _Walk(asm, GRU_GATES, gates, ["diff", "diff_h", *["h_before"] * (part != "reset")])
    u, r, o, dh, kept, du, dr, do, dm = asm.vectors(9)

    with walk.each_vector():
        if part != "reset":
            asm.note("through h = o + u * (h_before - o)")
            VMOVUPS(u, walk.gate("gates", "u"))
            VMOVUPS(o, walk.gate("gates", "o"))
            VMOVUPS(dh, walk.state("diff"))
            VADDPS(dh, dh, walk.state("diff_h"))
            VMULPS(kept, dh, u)
            VMOVUPS(walk.state("diff_h"), kept)
            VFNMADD231PS(dh, dh, u)
            VMOVUPS(du, walk.state("h_before"))
            VSUBPS(du, du, o)
            VMULPS(du, du, u)
            VMULPS(du, du, dh)
            VFNMADD213PS(o, o, asm.constant(1.0))
            VMULPS(do, dh, o)
            VMOVUPS(walk.gate("diff_gates", "u"), du)
            VMOVUPS(walk.gate("diff_gates", "o"), do)
        if part != "output":
            VMOVUPS(r, walk.gate("gates", "r"))
            if part == "whole":
                asm.note("through o + r * m")
                VMULPS(dm, do, r)
            else:
                asm.note("through m = r * h_before")
                VMOVUPS(dm, walk.state("diff"))
                VMOVUPS(kept, walk.state("diff_h"))
                VFMADD231PS(kept, dm, r)
                VMOVUPS(walk.state("diff_h"), kept)
            VMULPS(dr, dm, walk.gate("gates", "m"))
            VFNMADD231PS(dr, dr, r)
            VMOVUPS(walk.gate("diff_gates", "r"), dr)
        if part == "whole":
            for name, diff in zip("uro", (du, dr, dm), strict=True):
                VMOVUPS(walk.gate("diff_recurrent", name), diff)


class _Walk:
    """Visits each vector of cells of each row, and addresses the arguments there."""

    def __init__(
        self,
        asm: Assembler,
        names: str,
        gates: Sequence[str],
        states: Sequence[str],
        shared: Sequence[str] = (),
    ) -> None:
        """`names` has a letter for each gate. The rest name the arguments, by their kind of row.

        Those in `gates` have rows of all the gates, those in `states` rows of cells, and those in
        `shared` one row for all.
        """
        self.asm, self.names = asm, names
        self.strides = dict.fromkeys(gates, "gates_row") | dict.fromkeys(states, "state_row")
        self.rows = {name: asm.general() for name in self.strides}
        self.rows |= {name: asm.load(name) for name in shared}
        self.offsets = [asm.general() for _ in names]  # of the vector in a row, for each gate
        self.swaps = names == GRU_GATES  # the first two may lie in either order
        self.cell = asm.general() if self.swaps else self.offsets[0]
        self.rows_left = asm.general()
        self.row_bytes = asm.load("cells")
        SHL(self.row_bytes, 2)

    @contextmanager
    def each_vector(self) -> Iterator[None]:
        asm = self.asm
        first, second, third, fourth = self.offsets
        for name in self.strides:
            MOV(self.rows[name], asm.arg(name))
        MOV(self.rows_left, asm.arg("rows"))
        row = asm.loop("row")
        XOR(self.cell, self.cell)
        MOV(second, asm.arg("gate"))
        LEA(third, at(second, second))
        LEA(fourth, at(second, third))
        if self.swaps:
            MOV(first, asm.arg("update"))
            SUB(second, first)
        vector = asm.loop("vector", hot=True)
        yield
        for offset in self.offsets + [self.cell] * self.swaps:
            ADD(offset, asm.isa.vector_bytes)
        CMP(self.cell, self.row_bytes)
        JB(vector)
        for name, stride in self.strides.items():
            ADD(self.rows[name], asm.arg(stride))
        DEC(self.rows_left)
        JNZ(row)

    @contextmanager
    def if_given(self, name: str) -> Iterator[None]:
        TEST(self.asm.arg(name), -1)
        with self.asm.skipped(JZ, f"no_{name}"):
            yield

    def state(self, name: str) -> Mem:
        return self._at(name, self.cell)

    def gate(self, name: str, gate: str) -> Mem:
        return self._at(name, self.offsets[self.names.index(gate)])

    def peephole(self, gate: str) -> Mem:
        return self._at("peephole", self.offsets[PEEPHOLES.index(gate)])

    def _at(self, name: str, offset: Reg) -> Mem:
        return at(self.rows[name], offset)
