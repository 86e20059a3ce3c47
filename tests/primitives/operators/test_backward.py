"""The backward passes of activations, pooling, softmax and MatMul, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import drupe
from drupe import (
    Elementwise,
    ElementwiseBackward,
    InvalidArgument,
    MatMul,
    MatMulBackwardData,
    MatMulBackwardWeights,
    MemoryDesc,
    Pooling,
    PoolingBackward,
    Softmax,
    SoftmaxBackward,
    Step,
    Unsupported,
)
from drupe_gen.eltwise import KINDS
from support.views import GAP, channels_last, integers, md_of, random_dims, random_view, seeds


def floats(rng, dims):
    return rng.standard_normal(dims, np.float32)


def gradients(function, diff_dst, *inputs):
    sources = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in inputs]
    found = torch.autograd.grad(function(*sources), sources, torch.tensor(diff_dst).double())
    return [each.numpy() for each in found]


def into_view_like(x, primitive, **inputs):
    """diff_src, written over a view whose gaps must stay as they were."""
    before = x.copy()
    whole = x.base.copy(order="K")
    offset = (x.ctypes.data - x.base.ctypes.data) // 4
    diff_src = np.lib.stride_tricks.as_strided(whole.ravel(order="K")[offset:], x.shape, x.strides)
    primitive.execute(diff_src=diff_src, **inputs)
    assert primitive.impl in primitive.explain()
    np.testing.assert_array_equal(x, before)
    result = diff_src.copy()
    diff_src[...] = GAP
    assert (whole == GAP).all()
    return result


# For each kind: alpha, beta and PyTorch's function.
ACTIVATIONS = [
    ("relu", 0, 0, torch.relu),
    ("relu", 0.25, 0, lambda x: functional.leaky_relu(x, 0.25)),
    ("clip", 0, 6, functional.relu6),
    ("elu", 1.5, 0, lambda x: functional.elu(x, 1.5)),
    ("celu", 1.5, 0, lambda x: functional.celu(x, 1.5)),
    ("selu", None, None, functional.selu),
    ("soft_relu", 2, 0, lambda x: functional.softplus(x, 2)),
    ("swish", 1.75, 0, lambda x: x * torch.sigmoid(1.75 * x)),
    ("linear", 2, 3, lambda x: 2 * x + 3),
    ("pow", 2, 3, lambda x: 2 * x**3),
    ("pow", 2, 0, lambda x: 2 * x**0),
    ("logistic", None, None, torch.sigmoid),
    *((f"silu{end}", None, None, functional.silu) for end in ("", "_coarse")),
    *((f"gelu_erf{end}", None, None, functional.gelu) for end in ("", "_coarse")),
    *(
        (f"gelu_tanh{end}", None, None, lambda x: functional.gelu(x, approximate="tanh"))
        for end in ("", "_coarse")
    ),
    *(
        (kind, None, None, getattr(functional, kind))
        for kind in ("softsign", "hardsigmoid", "hardswish", "mish")
    ),
    *(
        (kind, None, None, getattr(torch, kind))
        for kind in "tanh erf neg abs square sqrt rsqrt reciprocal exp log sin cos atan".split()  # noqa: SIM905
    ),
]


def test_every_gradient_is_tested():
    assert {row[0] for row in ACTIVATIONS} == {name for name in KINDS if KINDS[name].gradient}


def test_activations(isa):
    rng = np.random.default_rng(0)
    for kind, alpha, beta, function in ACTIVATIONS:
        values = 3 * floats(rng, (3, 21, 17))
        values[0, 0, :8] = 0, 3, -3, 6, 40, -40, 80, -80  # corners and tails
        if kind in ("sqrt", "rsqrt", "reciprocal", "log"):
            values = np.abs(values) + 0.01
        x, diff_dst = random_view(rng, values), random_view(rng, floats(rng, values.shape))
        fwd = Elementwise(
            [md_of(x)], [Step(kind, 0, alpha=alpha, beta=beta)], dst_md=md_of(diff_dst)
        )
        found = into_view_like(x, ElementwiseBackward(fwd), src=x, diff_dst=diff_dst)
        (wanted,) = gradients(function, diff_dst, x)
        np.testing.assert_allclose(found, wanted, rtol=2e-6, atol=6e-6, err_msg=kind)


@pytest.mark.parametrize("kind", ["relu", "mish", "hardswish"])
@pytest.mark.parametrize("over", ["src", "diff_dst"])
def test_an_activations_gradient_in_place(kind, over):
    rng = np.random.default_rng(0)
    inputs = {"src": floats(rng, (90, 70)), "diff_dst": floats(rng, (90, 70))}
    bwd = ElementwiseBackward(Elementwise([md_of(inputs["src"])], [Step(kind, 0)]))
    wanted = bwd.execute(**inputs)["diff_src"].numpy()
    bwd.execute(diff_src=inputs[over], **inputs)
    np.testing.assert_array_equal(inputs[over], wanted)


def random_pooling(rng, axes):
    """Drupe's options, and PyTorch's function."""
    kind = str(rng.choice(["max", "average"]))
    name = f"{'max' if kind == 'max' else 'avg'}_pool{axes}d"
    if rng.random() < 0.3:
        size = rng.integers(1, rng.choice([2, 7]), axes).tolist()
        function = getattr(functional, f"adaptive_{name}")
        return {"kind": kind, "output_size": size}, lambda x: function(x, size)
    kernel = rng.integers(1, 4, axes)
    shared = {
        "stride": rng.integers(1, 5, axes).tolist(),
        "padding": rng.integers(0, kernel // 2 + 1).tolist(),
        "ceil_mode": bool(rng.integers(2)),
    }
    if kind == "max":
        ours = theirs = {"dilation": rng.integers(1, 3, axes).tolist()}
    else:
        ours = {"count_padding": bool(rng.integers(2))}
        theirs = {"count_include_pad": ours["count_padding"]}
    options = {"kind": kind, "kernel": kernel.tolist(), **shared, **ours}
    return options, lambda x: getattr(functional, name)(x, kernel.tolist(), **shared, **theirs)


def test_pooling_with_ties(isa):
    for seed in seeds(isa, 60):
        rng = np.random.default_rng(seed)
        axes = int(rng.integers(1, 4))
        dims = 2, rng.choice([1, 3, 20, 150]), *rng.integers(5, 10, axes)
        options, function = random_pooling(rng, axes)
        x = random_view(rng, integers(rng, dims))
        diff_dst = random_view(rng, integers(rng, function(torch.tensor(x)).shape))
        bwd = PoolingBackward(Pooling(md_of(x), dst_md=md_of(diff_dst), **options))
        src = x if options["kind"] == "max" else None
        found = into_view_like(x, bwd, src=src, diff_dst=diff_dst)
        np.testing.assert_allclose(found, *gradients(function, diff_dst, x), atol=5e-6)


def test_pooling_of_nans_and_of_windows_on_the_padding(isa):
    x = np.array([[[1, np.nan, -np.inf, -np.inf]]], np.float32)
    bwd = PoolingBackward(Pooling(md_of(x), "max", 2, padding=2))
    found = bwd.execute(src=x, diff_dst=np.array([[[5, 6, 7, 8]]], np.float32))["diff_src"]
    assert found.numpy().tolist() == [[[0, 6, 7, 0]]]


def test_softmax(isa):
    for seed in seeds(isa, 40):
        rng = np.random.default_rng(seed)
        dims = random_dims(rng, rng.integers(1, 5))
        axis, log = int(rng.integers(len(dims))), bool(rng.integers(2))
        function = torch.log_softmax if log else torch.softmax
        x, dst = random_view(rng, 3 * floats(rng, dims)), random_view(rng, floats(rng, dims))
        diff_dst = drupe.reorder(floats(rng, dims), md_of(dst))
        fwd = Softmax(md_of(x), axis, log=log, dst_md=md_of(dst))
        fwd.execute(src=x, dst=dst)
        found = into_view_like(x, SoftmaxBackward(fwd), dst=dst, diff_dst=diff_dst)
        (wanted,) = gradients(lambda x: function(x, axis), diff_dst.numpy(), x)  # noqa: B023
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=2e-5 if log else 1e-6)


def test_matmul_is_exact_with_any_broadcast(isa):
    for seed in seeds(isa, 60):
        rng = np.random.default_rng(seed)
        m, k, n = rng.choice([0, 1, 3, 20, 70], 3, p=[0.04, 0.12, 0.28, 0.28, 0.28])
        batch = rng.integers(1, 4, rng.integers(5))
        left, right = (np.where(rng.random(batch.size) < 0.4, 1, batch) for _ in range(2))
        x = random_view(rng, integers(rng, (*left[rng.integers(2) :], m, k)))
        w = random_view(rng, integers(rng, (*right[rng.integers(4) :], k, n)))
        bias, accumulate = bool(rng.integers(2)), bool(rng.integers(2))
        fwd = MatMul(md_of(x), md_of(w) if rng.integers(2) else MemoryDesc(w.shape), bias=bias)
        diff_dst, weights = integers(rng, fwd.query_md("dst").dims), fwd.query_md("weights")
        wanted = gradients(lambda x, w, b: x @ w + b, diff_dst, x, w, np.zeros(n))

        inputs = {"diff_dst": diff_dst, "weights": drupe.reorder(w, weights)}
        np.testing.assert_array_equal(
            into_view_like(x, MatMulBackwardData(fwd), **inputs), wanted[0]
        )
        sums = {"diff_weights": drupe.reorder(w, weights)}
        sums |= {"diff_bias": np.ones(n, np.float32)} if bias else {}
        bwd = MatMulBackwardWeights(fwd, accumulate)
        bwd.execute(src=x, diff_dst=diff_dst, **sums)
        assert bwd.impl in bwd.explain()
        total = drupe.reorder((wanted[1] + accumulate * w).astype(np.float32), weights)
        np.testing.assert_array_equal(sums["diff_weights"].data, total.data)  # padding too
        if bias:
            np.testing.assert_array_equal(sums["diff_bias"], wanted[2] + accumulate)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
def test_the_same_bits_on_any_threads(layout):
    rng = np.random.default_rng(0)
    md = md_of(layout(floats(rng, (3, 40, 50, 60))))
    product = MatMul(md, MemoryDesc((3, 1, 60, 30)), bias=True)
    for bwd in (
        ElementwiseBackward(Elementwise([md], [Step("gelu_erf", 0)])),
        PoolingBackward(Pooling(md, "max", 3, stride=2)),
        PoolingBackward(Pooling(md, "average")),
        SoftmaxBackward(Softmax(md, 1)),
        MatMulBackwardData(product),
        MatMulBackwardWeights(product),
        MatMulBackwardWeights(MatMul(md, MemoryDesc((3, 40, 60, 30)))),
    ):
        mds = {name: bwd.query_md(name) for name in bwd.args}
        given = mds.keys() & {"src", "dst", "weights", "diff_dst"}
        inputs = {name: drupe.reorder(floats(rng, mds[name].dims), mds[name]) for name in given}
        results = set()
        for threads in 1, 2, 5:
            drupe.set_num_threads(threads)
            results.add(tuple(each.data.tobytes() for each in bwd.execute(**inputs).values()))
        assert len(results) == 1


MD, NARROW, RELU = MemoryDesc((2, 3, 3)), MemoryDesc((2, 3, 3), "bf16"), Step("relu", 0)


@pytest.mark.parametrize(
    ("backward", "forward", "error", "words"),
    [
        (ElementwiseBackward, lambda: Elementwise([MD], [RELU, RELU]), Unsupported, "one step"),
        (ElementwiseBackward, lambda: Elementwise([MD]), Unsupported, "one step"),
        (ElementwiseBackward, lambda: Elementwise([MD], [Step("floor", 0)]), Unsupported, "floor"),
        (ElementwiseBackward, lambda: Elementwise([NARROW], [RELU]), Unsupported, "bf16"),
        (PoolingBackward, lambda: Pooling(NARROW, "max"), Unsupported, "bf16"),
        (PoolingBackward, lambda: Softmax(MD), InvalidArgument, "Pooling, not Softmax"),
        (SoftmaxBackward, lambda: Softmax(MD, dst_md=NARROW), Unsupported, "dst is bf16"),
        (MatMulBackwardData, lambda: None, InvalidArgument, "MatMul, not NoneType"),
        (MatMulBackwardData, lambda: MatMul(MD, MD, precision="int16"), Unsupported, "int16"),
        (
            MatMulBackwardWeights,
            lambda: MatMul(MD, MD, post_ops=[drupe.Sum()]),
            InvalidArgument,
            "no post-ops",
        ),
    ],
)
def test_refusals(backward, forward, error, words):
    fwd = forward()
    with pytest.raises(error, match=words):
        backward(fwd)
