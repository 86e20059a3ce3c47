"""Eltwise, Sum and Binary, through convolutions. DRUPE_TEST_FLOAT_STEP=101 sweeps more densely."""

import dataclasses
import functools
import os

import numpy as np
import pytest
import torch

import drupe
from drupe import Binary, Depthwise, Eltwise, InvalidArgument, MemoryDesc, Sum
from drupe._library import ffi, lib
from drupe.primitives.post_ops import make_chain
from drupe_gen.api import ELTWISE_ULPS
from support.conv_cases import (
    Case,
    activation_tags,
    random_activations,
    random_case,
    run,
    small_integers,
)
from support.eltwise_reference import (
    CASES,
    FUNCTIONS,
    HUGE,
    TINY,
    every_nth_float,
    promised_errors,
    reference,
    ulp_errors,
)
from support.layouts import tagged

OPERATORS = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "div": np.divide,
    "sub": np.subtract,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "lt": np.less,
    "eq": np.equal,
    "ne": np.not_equal,
    "prelu": lambda x, y: np.where(x < 0, x * y, x),
    "pow": lambda x, y: np.power(x.astype(np.float64), y.astype(np.float64)),
    "fmod": np.fmod,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}
EXTREMES = np.float32([np.nan, np.inf, -np.inf, 0, 1, -1, 2.5, -3.5, HUGE, -HUGE, TINY, -TINY])


def apply(post_op, x, **operands):
    """The post-op alone. With one channel, the identity passes even NaN and infinity through."""
    src, one = np.ascontiguousarray(x, np.float32).reshape(1, 1, -1), np.ones((1, 1, 1), np.float32)
    descs = (MemoryDesc(array.shape, format="abc") for array in (src, one))
    conv = drupe.ConvForward(*descs, post_ops=[post_op])
    return conv.execute(src=src, weights=one, **operands)["dst"].numpy().reshape(np.shape(x))


def assert_accurate(kind, alpha, beta, x, got):
    exact = reference(kind, x, alpha, beta).ravel()
    errors = ulp_errors(got.ravel(), exact, 1 if kind.endswith("coarse") else TINY)
    worst = errors.argmax()
    assert errors[worst] <= ELTWISE_ULPS[kind] + 1e-6, (
        f"{kind}({x.flat[worst]}) with {alpha}, {beta} is {got.flat[worst]}, not {exact[worst]}"
    )


@functools.cache
def sweep():
    step = int(os.environ.get("DRUPE_TEST_FLOAT_STEP", "200003"))
    near_one = 1 + np.arange(-1000, 1000) * 2.0**-24
    curved = (np.linspace(-edge, edge, 2**31 // step) for edge in (110, 15, 2))
    halves = np.arange(-20, 20) / 2
    return np.concatenate([EXTREMES, every_nth_float(step), near_one, halves, *curved], dtype="f")


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_eltwise_is_as_accurate_as_the_manual_says(isa, kind):
    for _, alpha, beta in (case for case in CASES if case[0] == kind):
        assert_accurate(kind, alpha, beta, sweep(), apply(Eltwise(kind, alpha, beta), sweep()))


def test_the_manual_states_the_declared_bounds():
    assert promised_errors() == ELTWISE_ULPS


def test_every_kind_is_tested():
    for enum, tested in (("drupe_eltwise", FUNCTIONS), ("drupe_binary", OPERATORS)):
        members = ffi.typeof(enum).relements
        assert {f"{enum}_{kind}".upper() for kind in tested} == set(members)


def test_powers_that_a_float_can_hold_are_exact(isa):
    x = np.arange(-200, 200, dtype=np.float32)
    np.testing.assert_array_equal(apply(Eltwise("pow", 2, 3), x), 2 * x * x * x)
    np.testing.assert_array_equal(apply(Eltwise("pow", 1, 0.5), x * x), np.abs(x))


def test_a_normal_result_survives_a_denormal_on_its_way(isa):
    x = np.float32([-3.5e-38, -2e-38])
    assert_accurate("selu", 0.3, 2, x, apply(Eltwise("selu", 0.3, 2), x))
    divisors = np.float32(np.linspace(1e-36, 9e-36, 64)).reshape(1, 1, -1)
    x = np.nextafter(divisors * np.float32(1001), np.float32(0))
    x = np.concatenate([x, divisors * np.float32(3), divisors * np.float32(1e20)], axis=2)
    divisors = np.tile(divisors, 3)
    got = apply(Binary("fmod", MemoryDesc(x.shape, format="abc")), x, post0_src=divisors)
    np.testing.assert_array_equal(got, combine(np.fmod, x, divisors))


def test_defaults_are_pytorchs():
    f = torch.nn.functional
    theirs = {
        "soft_relu": f.softplus,
        "swish": f.silu,
        "logistic": torch.sigmoid,
        "gelu_erf": f.gelu,
        "gelu_tanh": functools.partial(f.gelu, approximate="tanh"),
        "not": lambda x: (x == 0).double(),
    }
    x = torch.linspace(-8, 8, 321)
    for kind in FUNCTIONS.keys() - {"clip", "linear", "pow", "quantize", "dequantize"}:
        name = kind.removesuffix("_coarse")
        function = theirs.get(name) or getattr(f, name, None) or getattr(torch, name)
        expected = function(x.double()).numpy()
        np.testing.assert_allclose(apply(Eltwise(kind), x), expected, 1e-6, 1e-6, err_msg=kind)


def combine(operator, x, y):
    """In f32, with denormal results flushed."""
    with np.errstate(all="ignore"):
        result = operator(x, y).astype(np.float32)
    return np.where(np.abs(result) < TINY, np.float32(0), result)


@pytest.mark.parametrize("kind", OPERATORS)
def test_binary_on_every_pair_of_extremes(isa, kind):
    x, y = (grid.reshape(1, 1, -1) for grid in np.meshgrid(EXTREMES[:-2], EXTREMES[:-2]))
    binary = Binary(kind, MemoryDesc(y.shape, format="abc"))
    np.testing.assert_array_equal(apply(binary, x, post0_src=y), combine(OPERATORS[kind], x, y))


def random_post_op(rng, dims):
    choice = rng.random()
    if choice < 0.12:
        return Sum(rng.choice([1, 1, -2, 0.5]))
    if choice < 0.5:
        # Most chains must keep their numbers varied, so that a misplaced element shows.
        tame = ["relu", "tanh", "elu", "abs", "linear", "swish", "gelu_erf", "mish", "hardswish"]
        kind = rng.choice(tame if rng.random() < 0.8 else list(FUNCTIONS))
        needed = {"clip": (-1, 6), "linear": (0.75, -1), "pow": (1, 2), "quantize": (0.5, 3)}
        return Eltwise(kind, *needed.get(kind.removeprefix("de"), ()))
    kind = rng.choice(["add", "sub", "mul"] if rng.random() < 0.7 else list(OPERATORS))
    shape = tuple(dim if rng.random() < 0.6 else 1 for dim in dims)
    return Binary(kind, MemoryDesc(shape) if rng.random() < 0.2 else random_activations(rng, shape))


def check_chain(rng, case, src_md, dst_format, make_post_ops):
    """Each eltwise is run alone and checked against float64; the chain must give the same bits."""
    x, w = small_integers(rng, case.src), small_integers(rng, case.weights)
    b = small_integers(rng, case.channels) if case.bias else None
    expected = case.forward(x, w, b).astype(np.float32)
    values = {"src": x, "weights": w, "bias": b, "dst": small_integers(rng, expected.shape)}
    post_ops = make_post_ops(expected.shape)
    for i, op in enumerate(post_ops):
        if isinstance(op, Sum):
            expected = combine(np.add, expected, np.float32(op.scale) * values["dst"])
        elif isinstance(op, Binary):
            operand = values[f"post{i}_src"] = rng.integers(-8, 9, op.md.dims).astype("f") / 4
            expected = combine(OPERATORS[op.kind], expected, operand)
        else:
            before, expected = expected, apply(op, expected)
            assert_accurate(op.kind, op.alpha, op.beta, before, expected)
    options = {"bias": case.bias, "dst_format": dst_format, "post_ops": post_ops, **case.options}
    conv = drupe.ConvForward(src_md, MemoryDesc(case.weights), **options)
    run(rng, conv, **values)["dst"].check(expected)


@pytest.mark.parametrize("seed", range(40))
def test_random_chains(isa, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng, pointwise=seed % 4 > 0)
    src_tag, dst_tag = rng.choice(activation_tags(len(case.src)), 2)
    length = (1, 2, 3, 6, 32)[seed % 5]
    check_chain(
        rng,
        case,
        tagged(case.src, src_tag).md,
        dst_tag,
        lambda dims: [random_post_op(rng, dims) for _ in range(length)],
    )


@pytest.mark.parametrize("dst_tag", activation_tags(4))
@pytest.mark.parametrize(
    ("src", "channels"), [((2, 3, 5, 7), 21), ((2, 2, 3, 9), 601), ((2, 2, 37, 41), 3)]
)
def test_every_broadcast_in_every_layout(isa, src, channels, dst_tag):
    def differences(dims, tags):
        shapes = [tuple(np.where(kept, dims, 1).tolist()) for kept in np.ndindex(2, 2, 2, 2)]
        return [Binary("sub", tagged(shape, tag).md) for shape in shapes for tag in tags]

    rng, case = np.random.default_rng(0), Case(src, (channels, src[1], 1, 1))
    tags = activation_tags(4)
    for pair in (tags[:2], tags[2:]):
        check_chain(
            rng, case, tagged(src, dst_tag).md, dst_tag, functools.partial(differences, tags=pair)
        )


@pytest.mark.parametrize("tag", ["nChw8c", "nChw16c"])
def test_padding_lanes_stay_zero(isa, tag):
    case = Case((2, 5, 3, 3), (11, 5, 1, 1))
    chain = [Eltwise("exp"), Eltwise("linear", 2, 1), Binary("ge", MemoryDesc((1, 1, 1, 1))), Sum()]
    for length in range(1, len(chain) + 1):
        src_md, post_ops = MemoryDesc(case.src, format=tag), chain[:length]
        check_chain(np.random.default_rng(0), case, src_md, tag, lambda _, ops=post_ops: ops)


def test_post_ops_are_values():
    assert Eltwise("swish") == Eltwise("swish", np.float32(1)) != Eltwise("swish", 2)
    assert len({Sum(), Sum(1), Depthwise(), Depthwise(np.int64(3), bias=np.True_)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        Sum().scale = 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Eltwise("gelu"), "no kind 'gelu'.*gelu_tanh.*hardswish"),
        (lambda: Eltwise(["relu"]), "no kind"),
        (lambda: Eltwise("clip", 0), "needs both alpha and beta"),
        (lambda: Eltwise("linear"), "needs both"),
        (lambda: Eltwise("pow", beta=2), "needs both"),
        (lambda: Eltwise("clip", 6, 0), "alpha <= beta"),
        (lambda: Eltwise("clip", np.nan, 0), "alpha <= beta"),
        (lambda: Eltwise("relu", "0.1"), "alpha must be a number"),
        (lambda: Eltwise("relu", 1e39), "finite"),
        (lambda: Eltwise("relu", 10**400), "too large"),
        (lambda: Eltwise("soft_relu", 0), "divides by alpha"),
        (lambda: Sum(None), "scale must be a number"),
        (lambda: Sum(np.nan), "finite"),
        (lambda: Binary("exp", MemoryDesc((1,))), "no kind 'exp'.*add, mul"),
        (lambda: Binary("add", MemoryDesc((1,)), scale=2), "need an operand of u8 or i8"),
        (lambda: Binary("add", MemoryDesc((1,), "u8"), scale=0), "positive"),
        (lambda: Binary("add", MemoryDesc((1,), "i8"), zero_point=128), "from -128 to 127"),
        (lambda: Binary("add", np.zeros(3)), "must be a MemoryDesc"),
        (lambda: Depthwise(kernel=0), "kernel is 0"),
        (lambda: Depthwise(stride=2**70), "stride"),
        (lambda: Depthwise(padding=-1), "padding is -1"),
        (lambda: Depthwise(kernel=3.0), "kernel must be an integer"),
        (lambda: Depthwise(bias=np.zeros(3)), "bias must be True or False"),
        (lambda: make_chain([Sum()] * 33), "at most 32"),
        (lambda: make_chain([Depthwise(), Depthwise()]), r"post_ops\[1\] is a second Depthwise"),
        (lambda: make_chain([Sum(), Depthwise()]), r"post_ops\[0\] is a Sum before a Depthwise"),
        (lambda: apply(Binary("add", MemoryDesc((1, 1, 2))), np.zeros(3)), "post0_src: axis 2"),
        (lambda: apply(Binary("add", MemoryDesc((3,))), np.zeros(3)), "post0_src: expected 3"),
        (lambda: apply(Binary("add", MemoryDesc((1, 1, 3), "i32")), np.zeros(3)), "f32"),
        (lambda: apply(Binary("add", MemoryDesc((1, 1, 3))), np.zeros(3)), "post0_src"),
        (lambda: apply(Sum(), np.zeros(3)), "dst"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InvalidArgument, match=message):
        make()


def test_c_refusals_leave_the_chain_as_it_was():
    chain, md, null = make_chain([Sum()] * 31), MemoryDesc((1,)), ffi.NULL
    statuses = [
        lib.drupe_post_ops_create(null),
        lib.drupe_post_ops_add_eltwise(null, lib.DRUPE_ELTWISE_RELU, 0, 0),
        lib.drupe_post_ops_add_eltwise(chain, len(FUNCTIONS), 0, 0),
        lib.drupe_post_ops_add_eltwise(chain, 2**32 - 1, 0, 0),
        lib.drupe_post_ops_add_sum(null, 1),
        lib.drupe_post_ops_add_binary(null, lib.DRUPE_BINARY_ADD, md._handle),
        lib.drupe_post_ops_add_binary(chain, lib.DRUPE_BINARY_ADD, null),
        lib.drupe_post_ops_add_binary(chain, len(OPERATORS), md._handle),
        lib.drupe_post_ops_add_depthwise(null, 3, 1, 1, 1),
        lib.drupe_post_ops_add_depthwise(chain, 3, 1, 1, 1),
    ]
    assert set(statuses) == {lib.DRUPE_INVALID_ARGUMENT}
    lib.drupe_post_ops_destroy(null)
    assert lib.drupe_post_ops_add_sum(chain, 1) == lib.DRUPE_OK
    assert lib.drupe_post_ops_add_sum(chain, 1) == lib.DRUPE_INVALID_ARGUMENT
