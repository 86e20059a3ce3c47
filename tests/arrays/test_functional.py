"""drupe.conv, conv_backward and Conv, against PyTorch in float64."""

import copy
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import drupe
from support.back_ends import environment


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def reference(x, w, b, dy=None, **options):
    """The result, then the gradients if there is a `dy`."""
    leaves = [torch.tensor(np.array(a, np.float64), requires_grad=True) for a in (x, w, b)]
    y = getattr(torch, f"conv{w.ndim - 2}d")(*leaves, **options)
    if dy is None:
        return y.detach().numpy()
    return [g.numpy() for g in torch.autograd.grad(y, leaves, torch.tensor(dy).double())]


def memory_mapped(array):
    with tempfile.TemporaryFile() as file:
        array.tofile(file)
        return np.memmap(file, array.dtype, "r", shape=array.shape)


def misaligned(array):
    return np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def moved(source, destination):
    def disguise(array):
        axes = source % array.ndim, destination % array.ndim
        return np.moveaxis(np.moveaxis(array, *axes).copy(), *axes[::-1])

    return disguise


# Each gives the same values in another form.
DISGUISES = {
    "plain": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "channels last": moved(1, -1),
    "channels first": moved(-1, 1),
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "sliced": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "big-endian": lambda array: array.astype(">f4"),
    "misaligned": misaligned,
    "memory-mapped": memory_mapped,
    "dlpack": lambda array: torch.tensor(array.copy()),
    "memory": lambda array: drupe.Memory.from_numpy(array.copy()),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(st.data())
@pytest.mark.parametrize("channels_last", [False, True])
def test_matches_pytorch(isa, channels_last, data):
    def numbers(count, low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * count))

    (axes, groups), (batch,) = numbers(2, 1, 3), numbers(1, 0, 2)  # 0: no batch axis
    (ic, oc), kernel, dilation = numbers(2, 1, 4), numbers(axes, 1, 3), numbers(axes, 1, 2)
    size = [(k - 1) * d + n for k, d, n in zip(kernel, dilation, numbers(axes, 1, 3), strict=True)]
    padding = data.draw(st.sampled_from(["same", "valid", numbers(axes, 0, 2)]))
    stride = 1 if padding == "same" else numbers(axes, 1, 2)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    x = integers(*[batch][:batch], groups * ic, *size)
    w, b = integers(groups * oc, ic, *kernel), integers(groups * oc)
    y = reference(x, w, b, **options)
    dy = integers(*y.shape)
    dx, dw, db = reference(x, w, b, dy, **options)
    if channels_last:
        x, y, dx, dy = (np.moveaxis(a, -axes - 1, -1) for a in (x, y, dx, dy))
        w, dw = (np.moveaxis(a, (0, 1), (-1, -2)) for a in (w, dw))

    forms = st.sampled_from(list(DISGUISES))
    x, w, b, dy = (DISGUISES[data.draw(forms)](a) for a in (x, w, b, dy))
    options["channels_last"] = channels_last
    results = drupe.conv(x, w, b, **options), drupe.Conv(w, b, **options)(x)
    results += drupe.conv_backward(x, w, dy, **options)
    for result, expected in zip(results, (y, y, dx, dw, db), strict=True):
        assert_array_equal(result, expected.astype(np.float32), strict=True)
    if isinstance(x, np.ndarray) and x.flags.c_contiguous:
        assert all(result.flags.c_contiguous for result in results[:3])


X, W, B = integers(2, 4, 20, 20), integers(18, 4, 3, 3), integers(18)


@pytest.mark.parametrize("form", DISGUISES)
def test_every_form_of_array(form):
    x, w, b = map(DISGUISES[form], (X, W, B))
    assert_array_equal(drupe.conv(x, w, b), reference(X, W, B))


def test_zero_strides():
    x, w, b = (np.broadcast_to(a[..., :1], a.shape) for a in (X, W, B))
    assert_array_equal(drupe.conv(x, w, b), reference(x, w, b))


def test_the_result_follows_the_layout_of_x():
    assert drupe.conv(DISGUISES["channels last"](X), W).transpose(0, 2, 3, 1).flags.c_contiguous
    assert drupe.conv(X[:, :1].copy(), W[:, :1]).flags.c_contiguous
    assert drupe.conv(X[..., :1, :1].copy(), W, padding=2).flags.c_contiguous


def test_int32_and_activations():
    expected = reference(X, W, B)
    result = drupe.conv(*(a.astype(np.int32) for a in (X, W, B)))
    assert_array_equal(result, expected.astype(np.int32), strict=True)
    assert_array_equal(drupe.conv(X, W, B, activation="relu"), expected.clip(0))
    layer = drupe.Conv(W, B, activation=drupe.Eltwise("clip", -2, 5))
    assert_array_equal(layer(X), expected.clip(-2, 5))


def test_an_empty_batch():
    y = drupe.conv(X[:0], W, B)
    dx, dw, db = drupe.conv_backward(X[:0], W, y)
    assert (y.shape, dx.shape, dw.shape) == ((0, 18, 18, 18), (0, 4, 20, 20), W.shape)
    assert not dw.any()
    assert not db.any()


def test_a_layer_owns_its_weights_and_travels_between_cpus():
    w, b = W[:, :2].transpose(2, 3, 1, 0).copy(), B.copy()
    layer = drupe.Conv(w, b, groups=2, padding="same", activation="relu", channels_last=True)
    w[:] = b[:] = 0
    x = X.transpose(0, 2, 3, 1)
    expected = reference(X, W[:, :2], B, groups=2, padding=1).clip(0).transpose(0, 2, 3, 1)
    with environment(DRUPE_ISA="portable"):
        for same in (layer, pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
            assert_array_equal(same(x), expected)


def test_many_threads_share_a_layer():
    layer, expected = drupe.Conv(W), reference(X, W, 0 * B)
    with ThreadPoolExecutor(6) as pool:
        for scale, result in enumerate(pool.map(lambda scale: layer(scale * X), range(100))):
            assert_array_equal(result, scale * expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X.astype(np.float64)}, r"x.astype\(np.float32\)"),
        ({"w": W.astype(np.float16)}, r"w.astype\(np.float32\)"),
        ({"x": X.astype(np.int32)}, "x is int32 and w is float32"),
        ({"w": W.astype(np.int32), "b": None}, r"w.astype\(np.float32\)"),
        ({"x": torch.ones(X.shape, dtype=torch.cfloat).conj().imag}, "x is a lazily negated"),
        ({"x": X.tolist()}, "x must be"),
        ({"x": torch.ones(X.shape, requires_grad=True)}, "x cannot be shared"),
        ({"x": X[0, 0]}, "x needs 4 axes"),
        ({"x": X[:, :3]}, "has 3 channels"),
        ({"x": X[..., :2]}, "larger than"),
        ({"w": W[0, 0]}, "w has shape"),
        ({"b": B[:3]}, r"b is float32 \(3,\)"),
        ({"groups": 0}, "groups is 0"),
        ({"groups": 4}, "divide"),
        ({"groups": 1.0}, "groups must be an integer"),
        ({"stride": 0}, "stride"),
        ({"stride": True}, "stride must be an integer"),
        ({"padding": -1}, "padding"),
        ({"padding": "full"}, "'same' and 'valid'"),
        ({"padding": "same", "stride": 2}, "needs stride 1"),
        ({"activation": "rleu"}, "relu"),
        ({"activation": np.tanh}, "activation must be"),
        ({"channels_last": "no"}, "channels_last"),
    ],
)
def test_refusals(change, message):
    drupe.conv(X, W, B)  # a cached plan must not let its near misses through
    arguments = {"x": X, "w": W, "b": B, **change}
    with pytest.raises(drupe.InvalidArgument, match=message):
        drupe.conv(**arguments)
    x = arguments.pop("x")
    with pytest.raises(drupe.InvalidArgument, match=message):
        drupe.Conv(**arguments)(x)


def test_refuses_a_gradient_of_another_shape():
    with pytest.raises(drupe.InvalidArgument, match=r"dy is .*\(2, 18, 18, 18\)"):
        drupe.conv_backward(X, W, X)


def test_a_layer_takes_a_dilation_that_is_far_larger_than_its_input():
    x, w = integers(1, 4, 5, 5), integers(6, 4, 3, 3)
    layer = drupe.Conv(w, padding=2**30, dilation=2**30)
    assert_array_equal(layer(x), np.einsum("oc,nchw->nohw", w[:, :, 1, 1], x))
