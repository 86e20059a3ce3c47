"""Arrays as strided views of every sort, for the operators' tests."""

import numpy as np

import drupe
from drupe.descriptor import NUMPY_DTYPES
from support.back_ends import BACK_ENDS

GAP = 77  # what lies between a view's elements
COMPUTED = ("f32", "i32", "bf16", "f16", "i8", "u8")  # the dtypes that every operator takes


def seeds(isa, count):
    """Other ones for each back end, since most of what they test is shared."""
    first = count * list(BACK_ENDS).index(isa)
    return range(first, first + count)


def md_of(array):
    return drupe.Memory.from_numpy(array).desc


def random_view(rng, values):
    """The same values, with the axes in some order, and perhaps gaps."""
    ndim = values.ndim
    last = [0, *range(2, ndim), 1] if ndim > 2 else list(range(ndim))
    order = [list(range(ndim)), last, last, list(rng.permutation(ndim))][rng.integers(4)]
    gaps = rng.random(ndim) < rng.choice([0, 0.4])
    steps = [2 if gap and rng.random() < 0.3 else 1 for gap in gaps]
    shape = [n * step + 3 * gap for n, step, gap in zip(values.shape, steps, gaps, strict=True)]
    whole = np.full([shape[axis] for axis in order], GAP, values.dtype).transpose(np.argsort(order))
    parts = zip(values.shape, steps, gaps, strict=True)
    view = whole[tuple(slice(int(gap), gap + n * step, step) for n, step, gap in parts)]
    view[...] = values
    return view


def channels_last(values):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(values, 1, -1)), -1, 1)


def random_dims(rng, ndim, most=3000):
    while True:
        dims = rng.choice([1, 2, 3, 5, 8, 17, 33, 70, 300], ndim)
        if dims.prod() <= most:
            return tuple(dims.tolist())


def integers(rng, dims, dtype="f32"):
    """Small enough for every dtype."""
    return rng.integers(0 if dtype == "u8" else -4, 5, dims).astype(NUMPY_DTYPES[dtype])


def random_bits(rng, dims, dtype):
    dtype = NUMPY_DTYPES[dtype]
    return np.frombuffer(bytearray(rng.bytes(np.prod(dims) * dtype.itemsize)), dtype).reshape(dims)


def stored(values, dtype):
    """f32 values as a dst of that dtype holds them."""
    dtype = NUMPY_DTYPES[dtype]
    if dtype.kind in "iu":
        values = np.clip(np.rint(values), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(values, np.float32).astype(dtype)


def run_into_view(rng, operator, dims, dtype, options, **inputs):
    """Runs the operator into a random view, whose gaps must stay as they were."""
    dst = random_view(rng, np.zeros(dims, NUMPY_DTYPES[dtype]))
    sources = [md_of(array) for name, array in inputs.items() if name.startswith("src")]
    primitive = operator(sources if sources[1:] else sources[0], dst_md=md_of(dst), **options)
    primitive.execute(dst=dst, **inputs)
    assert primitive.impl in primitive.explain()
    result = dst.copy()
    dst[...] = GAP
    assert (dst.base == GAP).all()
    return result


def assert_same_on_any_threads(primitive, **inputs):
    """Returns the result."""
    before, results = drupe.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            drupe.set_num_threads(threads)
            results.append(primitive.execute(**inputs)["dst"].numpy())
    finally:
        drupe.set_num_threads(before)
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])
    return results[0]
