"""drupe.torch.freeze beside the models that it is given."""
# ruff: noqa: F401, F811  (of the imported fixtures)

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from support.torch_support import fallbacks, seed_and_threads, torch

# isort: split

from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune
from torch.utils._pytree import tree_leaves

from drupe.torch import _freeze, freeze


def assert_close(ours, theirs):
    assert type(ours) is type(theirs)
    for mine, expected in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        scale = expected.detach().abs().max().item() if expected.numel() else 0
        torch.testing.assert_close(mine, expected, rtol=0, atol=2e-4 * scale)


def with_statistics(model):
    """A new batch norm does nothing, which would hide a wrong folding."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 2)
            if layer.affine:
                layer.weight.data.uniform_(0.5, 1.5)
                layer.bias.data.normal_(0, 0.2)
    return model.eval()


class Net(nn.Module):
    """Layers of eight channels for a function to use."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.a, self.b = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.point, self.depth = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, stride=2, groups=8)
        self.norm, self.lstm = nn.BatchNorm2d(8), nn.LSTM(8, 4)
        self.gain = nn.Parameter(torch.randn(8, 1, 1))
        with_statistics(self)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def steps(frozen, *args):
    """Its steps, without their shapes, implementations and copies."""
    lines = frozen.explain(*args).splitlines()[:-1]
    names = [line.split(" -> ")[0].split(" [")[0].removesuffix(".default") for line in lines]
    return [name for name in names if name != "copy"]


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


GRAPHS = {
    "batch norm": (lambda m, x: F.relu6(m.norm(m.a(x))), ["conv + clip"]),
    "constants": (lambda m, x: (m.a(x) * m.gain.exp() - 1) / 2 + m.gain, ["conv"]),
    "functional": (lambda m, x: F.conv2d(x, m.a.weight * 2, None, 2, 1).tanh(), ["conv + tanh"]),
    "padding": (lambda m, x: m.a(F.pad(x, (0, 1, 2, 0))), ["conv"]),
    "padding of ones": (
        lambda m, x: m.a(F.pad(x, (1, 1), value=1)),
        ["aten.constant_pad_nd", "conv"],
    ),
    "cropping": (lambda m, x: m.a(F.pad(x, (-1, 1))), ["aten.constant_pad_nd", "conv"]),
    "residual": (residual, ["conv", "aten.relu", "conv + add + relu"]),
    "residual is the source": (lambda m, x: x + m.a(x), ["conv + add"]),
    "two branches": (lambda m, x: m.a(x) + m.norm(m.b(x)), ["conv", "conv + add"]),
    "two operands": (lambda m, x: (m.a(x) + m.b(x)) * x, ["conv", "conv + add + mul"]),
    "broadcast": (
        lambda m, x: m.a(x) * m.point(x.mean((2, 3), keepdim=True)).sigmoid(),
        ["aten.mean.dim", "conv + logistic", "conv + mul"],
    ),
    "classifier": (
        lambda m, x: F.linear(m.a(x).mean((-1, 2)), m.b.weight[:5, :, 0, 0], m.a.bias[:5]),
        ["conv", "conv", "conv", "aten.reshape"],
    ),
    "other means": (lambda m, x: (m.a(x).mean((1, 2)), m.b(x).mean()), None),
    "other products": (lambda m, x: m.a(x).reshape(-1, 8) @ m.b.weight[:, :, 0, 0], None),
    "pair": (
        lambda m, x: F.silu(m.norm(m.depth(F.pad(m.point(x).relu(), (0, 1, 1, 1))))),
        ["conv + relu + depthwise + swish"],
    ),
    "pair with an operand": (lambda m, x: m.depth(m.point(x) + m.a(x)), None),
    "pair whose middle is used": (lambda m, x: (m.depth(y := m.point(x)), y), ["conv", "conv"]),
    "norm after an activation": (
        lambda m, x: m.norm(m.a(x).relu()),
        ["conv + relu", "aten.native_batch_norm"],
    ),
    "scaled add": (lambda m, x: torch.add(m.a(x), x, alpha=2), ["conv", "aten.add.Tensor"]),
    "right operand": (lambda m, x: x - m.a(x), ["conv", "aten.sub.Tensor"]),
    "itself": (lambda m, x: (y := m.a(x)) * y, ["conv", "aten.mul.Tensor"]),
    "wider type": (lambda m, x: m.a(x) + m.gain.double(), ["conv", "aten.add.Tensor"]),
    "long chain": (lambda m, x: sum([x] * 40, m.a(x)), None),
    "view": (lambda m, x: m.a(x).view(len(x), -1), ["conv", "aten.reshape"]),
    "change through a view": (through_a_view, None),
    "view outlives its base": (view_outlives_its_base, None),
    "weights from the input": (lambda m, x: F.conv2d(m.a(x), x[:1, :, :2, :2]), None),
    "transposed": (lambda m, x: F.conv_transpose2d(m.a(x), m.b.weight), None),
    "group norm": (lambda m, x: F.group_norm(m.a(x)[:1, 2:6], 2), None),
    "attention": (attention, None),
    "pooling": (lambda m, x: m.b(F.max_pool2d(m.a(x), 3, 2, 1)), None),
    "pooling indices": (lambda m, x: F.max_pool2d(m.a(x), 2, return_indices=True), None),
    "joining": (lambda m, x: m.b(torch.cat(m.a(x).chunk(2, 1)[::-1], 1)), None),
    "lstm": (
        lambda m, x: m.lstm(m.a(x).mean(2).permute(2, 0, 1)),
        ["conv", "aten.mean.dim", "aten.permute", "aten.alias", "lstm"],
    ),
    "no layer": (lambda m, x: {"same": x, "gain": m.gain.detach()}, []),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph(name):
    function, expected = GRAPHS[name]
    model, x = Net(function), torch.randn(2, 8, 7, 6)
    frozen = freeze(model, x)
    assert "not frozen" not in frozen.explain(x)
    assert expected is None or steps(frozen, x) == expected
    for other in torch.randn_like(x), torch.randn(1, 8, 10, 5):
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
]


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
    frozen = freeze(model, torch.randn_like(x))
    assert "not frozen" not in frozen.explain(x)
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
    assert steps(frozen, x) == ["conv + relu", "conv"]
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
    assert steps(frozen, x).count("lstm") == 4
    assert len(frozen._weights._packed) == 4 * (3 if proj_size else 2)


def remembers(m, x):
    m.last = m.a(x) + getattr(m, "last", 0)
    return m.last


def counts(m, x):
    m.norm.num_batches_tracked += 1
    return m.a(x) * m.norm.num_batches_tracked


UNCAPTURED = {
    "branch": lambda m, x: m.a(x) if x[0, 0, 0, 0] > 0 else m.b(x),
    "mask": lambda m, x: m.a(x)[x > 0].view(-1),
    "numpy": lambda m, x: m.a(x) * float(x.numpy().max()),
    "list": lambda m, x: m.a(x) * x.flatten().tolist()[0],
    "changes its input": lambda m, x: m.a(x.relu_()),
    "strides": lambda m, x: m.a(x).as_strided((3, 3), (5, 2)),
    "remembers": remembers,
    "counts": counts,
}


@pytest.mark.parametrize("name", UNCAPTURED)
def test_what_cannot_be_captured_still_runs(name, fallbacks):
    model, x = Net(UNCAPTURED[name]).requires_grad_(False), torch.randn(1, 8, 4, 4)
    frozen = freeze(model, x)
    for other in x, -x, 2 * x:
        assert_close(frozen(other.clone()), model(other.clone()))
    assert frozen.explain(x).startswith("not frozen")
    assert "falls back" in fallbacks()


def test_chance_is_not_frozen():
    x = torch.randn(1, 8, 4, 4)
    frozen = freeze(Net(lambda m, x: m.a(x) + torch.randn(x.shape)), x)
    assert not torch.equal(frozen(x), frozen(x))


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


def test_computed_weights_are_folded():
    model, x = Net(lambda m, x: m.b(m.a(x))), torch.randn(1, 8, 4, 4)
    prune.l1_unstructured(model.a, "weight", 0.5)
    parametrizations.weight_norm(model.b)
    frozen = freeze(model, x)
    assert steps(frozen, x) == ["conv", "conv"]
    assert_close(frozen(x), model(x))


def test_shapes_share_weights_and_are_forgotten(monkeypatch):
    monkeypatch.setattr(_freeze, "_MOST_PLANS", 3)
    frozen = freeze(Net(residual), algorithm="direct")
    for size in range(1, 7):
        frozen(torch.randn(1, 8, size, size))
    assert (len(frozen._plans), len(frozen._weights._packed), len(frozen._idle_arenas)) == (3, 2, 1)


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


def hugging_face(name):
    hub = pytest.importorskip("transformers")
    if name == "mobilenet":
        config = hub.MobileNetV2Config(depth_multiplier=0.35, initializer_range=0.2)
        return with_statistics(hub.MobileNetV2ForImageClassification(config))
    sizes = {"embedding_size": 16, "hidden_sizes": [32, 64], "depths": [2, 2]}
    config = hub.ResNetConfig(layer_type=name, **sizes)
    return with_statistics(hub.ResNetForImageClassification(config))


@pytest.mark.parametrize("name", ["bottleneck", "basic", "mobilenet"])
def test_hugging_face(name, isa):
    model, x = hugging_face(name), torch.randn(1, 3, 64, 64)
    frozen = freeze(model, x)
    found = " ".join(steps(frozen, x))
    left = {word for word in found.split() if word.startswith("aten.")}
    assert left <= {"aten.reshape"}
    assert found.count("clip + depthwise + clip") == (16 if name == "mobilenet" else 0)
    assert_close(frozen(x), model(x))
    options = {"pixel_values": torch.randn(2, 3, 45, 38), "output_hidden_states": True}
    assert_close(frozen(**options), model(**options))
