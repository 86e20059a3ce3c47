"""Products in 8 and 16 bits: the ways to run them, random operands, and NumPy's answers."""

import itertools

import numpy as np

import drupe
from drupe.descriptor import NUMPY_DTYPES
from support.back_ends import BACK_ENDS

_FEATURES = {"DRUPE_TEST_FEATURES": "vnni,bf16"}
WAYS = {
    "native": {},
    "widened": {"DRUPE_DISABLE": "vnni,bf16"},
    "avx2": BACK_ENDS["avx2"],
    "portable": BACK_ENDS["portable"],
    "portable with features": BACK_ENDS["portable"] | _FEATURES,
    "portable512": BACK_ENDS["portable512"],
    "portable512 with features": BACK_ENDS["portable512"] | _FEATURES,
}


def operand(random, shape, dtype):
    """Bytes take their whole range. Floats are small integers, whose sums are exact."""
    low, high = {"u8": (0, 256), "i8": (-128, 128)}.get(dtype, (-4, 5))
    return random.integers(low, high, shape).astype(NUMPY_DTYPES[dtype])


def run(primitive, **arrays):
    """Runs on plain arrays, and returns dst as one."""
    memories = {name: drupe.reorder(a, primitive.query_md(name)) for name, a in arrays.items()}
    return primitive.execute(**memories)["dst"].numpy()


def convolve(src, weights, stride, padding, dilation):
    """In float64. `weights` is (G, OC/G, IC/G, *kernel), and `padding` has a pair for each axis."""
    groups, kernel = weights.shape[0], weights.shape[3:]
    x = np.pad(src.astype(np.float64), [(0, 0), (0, 0), *padding])
    x = x.reshape(len(x), groups, weights.shape[2], *x.shape[2:])
    spans = [n - (k - 1) * d for n, k, d in zip(x.shape[3:], kernel, dilation, strict=True)]
    sums = 0
    for tap in itertools.product(*map(range, kernel)):
        steps = zip(tap, dilation, spans, stride, strict=True)
        seen = x[(..., *(slice(t * d, t * d + span, s) for t, d, span, s in steps))]
        sums = sums + np.einsum("ngi...,goi->ngo...", seen, weights[(..., *tap)].astype(np.float64))
    return sums.reshape(len(x), groups * weights.shape[1], *sums.shape[3:])


def convolve_transposed(src, weights, stride, padding, dilation):
    """`weights` is (G, IC/G, OC/G, *kernel)."""
    sizes = [(n - 1) * s + 1 for n, s in zip(src.shape[2:], stride, strict=True)]
    spread = np.zeros((*src.shape[:2], *sizes))
    spread[(..., *(slice(None, None, s) for s in stride))] = src
    flipped = np.flip(weights.swapaxes(1, 2), range(3, weights.ndim))
    reach = [((k - 1) * d,) * 2 for k, d in zip(weights.shape[3:], dilation, strict=True)]
    whole = convolve(spread, flipped, [1] * len(stride), reach, dilation)
    return whole[(..., *(slice(before, -after or None) for before, after in padding))]


def stored(y, dtype, scale=1.0, zero_point=0):
    """What a dst of that dtype holds for the f32 results `y`."""
    if dtype in ("u8", "i8"):
        limits = np.iinfo(NUMPY_DTYPES[dtype])
        y = np.clip(np.rint(y / np.float32(scale)) + zero_point, limits.min, limits.max)
    return y.astype(NUMPY_DTYPES[dtype])
