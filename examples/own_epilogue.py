"""A dense layer with an activation of its own, which is fused into the kernel before the store."""

import ctypes
import subprocess
import tempfile

import numpy as np

from drupe_gen.emitter import Lockstep, Regs, eltwise, x86
from drupe_gen.toolkit import MatMul, generate


def snake(op: Lockstep, x: Regs) -> None:
    """x + sin(x)^2. `x` is a list of vector registers, and `op` issues an instruction for each."""
    with op.temporaries(1) as (sine,):
        op(x86.VMOVAPS, sine, x)
        eltwise(op, sine, "sin")
        op(x86.VFMADD231PS, x, sine, sine)


kernel = generate(MatMul(m=9, n=20, k=33, isa="avx2", epilogue=["bias", snake]), name="layer")

with tempfile.TemporaryDirectory() as folder:
    assembly, _ = kernel.write(folder)
    subprocess.run(["cc", "-shared", assembly, "-o", f"{folder}/layer.so"], check=True)
    layer = ctypes.CDLL(f"{folder}/layer.so").layer

rng = np.random.default_rng(0)
a, b, c, bias = arrays = [rng.random(dims, np.float32) for dims in ((9, 33), (33, 20), (9, 20), 20)]
layer((ctypes.c_void_p * 6)(*(array.ctypes.data for array in arrays)))  # the struct of layer.h
expected = a @ b + bias
np.testing.assert_allclose(c, expected + np.sin(expected) ** 2, rtol=1e-5)
print(f"{kernel.name}: {c.size} results agree with NumPy")
