"""The models that these tests compile, and how."""

import os
import shutil

import numpy as np
import onnx

from drupe.cli import main
from drupe_gen.render import render
from support.onnx_support import model, noise
from support.programs import ROOT, run

# More than 0 also compiles every combination of options, and so many more random graphs.
MORE = int(os.environ.get("DRUPE_TEST_COMPILED", "0"))
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
# For allocations.h.
WRAP_ALLOCATIONS = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=mmap"


def stream():
    """A recurrent state, and a branch that an input decides."""
    return model(
        """(float[1,4,n] x, float[1,1,8] state, int64 mode) => (float[1,5] y, float[1,1,8] next) {
            one = Constant<value = int64 {1}>()
            fast = Equal(mode, one)
            c = Conv<pads = [1, 1]>(x, w)
            a = If(fast) <
                then_branch = t () => (float[] r) { r = Relu(c) },
                else_branch = e () => (float[] s) { s = Sigmoid(c) }>
            steps = Transpose<perm = [2, 0, 1]>(a)
            all, next = GRU<hidden_size = 8, linear_before_reset = 1>(steps, wx, wh, "", "", state)
            flat = Flatten(next)
            y = Gemm(flat, last)
        }""",
        w=noise(6, 4, 3) / 3,
        wx=noise(1, 24, 6) / 3,
        wh=noise(1, 24, 8) / 3,
        last=noise(8, 5),
    )


def pool():
    return model(
        """(float[1,1,4] x) => (float[1,1,2] y) {
            y = AveragePool<kernel_shape = [2], strides = [2]>(x)
        }"""
    )


def repeated(count=None):
    """Doubles x so many times, or as often as its input n says."""
    more, rows = (", int64 n", "") if count is None else ("", f"{count},3")
    return model(
        f"""(float[3] x{more}) => (float[3] y, float[{rows}] all) {{
            y, all = Loop(n, "", x) <body = turn (int64 i, bool go, float[3] v)
            => (bool again, float[3] w, float[3] row) {{
                again = Identity(go)
                w = Add(v, v)
                row = Neg(w)
            }}>
        }}""",
        **({} if count is None else {"n": np.array(count)}),
    )


AWKWARD = ['a */ b ??/ "\\', "a b\n#error \u5c42 %s"]


def varied():
    """Most kinds of step, with names that C could not take as they are."""
    made = model(
        """(float[b,16,12,12] x, int64[3] ids)
        => (float[] y, float[] z, int64[] where, float[] same) {
            c = Conv<pads = [1, 1, 1, 1]>(x, dense, bias)
            s = Sigmoid(c)
            silu = Mul(c, s)
            p = Conv(silu, pointwise)
            h = HardSwish(p)
            d = Conv<group = 24, pads = [1, 1, 1, 1], strides = [2, 2]>(h, depthwise)
            up = ConvTranspose<strides = [2, 2]>(d, transposed)
            sum = Add(up, x)
            small = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(sum)
            both = Concat<axis = 1>(small, small)
            y = Resize<mode = "linear">(both, "", scales)
            e = Gather(table, ids)
            n = LayerNormalization(e, bias)
            m = MatMul(n, matrix)
            t = Tanh(m)
            lines = Unsqueeze(t, axis)
            out = LSTM<hidden_size = 5>(lines, wx, wh)
            z = Softmax(out)
            where = ArgMax<axis = 1>(m)
            same = Identity(x)
        }""",
        dense=noise(16, 16, 3, 3) / 12,
        bias=noise(16),
        pointwise=noise(24, 16, 1, 1) / 4,
        depthwise=noise(24, 1, 3, 3) / 3,
        transposed=noise(24, 16, 2, 2) / 5,
        scales=np.float32([1, 1, 2, 2]),
        table=noise(10, 16),
        matrix=noise(16, 21) / 4,
        axis=np.int64([1]),
        wx=noise(1, 20, 21) / 4,
        wh=noise(1, 20, 5),
    )
    renamed = {"x": AWKWARD[0], "y": AWKWARD[1]}
    for node in made.graph.node:
        node.name = AWKWARD[0] + AWKWARD[1] + node.output[0]
        node.input[:], node.output[:] = (
            [renamed.get(n, n) for n in ns] for ns in (node.input, node.output)
        )
    made.graph.input[0].name, made.graph.output[0].name = AWKWARD
    return made


def compile_model(made, folder, name, *options):
    """Returns the exit status. The model's folder is `folder / name`."""
    onnx.save(made, folder / f"{name}.onnx")
    return main(["compile", str(folder / f"{name}.onnx"), "--out", str(folder / name), *options])


def make_again(folder, flags, target):
    """For a folder that holds one model after another.

    Nearly every file includes the header of the kernels' tables, which lists only those that the
    model uses. One that lists all and never changes spares two thirds of the build.
    """
    if not MORE:
        header = "target/kernels.h"
        (whole,) = render(ROOT / "templates", folder.parent / "whole", lambda name: header in name)
        shutil.copy2(whole, folder / "driver" / header)
    return make(folder, flags, target)


def make(folder, flags="", target="all"):
    """Without optimising, which would take far longer; and with AVX-512's portable twins."""
    run(
        "make",
        "-j2",
        "-C",
        folder,
        target,
        "CPPFLAGS=",
        "LDFLAGS=",
        f"CFLAGS=-O0 -Werror=implicit-function-declaration {flags}",
    )
    return folder / f"lib{folder.name}.so"
