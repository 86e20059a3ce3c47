"""drupe.torch.freeze beside the models that it is given."""
# ruff: noqa: F401  (of the imported fixtures)

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import drupe
from support.back_ends import MACHINES, environment
from support.torch_support import fallbacks, seed_and_threads, torch

# isort: split

from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from drupe.torch import _parts, convert, freeze
from drupe.torch._recording import plans
from support.frozen import Net, assert_close, steps, with_statistics


def residual(m, x):
    x = m.a(x)
    y = m.norm(m.b(x.relu()))
    y += x
    return y.relu_()


def through_a_view(m, x):
    y = m.a(x)
    kept = y[:, 2:4]
    y[:, 3] *= 2
    return m.b(m.b(m.b(y))), kept


def attention(m, x):
    tokens = m.a(x).flatten(2).unflatten(1, (2, 4))
    return F.scaled_dot_product_attention(tokens, tokens, tokens)


def view_outlives_its_base(m, x):
    y = m.a(x)
    view = y.transpose(2, 3)
    return m.b(m.b(m.b(x) + y)).transpose(2, 3) - view


FUSED = {
    "batch norm": lambda m, x: F.relu6(m.norm(m.a(x))),
    "constants": lambda m, x: (m.a(x) * m.gain.exp() - 1) / 2 + m.gain,
    "functional": lambda m, x: F.conv2d(x, m.a.weight * 2, None, 2, 1).tanh(),
    "padding": lambda m, x: m.a(F.pad(x, (0, 1, 2, 0))),
    "residual is the source": lambda m, x: x + m.a(x),
    "pair": lambda m, x: F.silu(m.norm(m.depth(F.pad(m.point(x).relu(), (0, 1, 1, 1))))),
}
GRAPHS = FUSED | {
    "padding of ones": lambda m, x: m.a(F.pad(x, (1, 1), value=1)),
    "cropping": lambda m, x: m.a(F.pad(x, (-1, 1))),
    "residual": residual,
    "two operands": lambda m, x: (m.a(x) + m.b(x)) * x,
    "broadcast": lambda m, x: m.a(x) * m.point(x.mean((2, 3), keepdim=True)).sigmoid(),
    "classifier": lambda m, x: F.linear(m.a(x).mean((-1, 2)), m.b.weight[:5, :, 0, 0]),
    "other products": lambda m, x: m.a(x).reshape(-1, 8) @ m.b.weight[:, :, 0, 0],
    "pair with an operand": lambda m, x: m.depth(m.point(x) + m.a(x)),
    "pair whose middle is used": lambda m, x: (m.depth(y := m.point(x)), y),
    "norm after an activation": lambda m, x: m.norm(m.a(x).relu()),
    "itself": lambda m, x: (y := m.a(x)) * y,
    "wider type": lambda m, x: m.a(x) + m.gain.double(),
    "long chain": lambda m, x: sum([x] * 40, m.a(x)),
    "view": lambda m, x: m.a(x).view(len(x), -1),
    "change through a view": through_a_view,
    "view outlives its base": view_outlives_its_base,
    "weights from the input": lambda m, x: F.conv2d(m.a(x), x[:1, :, :2, :2]),
    "attention": attention,
    "pooling indices": lambda m, x: F.max_pool2d(m.a(x), 2, return_indices=True),
    "joining": lambda m, x: m.b(torch.cat(m.a(x).chunk(2, 1)[::-1], 1)),
    "lstm": lambda m, x: m.lstm(m.a(x).mean(2).permute(2, 0, 1)),
    "complex": lambda m, x: torch.view_as_complex(m.a(x)[..., :2].contiguous()).conj(),
    "complex, as it lies": lambda m, x: torch.view_as_complex(m.a(x[..., :2])) * 1j,
    "other types": lambda m, x: (x.bfloat16() * 2, x.half(), x.argmax(1), x > 0),
    "a constant for each shape": lambda m, x: m.a(x) * torch.arange(x.shape[3]) / x.shape[2],
    "no layer": lambda m, x: {"same": x, "gain": m.gain.detach()},
}


@pytest.fixture
def small_pairs_fuse(monkeypatch):
    monkeypatch.setattr("drupe.program.fusions.depthwise.LEAST_BANDED", 0)


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(name, small_pairs_fuse):
    model, x = Net(GRAPHS[name]), torch.randn(2, 8, 7, 6)
    frozen = freeze(model, x, strict=True)
    assert name not in FUSED or len(steps(frozen, x)) == 1
    for other in torch.randn_like(x), torch.randn(1, 8, 10, 5), torch.randn(3, 8, 4, 9):
        assert_close(frozen(other), model(other))


MOVES = [
    lambda m, x, y: m.a(x),
    lambda m, x, y: m.point(x) + y,
    lambda m, x, y: m.b(x).add_(y).relu_(),
    lambda m, x, y: m.point(x).tanh() * y.sigmoid(),
    lambda m, x, y: F.conv2d(F.pad(x, (2, 0, 1, 1)), m.depth.weight, groups=8),
    lambda m, x, y: F.conv2d(m.point(x), m.depth.weight, padding=1, groups=8) + y,
    lambda m, x, y: m.norm(x),
    lambda m, x, y: F.max_pool2d(x, 3, 1, 1),
    lambda m, x, y: x.mean((2, 3), keepdim=True) - y,
    lambda m, x, y: x.transpose(2, 3),
    lambda m, x, y: x.reshape(2, 8, -1).reshape(x.shape),
    lambda m, x, y: x.split(2)[0],
    lambda m, x, y: x.clone(),
    lambda m, x, y: x.clamp_(-1, 1),
    lambda m, x, y: (x[:, 2:5].mul_(y[:, :3].tanh()), x)[1],
    lambda m, x, y: (x[1, :, ::2].neg_(), y)[1],
    lambda m, x, y: (x.diagonal(0, 2, 3).zero_(), x)[1],
    lambda m, x, y: (x.flatten(2).unbind(2)[3].add_(1), x)[1],
    lambda m, x, y: (x.chunk(2, 1)[1].copy_(y[:, :4] / 2), x)[1],
    lambda m, x, y: x.permute(0, 1, 3, 2).sin_(),
    lambda m, x, y: x.data.transpose_(2, 3),
    lambda m, x, y: torch.zeros_like(x).add_(y),
    lambda m, x, y: torch.sub(x.cos(), y.sin(), out=x),
]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(MOVES), *[st.integers(1, 4)] * 2), min_size=4, max_size=14)
)
def test_random_graph(moves):
    """Each move reads two recent results. A place that is reused too early shows here."""

    def function(m, x):
        results = [m.a(x)] * 4
        for move, first, second in moves:
            results.append(move(m, results[-first], results[-second]))
        return results[-2:]

    torch.manual_seed(0)
    model, x = Net(function).requires_grad_(False), torch.randn(2, 8, 5, 5)
    frozen = freeze(model, torch.randn_like(x), strict=True)
    assert_close(frozen(x), model(x))


@pytest.mark.parametrize(
    "activation",
    [
        *(nn.ReLU(True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.GELU(), nn.GELU("tanh")),
        *(nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.Hardsigmoid(), nn.Sigmoid(), nn.Tanh()),
        *(torch.abs, torch.exp, lambda x: x.clamp(max=0.5), lambda x: x.clamp_min(-1)),
    ],
)
def test_activation_is_fused(activation):
    model, x = Net(lambda m, x: activation(m.a(x))), 6 * torch.randn(1, 8, 5, 5)
    frozen = freeze(model, x)
    assert len(steps(frozen, x)) == 1
    assert_close(frozen(x), model(x))


@pytest.mark.parametrize("axes", [1, 3])
def test_one_and_three_axes(axes):
    conv, norm = getattr(nn, f"Conv{axes}d"), getattr(nn, f"BatchNorm{axes}d")
    layers = conv(4, 6, 1), norm(6, affine=False), nn.ReLU(), conv(6, 6, 3, groups=6), nn.Dropout()
    model, x = with_statistics(nn.Sequential(*layers)), torch.randn(2, 4, *[5] * axes)
    frozen = freeze(model, x)
    assert len(steps(frozen, x)) == 2
    assert_close(frozen(x), model(x))
    assert_close(frozen(x[:0]), model(x[:0]))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize(
    "window",
    [(3, 2, 1), (2,), (3, 1, 1), (2, 1, 1), ((3, 2), (3, 1), (1, 0)), (3, 2, 1, 2), (4, 2, 2)],
)
def test_max_pooling_is_exact(window, ceil_mode):
    model = nn.MaxPool2d(*window, ceil_mode=ceil_mode)
    frozen = freeze(model)
    for size in (7, 8), (6, 3), (3, 9), *([(1, 2)] if window == (3, 2, 1) else []):
        x = torch.randn(2, 3, *size) - 2
        x[0, 0, 0, 1] = torch.nan
        with torch.inference_mode():
            frozen(-x)
        torch.testing.assert_close(frozen(x), model(x), rtol=0, atol=0, equal_nan=True)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("proj_size", [0, 3])
def test_streaming_lstm(proj_size, isa):
    model = nn.LSTM(5, 20, 2, batch_first=True, bidirectional=True, proj_size=proj_size)
    frozen, ours, theirs = freeze(model), None, None
    for length in 3, 1, 1, 4:
        x = torch.randn(2, length, 5)
        (y, ours), (expected, theirs) = frozen(x, ours), model(x, theirs)
        assert_close([y, ours], [expected, theirs])
    assert not frozen.fallbacks(x)


def test_chance_is_not_frozen():
    x = torch.randn(1, 8, 4, 4)
    frozen = freeze(Net(lambda m, x: m.a(x) + torch.randn(x.shape)), x, strict=True)
    assert not torch.equal(frozen(x), frozen(x))
    results = []
    for each in frozen._model[0].forward, frozen:  # a new shape draws no more than the model does
        torch.manual_seed(1)
        results.append([each(x[..., :3]), each(x[..., :3])])
    assert_close(*results)


def test_arguments_and_results_keep_their_form():
    def function(m, x, y=None, *, twice=False):
        z = m.a(x) * (1 + twice)
        return {"z": [z if y is None else z + y], "twice": twice, "nothing": None}

    model, (x, y) = Net(function), torch.randn(2, 1, 8, 4, 4)
    frozen = freeze(model, x, y=x)  # one tensor twice, where later calls have two
    for args, kwargs in [((x,), {"y": y}), ((x, y), {}), ((), {"x": y, "twice": True})]:
        ours, theirs = frozen(*args, **kwargs), model(*args, **kwargs)
        assert_close(ours.pop("z"), theirs.pop("z"))
        assert ours == theirs


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_are_the_callers_own(layout):
    model, x = Net(residual), torch.randn(2, 8, 4, 4).to(memory_format=layout)
    with torch.inference_mode():
        frozen = freeze(model, x)
    result = frozen(x.requires_grad_())
    frozen(-x)
    assert_close(result, model(x))
    assert result.stride() == model(x).stride() and not result.requires_grad


def test_is_a_snapshot_in_eval_mode():
    model, x = Net(residual), torch.randn(2, 8, 4, 4)
    before = copy.deepcopy(model)
    frozen = freeze(model.train(), x).train()
    assert model.training and type(model.a) is nn.Conv2d
    assert_close(list(model.state_dict().values()), list(before.state_dict().values()))
    model.a.weight.data.zero_()
    for each in frozen, copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen)), freeze(frozen):
        assert_close([each(x), each(x[:1])], [before(x), before(x[:1])])


def two_layers(m, x):
    return m.b(m.a(x))


def test_computed_weights_are_folded():
    model, x = Net(two_layers), torch.randn(1, 8, 4, 4)
    prune.l1_unstructured(model.a, "weight", 0.5)
    parametrizations.weight_norm(model.b)
    frozen = freeze(model, x)
    assert steps(frozen, x) == ["Conv", "Conv"]
    frozen = pickle.loads(pickle.dumps(frozen))
    assert_close(frozen(x), model(x))


REPARAMETRISED = {
    "pruned": lambda layer, name: prune.l1_unstructured(layer, name, 0.5),
    "old weight norm": nn.utils.weight_norm,
    "old spectral norm": nn.utils.spectral_norm,
    "weight norm": parametrizations.weight_norm,
    "spectral norm": parametrizations.spectral_norm,
}


@pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm`")
@pytest.mark.parametrize("how", REPARAMETRISED)
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_with_computed_weights(kind, how):
    model, x = kind(3, 4, 2, bidirectional=True), torch.randn(5, 2, 3)
    for name in "weight_hh_l0", "weight_ih_l1_reverse":
        REPARAMETRISED[how](model, name)
    frozen = freeze(model.eval(), x, strict=True)
    for other in -x, x[:3], x[:, :1]:
        assert_close(frozen(other), model(other))
    assert not frozen.fallbacks(x)

    frozen._whole.root.module._call_impl(x)  # as after a call that could not be frozen
    assert_close(frozen(x[:2]), model(x[:2]))


def test_shapes_share_a_program_and_are_forgotten(monkeypatch):
    monkeypatch.setattr(_parts, "_MOST_PLANS", 3)

    def function(m, x):
        y = m.a(F.pad(x, (1, x.shape[3] % 2))).view(8, x.shape[2], -1)
        return y * torch.arange(y.shape[2]) + y.cumsum(1)[:, : x.shape[2]]

    model = Net(function)
    frozen = freeze(model, strict=True)
    recordings = Mock(wraps=plans.Recording)
    monkeypatch.setattr(plans, "Recording", recordings)
    inputs = [torch.randn(1, 8, size, size) for size in range(2, 10)]
    results = [*map(frozen, inputs), frozen(inputs[-1])]
    assert recordings.call_count == len(inputs) + 1  # only the first shape needs a second call
    assert_close(results, [*map(model, inputs), model(inputs[-1])])
    kept = frozen._whole.root._plans.values()
    assert (len(kept), len({plan.engine for plan in kept})) == (3, 1)


@pytest.mark.parametrize("batch", [1, 2])
def test_results_have_pytorchs_strides_for_every_order_of_axes(batch):
    model = nn.Conv2d(3, 4, 1)
    others = freeze(model, strict=True), convert(copy.deepcopy(model))
    for order in itertools.permutations(range(4)):
        x = torch.empty_permuted((batch, 3, 5, 6), order).normal_()
        for other in others:
            assert_close(other(x), model(x))
            assert other(x).stride() == model(x).stride()


def test_concurrent_callers():
    model = Net(residual)
    frozen, inputs = freeze(model), [torch.randn(1, 8, 40, 40 + i % 3) for i in range(48)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(frozen, inputs)), [model(x) for x in inputs])


def test_runs_and_plans_in_dataloader_workers():
    torch.set_num_threads(3)
    model, images = Net(residual), torch.randn(3, 8, 64, 64)
    frozen = freeze(model)
    frozen(images[:2])
    loader = torch.utils.data.DataLoader(
        images, 2, num_workers=2, collate_fn=lambda batch: frozen(torch.stack(batch)), timeout=60
    )
    assert_close(torch.cat(list(loader)), model(images))


def test_bad_arguments():
    with pytest.raises(drupe.InvalidArgument, match="model must be"):
        freeze(torch.relu)
    with pytest.raises(drupe.InvalidArgument, match="algorithm is 'fast'"):
        freeze(Net(residual), algorithm="fast")
    with pytest.raises(RuntimeError, match="to have 8 channels"):
        freeze(Net(residual), torch.randn(1, 3, 4, 4))


def relative_error(ours, theirs):
    return float(((ours - theirs).norm() / theirs.norm()).detach())


def branching(m, x):
    return m.b(m.a(x if x.abs().sum() > 0 else -x).relu())


@pytest.mark.filterwarnings("ignore::drupe.torch.NotFrozenWarning")
@pytest.mark.parametrize("function", [two_layers, branching])
def test_int8(function):
    model = Net(function)
    model.a, model.b = nn.Conv2d(8, 128, 3, padding=1), nn.Conv2d(128, 64, 1)
    model.requires_grad_(False)
    x, y, z = (torch.randn(2, 8, 9, width) for width in (9, 8, 9))
    frozen = freeze(model, precision="int8", calibration=iter([x, (y,), {"x": z}]))
    for each in frozen, pickle.loads(pickle.dumps(frozen)):
        for other in torch.randn_like(x), torch.randn(1, 8, 12, 5):
            assert 1e-3 < relative_error(each(other), model(other)) < 0.05
    assert function is branching or "int8" in frozen.explain(x)
    assert "model.a" in frozen.explain(x)


def test_int8_warns_if_it_narrows_nothing():
    with pytest.warns(UserWarning, match="narrowed nothing") as caught:
        freeze(nn.ReLU(), precision="int8", calibration=[torch.randn(4, 4)])
    assert [each.filename for each in caught] == [__file__]


def test_int16_rounds_wide_layers():
    model, x = torch.nn.Linear(256, 256).eval(), torch.randn(5, 256)
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen3"]):
        frozen = freeze(model, x, precision="int16", strict=True)
        assert 1e-5 < relative_error(frozen(x), model(x)) < 1e-3
        assert torch.equal(pickle.loads(pickle.dumps(frozen))(x), frozen(x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_int16_rounds_recurrent_layers(kind):
    model, x = kind(64, 64, 2).eval(), torch.randn(5, 2, 64)
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen3"]):
        frozen = freeze(model, x, precision="int16", strict=True)
        assert 1e-5 < relative_error(frozen(x)[0], model(x)[0]) < 1e-3
        assert torch.equal(pickle.loads(pickle.dumps(frozen))(x)[0], frozen(x)[0])


def test_bf16_is_a_permission():
    model, x = Net(two_layers), torch.randn(2, 8, 9, 9)
    result = freeze(model, x, precision="bf16", strict=True)(x)
    assert result.dtype is torch.float32
    assert relative_error(result, model(x)) < (0.02 if "bf16" in drupe.features() else 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "f8"}, "precision is 'f8'"),
        ({"calibration": [torch.ones(1)]}, "calibration is for precision 'int8'"),
        ({"precision": "int8"}, "needs calibration"),
        ({"precision": "int8", "calibration": "ranges.json"}, "freeze needs typical inputs"),
        ({"precision": "int8", "calibration": []}, "calibration is empty"),
        ({"precision": "int8", "calibration": [torch.ones(1) / 0]}, r"\[0\] is not finite"),
    ],
)
def test_bad_precision(options, message):
    with pytest.raises(drupe.InvalidArgument, match=message):
        freeze(Net(residual), **options)


def hugging_face(name):
    hub = pytest.importorskip("transformers")
    if name == "mobilenet":
        config = hub.MobileNetV2Config(depth_multiplier=0.35, initializer_range=0.2)
        return with_statistics(hub.MobileNetV2ForImageClassification(config))
    sizes = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 2]}
    config = hub.ResNetConfig(layer_type=name, **sizes)
    return with_statistics(hub.ResNetForImageClassification(config))


@pytest.mark.parametrize("name", ["bottleneck", "mobilenet"])
def test_hugging_face(name, small_pairs_fuse):
    model, x = hugging_face(name), torch.randn(1, 3, 64, 64)
    frozen = freeze(model, x)
    assert not frozen.fallbacks(x)
    pairs = sum(step.count("Conv") == 2 for step in steps(frozen, x))
    assert pairs == 16 * (name == "mobilenet")
    assert (frozen.config.model_type, frozen.dtype) == (model.config.model_type, torch.float32)
    assert_close(frozen(x), model(x))
    options = {"pixel_values": torch.randn(2, 3, 45, 38), "output_hidden_states": True}
    assert_close(frozen(**options), model(**options))
