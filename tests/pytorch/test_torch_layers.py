"""drupe.torch's layers beside the PyTorch layers that they replace."""
# ruff: noqa: F401, F811  (of the imported fixtures)

import copy
import io
import itertools
import pickle
import threading
from functools import partial

import pytest

import drupe
from support.torch_support import fallbacks, seed_and_threads, torch

# isort: split

from torch import nn
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.nn.utils import parametrizations, parametrize, rnn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from drupe.torch import LSTM, Conv2d, convert, revert

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-5)


def integers(*shape):
    return torch.randint(-3, 4, shape).float()


def pair(layer):
    return convert(copy.deepcopy(layer), layers="all"), layer


def floats(values):
    return [x for x in tree_leaves(values) if torch.is_tensor(x) and x.is_floating_point()]


def step(layer, *inputs):
    """The outputs, then the gradients of the inputs and the parameters."""
    torch.manual_seed(1)
    outputs = floats(layer(*inputs))
    sources = [x for x in [*floats(inputs), *layer.parameters()] if x.requires_grad]
    loss = sum((output * integers(*output.shape)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, sources)]


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "drupe":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


# Convolution

CONVS = {
    "1d": (lambda: nn.Conv1d(5, 7, 3, stride=2, padding=2), (2, 5, 11)),
    "1x1": (lambda: nn.Conv2d(20, 35, 1, bias=False), (2, 20, 5, 6)),
    "strided": (lambda: nn.Conv2d(3, 18, (3, 2), (2, 1), (1, 0), (1, 2)), (2, 3, 9, 8)),
    "groups": (lambda: nn.Conv2d(6, 9, 3, groups=3, padding="valid"), (1, 6, 5, 5)),
    "depthwise": (lambda: nn.Conv2d(19, 19, 3, groups=19, padding=1), (2, 19, 4, 7)),
    "same": (lambda: nn.Conv2d(4, 4, (4, 3), padding="same", dilation=(1, 2)), (1, 4, 6, 7)),
    "reflect": (lambda: nn.Conv2d(4, 5, 3, padding=(1, 2), padding_mode="reflect"), (1, 4, 6, 7)),
    "circular": (lambda: nn.Conv1d(4, 5, 4, padding="same", padding_mode="circular"), (2, 4, 7)),
    "one channel": (lambda: nn.Conv2d(1, 6, 3), (2, 1, 5, 5)),
    "one pixel": (lambda: nn.Conv2d(6, 4, 3, padding=1), (2, 6, 1, 1)),
    "unbatched": (lambda: nn.Conv2d(4, 5, 3), (4, 6, 7)),
    "no batch": (lambda: nn.Conv2d(4, 5, 3), (0, 4, 6, 7)),
    "3d": (lambda: nn.Conv3d(4, 6, (2, 3, 1), (1, 2, 1), (1, 1, 0)), (2, 4, 3, 5, 4)),
    "transposed": (lambda: nn.ConvTranspose2d(6, 4, (3, 2), (2, 3), 1, (1, 2), 2), (2, 6, 4, 5)),
    "transposed 1d": (lambda: nn.ConvTranspose1d(5, 7, 4, 2, 1, dilation=2, bias=False), (5, 9)),
    "transposed 3d": (lambda: nn.ConvTranspose3d(4, 3, 2, 2), (1, 4, 2, 3, 2)),
}


def integer_conv(name):
    make, shape = CONVS[name]
    layer = make()
    for parameter in layer.parameters():
        parameter.data = integers(*parameter.shape)
    return layer, integers(*shape)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CONVS)
def test_convolution_is_exact_in_every_layout(name, isa, fallbacks):
    layer, x = integer_conv(name)
    inputs = [x, x.repeat_interleave(2, -1)[..., ::2], x[..., :1].expand_as(x)]
    layers = [layer]
    if x.dim() == layer.weight.dim() > 3:
        inputs.append(x.to(memory_format=CHANNELS_LAST[x.dim()]))
        layers.append(copy.deepcopy(layer).to(memory_format=CHANNELS_LAST[x.dim()]))
    for ours, theirs in map(pair, layers):
        for x in inputs:
            x = x.detach().requires_grad_()
            torch.testing.assert_close(step(ours, x), step(theirs, x), rtol=0, atol=0)
    assert not fallbacks()


@pytest.mark.parametrize(
    "name", ["1d", "1x1", "depthwise", "one channel", "one pixel", "unbatched", "3d", "transposed"]
)
def test_results_have_pytorchs_strides(name):
    layer, x = integer_conv(name)
    for weights in torch.contiguous_format, CHANNELS_LAST.get(layer.weight.dim()):
        ours, theirs = pair(layer.to(memory_format=weights) if weights else layer)
        for order in itertools.permutations(range(x.dim())):
            other = torch.empty_permuted(x.shape, order).copy_(x)
            assert ours(other).stride() == theirs(other).stride(), order


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "value"),
    [("padding", "same"), ("padding", "valid"), ("padding", 2), ("stride", 2), ("dilation", [2])],
)
def test_an_option_assigned_later_counts(name, value, fallbacks):
    layer, x = nn.Conv2d(3, 4, (4, 3), padding=1), torch.randn(1, 3, 9, 9)
    layers = pair(layer)
    for each in layers:
        each(x)
        setattr(each, name, value)
    assert_close(*(each(x) for each in layers))
    assert not fallbacks()


def test_transposed_convolution_takes_an_output_size(fallbacks):
    x = torch.randn(1, 3, 4, 4)
    assert_close(*(layer(x, (9, 10)) for layer in pair(nn.ConvTranspose2d(3, 2, 3, 2))))
    assert not fallbacks()


def test_a_call_that_falls_back_computes_its_weights_once():
    layer = parametrizations.spectral_norm(nn.ConvTranspose2d(8, 8, 3)).double()
    nn.init.normal_(layer.parametrizations.weight.original)  # so each power iteration counts
    x = torch.randn(1, 8, 4, 4).double()
    assert_close(*(each(x, (6, 6)) for each in pair(layer)))


@pytest.mark.parametrize("bias", [True, False])
def test_linear_is_exact(bias, isa, fallbacks):
    layer, x = nn.Linear(21, 35, bias), integers(3, 5, 21)
    for parameter in layer.parameters():
        parameter.data = integers(*parameter.shape)
    ours, theirs = pair(layer)
    for other in (
        x,
        x[0],
        x[0, 0],
        x.transpose(0, 1),
        x[0].t().contiguous().t(),
        x[:, :1].expand_as(x),
    ):
        other = other.detach().requires_grad_()
        torch.testing.assert_close(step(ours, other), step(theirs, other), rtol=0, atol=0)
    assert not fallbacks()


@pytest.mark.parametrize("frozen", ["weight", "bias"])
def test_only_some_gradients(frozen):
    layer, x = integer_conv("strided")
    getattr(layer, frozen).requires_grad_(False)
    ours, theirs = pair(layer)
    assert_close(step(ours, x), step(theirs, x))


# LSTM and GRU

LSTMS = {
    "plain": {},
    "deep": {"num_layers": 3, "bidirectional": True, "batch_first": True},
    "projected": {"num_layers": 2, "proj_size": 5, "bias": False},
    "dropout": {"num_layers": 3, "dropout": 0.4, "batch_first": True},
    "all": {"num_layers": 2, "dropout": 0.4, "bidirectional": True, "proj_size": 3},
    "gru": {"num_layers": 2, "dropout": 0.4, "bidirectional": True, "batch_first": True},
    "gru without bias": {"bias": False},
}


def state_of(layer, *batch):
    stacks = layer.num_layers * (1 + layer.bidirectional)
    widths = layer.proj_size or layer.hidden_size, layer.hidden_size
    state = tuple(torch.randn(stacks, *batch, width, requires_grad=True) for width in widths)
    return state[0] if isinstance(layer, nn.GRU) else state


def packed(lengths, width):
    sequences = rnn.pack_sequence([torch.randn(n, width) for n in lengths], enforce_sorted=False)
    sequences.data.requires_grad_()
    return sequences


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("name", LSTMS)
def test_lstm_matches(name, isa, fallbacks):
    ours, theirs = pair((nn.GRU if "gru" in name else nn.LSTM)(7, 18, **LSTMS[name]))
    x = torch.randn(4, 4, 7, requires_grad=True)
    for inputs in [
        (x,),
        (x.detach(),),
        (x, state_of(ours, 4)),
        (x[::2, ::2], state_of(ours, 2)),
        (x[0], state_of(ours)),
        (packed([2, 5, 1, 5], 7),),
        (packed([2, 5, 1], 7), state_of(ours, 3)),
    ]:
        assert_close(step(ours, *inputs), step(theirs, *inputs))
    ours.eval(), theirs.eval()
    assert_close(step(ours, x), step(theirs, x))
    with torch.inference_mode():
        assert_close(ours(x), theirs(x))
    assert not fallbacks()


@pytest.mark.parametrize("batch_first", [False, True])
def test_lstm_output_has_pytorchs_strides(batch_first):
    ours, theirs = pair(nn.LSTM(3, 4, batch_first=batch_first))
    for x in torch.randn(2, 5, 3), torch.randn(5, 2, 3).transpose(0, 1):
        assert ours(x)[0].stride() == theirs(x)[0].stride()


def test_lstm_gives_back_the_packing():
    ours, theirs = pair(nn.LSTM(3, 4))
    sequences = packed([2, 5, 1], 3)
    assert_close(tuple(ours(sequences)[0]), tuple(theirs(sequences)[0]))


def test_lstm_gradient_through_the_last_state_alone():
    def gradient(layer):
        return torch.autograd.grad(layer(x)[1][0].sum(), layer.weight_hh_l0)

    x = torch.randn(5, 2, 3)
    assert_close(*map(gradient, pair(nn.LSTM(3, 4))))


# Every kind


def batch_norm():
    layer = nn.BatchNorm2d(3, track_running_stats=False)  # which torch.func would refuse
    for parameter in layer.parameters():
        nn.init.uniform_(parameter, 0.5, 1)
    return layer


each_kind = pytest.mark.parametrize(
    ("make", "shape"),
    [
        pytest.param(lambda: nn.Conv2d(3, 4, 3, padding=1), (2, 3, 5, 5), id="conv"),
        pytest.param(lambda: nn.LSTM(3, 4, bidirectional=True), (5, 2, 3), id="lstm"),
        pytest.param(lambda: nn.GRU(3, 4, bidirectional=True), (5, 2, 3), id="gru"),
        pytest.param(lambda: nn.Linear(3, 4), (5, 2, 3), id="linear"),
        pytest.param(lambda: nn.ConvTranspose2d(3, 4, 3, 2), (2, 3, 3, 3), id="transposed"),
        pytest.param(batch_norm, (4, 3, 3, 3), id="batch norm"),
    ],
)


def first(layer, x):
    return floats(layer(x))[0]


def reversed_axes(tensor):
    axes = [*range(tensor.dim())][::-1]
    return tensor.permute(axes).contiguous().permute(axes)


def rounded(tensor):
    return tensor.bfloat16() if tensor.is_floating_point() else tensor


# How a hook packs and unpacks, and the error that it may cause, as a share of the largest gradient.
HOOKS = {
    "floats as bf16": (lambda x: (rounded(x), x.dtype), lambda x: x[0].to(x[1]), 0.02),
    "all as bf16": (torch.Tensor.bfloat16, torch.Tensor.float, 0.02),
    "left as bf16": (rounded, lambda x: x, 0.02),
    "f16": (torch.Tensor.half, torch.Tensor.float, 0.003),
    "f64": (torch.Tensor.double, lambda x: x, 1e-5),
    "contiguous": (lambda x: x.detach().contiguous(), lambda x: x, 1e-5),
    "other order": (reversed_axes, lambda x: x, 1e-5),
    "gaps": (lambda x: torch.stack([x, x], -1), lambda x: x[..., 1], 1e-5),
    "lists": (torch.Tensor.tolist, torch.tensor, 1e-5),
}


def assert_right_under(hooks, error, layer, *inputs):
    ours, theirs = pair(layer)
    with hooks:
        found = step(ours, *inputs)
    for mine, right in zip(found, step(theirs, *inputs), strict=True):
        torch.testing.assert_close(mine, right, rtol=0, atol=error * right.abs().max().item())


@each_kind
def test_hooks_on_saved_tensors(make, shape, fallbacks):
    layer, x = make(), torch.randn(shape, requires_grad=True)
    for *hooks, error in HOOKS.values():
        assert_right_under(saved_tensors_hooks(*hooks), error, layer, x)
    assert_right_under(save_on_cpu(), 1e-5, layer, x)
    assert not fallbacks()


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("kind", [partial(nn.LSTM, proj_size=3), nn.GRU])
def test_hooks_on_saved_states_of_packed_sequences(kind):
    layer = kind(3, 4, bidirectional=True)
    inputs = packed([3, 5, 1], 3), state_of(layer, 3)
    for *hooks, error in HOOKS["floats as bf16"], HOOKS["other order"]:
        assert_right_under(saved_tensors_hooks(*hooks), error, layer, *inputs)


@each_kind
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing(make, shape, is_reentrant, fallbacks):
    (ours, theirs), x = pair(make()), torch.randn(shape)
    inputs = [x.clone().requires_grad_() for _ in range(2)]
    checkpoint(first, ours, inputs[0], use_reentrant=is_reentrant).square().sum().backward()
    first(theirs, inputs[1]).square().sum().backward()
    found, expected = [inputs[0], *ours.parameters()], [inputs[1], *theirs.parameters()]
    assert_close([each.grad for each in found], [each.grad for each in expected])
    assert not fallbacks()


@each_kind
def test_weights_are_never_stale(make, shape):
    ours, theirs = layers = pair(make())
    x, other = torch.randn(shape), make().state_dict()

    def train(layer):
        first(layer, x).square().sum().backward()
        torch.optim.SGD(layer.parameters(), lr=0.01).step()

    def replace(layer):
        for parameter in layer.parameters():
            parameter.data = parameter.data.flip(0)

    for change in [
        train,
        lambda layer: next(layer.parameters()).data.mul_(2),
        lambda layer: next(layer.parameters()).detach().numpy().fill(0.25),
        lambda layer: layer.load_state_dict(other),
        replace,
        lambda layer: layer.load_state_dict(other, assign=True),
    ]:
        before = first(ours, x)
        for layer in layers:
            change(layer)
        assert not torch.equal(first(ours, x), before)
        assert_close(ours(x), theirs(x))


@each_kind
def test_copies_are_drupes_and_independent(make, shape):
    layer, x = convert(make()), torch.randn(shape)
    expected, file = layer(x), io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    copies = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))
    next(layer.parameters()).data.zero_()
    for other in [*copies, torch.load(file, weights_only=False)]:
        assert type(other) is type(layer)
        assert_close(other(x), expected)


def test_convert_keeps_all_but_the_classes():
    class Mine(nn.Conv2d):
        pass

    shared = nn.Conv2d(3, 3, 1)
    model = nn.Sequential(shared, nn.Sequential(shared, Mine(3, 3, 1)), nn.LSTM(2, 2)).eval()
    parameters, keys, hooked = list(model.parameters()), list(model.state_dict()), []
    shared.register_forward_hook(lambda *_: hooked.append(True))
    assert convert(convert(model)) is model
    assert [type(layer) for layer in (model[0], *model[1], model[2])] == [
        Conv2d,
        Conv2d,
        Mine,
        LSTM,
    ]
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == keys and not model[0].training
    model[0](torch.randn(1, 3, 2, 2))
    assert hooked
    with pytest.raises(drupe.InvalidArgument, match="model must be"):
        convert([shared])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_algorithm_training(layout, isa, fallbacks):
    theirs = nn.Conv2d(32, 48, 3, padding=1).to(memory_format=layout)
    x = torch.randn(2, 32, 12, 12).contiguous(memory_format=layout)

    def results(layer, x):
        y = layer(x.requires_grad_())
        gradient = torch.arange(y.numel()).cos().view(y.shape).contiguous(memory_format=layout)
        return y, *torch.autograd.grad(y, [x, *layer.parameters()], gradient.to(y.dtype))

    ours = convert(copy.deepcopy(theirs), algorithm="training")
    found = results(pickle.loads(pickle.dumps(ours)), x)
    for one, other in zip(found, results(copy.deepcopy(theirs).double(), x.double()), strict=True):
        assert (one - other).abs().max() < 2e-5 * other.abs().max()
    direct = results(convert(ours), x)
    assert not any(map(torch.equal, found[:3], direct))
    assert all(map(torch.equal, direct, results(convert(copy.deepcopy(theirs)), x)))
    assert vars(revert(convert(ours, algorithm="training"))).keys() == vars(theirs).keys()
    assert not fallbacks()
    with pytest.raises(drupe.InvalidArgument, match="'direct' or 'training'"):
        convert(theirs, algorithm="auto")
    assert type(theirs) is nn.Conv2d


def test_a_layers_misspelt_algorithm_is_refused():
    layer = drupe.torch.Conv1d(1, 1, 1)
    layer.algorithm = "train"
    with pytest.raises(drupe.InvalidArgument, match="'direct' or 'training'"):
        layer(torch.ones(1, 1, 1))


def test_revert_gives_back_what_pytorchs_tools_know():
    normed = parametrizations.weight_norm(nn.ConvTranspose2d(3, 3, 1))
    layers = nn.Conv2d(3, 3, 1), nn.ReLU(), nn.Linear(3, 3), nn.LSTM(3, 3), nn.GRU(3, 3), normed
    model = nn.Sequential(*layers).eval()

    def converted():
        return [isinstance(layer, drupe.torch._layers._Layer) for layer in layers]

    assert convert(model) is model and converted() == [True, False, False, True, False, False]
    assert convert(model, layers="all") is model and converted() == [True, False, *[True] * 4]
    assert revert(model) is model and not any(converted())
    fused = torch.ao.quantization.fuse_modules(model[:2], ["0", "1"])
    assert type(fused[0]).__name__ == "ConvReLU2d"
    assert all(
        "quantized" in type(x).__module__
        for x in torch.ao.quantization.quantize_dynamic(model[2:5])
    )
    with pytest.raises(drupe.InvalidArgument, match="layers is 'some'"):
        convert(model, layers="some")


def test_parametrized_layer():
    ours, theirs = pair(parametrizations.weight_norm(nn.Conv2d(3, 4, 3)))
    x = torch.randn(1, 3, 5, 5)
    assert isinstance(ours, Conv2d) and not isinstance(theirs, Conv2d)
    assert_close(step(ours, x), step(theirs, x))
    assert type(parametrize.remove_parametrizations(ours, "weight")) is Conv2d


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (nn.Conv2d(3, 4, 3), [(1, 2, 5, 5)]),
        (nn.Conv2d(3, 4, 3), [(1, 3, 2, 5)]),
        (nn.Conv2d(3, 4, 3), [(3, 5)]),
        (nn.Conv2d(3, 4, 3), [(1, 1, 3, 5, 5)]),
        (nn.LSTM(3, 4), [(5, 2, 4)]),
        (nn.LSTM(3, 4), [(3,)]),
        (nn.LSTM(3, 4), [(0, 2, 3)]),
        (nn.LSTM(3, 4), [(5, 2, 3), (1, 3, 4), (1, 3, 4)]),
        (nn.LSTM(3, 4), [(5, 3), (1, 1, 4), (1, 1, 4)]),
    ],
)
def test_bad_input_gets_pytorchs_error(layer, shapes):
    x, *state = map(torch.zeros, shapes)
    errors = []
    for each in pair(layer):
        with pytest.raises((RuntimeError, ValueError)) as raised:
            each(x, state) if state else each(x)
        errors.append((raised.type, str(raised.value)))
    assert errors[0] == errors[1]


def test_operations_refuse_tensors_that_do_not_fit():
    x, w, geometry = torch.ones(1, 3, 5), torch.ones(4, 3, 1), ([1], [0], [0], [1], 1, "direct")
    torch.ops.drupe.conv(x, w, torch.ones(4), *geometry)
    for bias in torch.ones(3), torch.ones(4).double(), torch.ones(1).expand(4):
        with pytest.raises(drupe.InvalidArgument, match="bias"):
            torch.ops.drupe.conv(x, w, bias, *geometry)
    with pytest.raises(drupe.InvalidArgument, match="diff_dst"):
        torch.ops.drupe.conv_backward_data(torch.ones(1, 4, 4), x, w, *geometry)


class Subclass(torch.Tensor):
    pass


def under_autocast(layer, x):
    with torch.autocast("cpu", torch.bfloat16), torch.backends.mkldnn.flags(enabled=False):
        return first(layer, x)


def second_derivative(layer, x):
    x.requires_grad_()
    (gradient,) = torch.autograd.grad(first(layer, x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), [x, *layer.parameters()])


def jacobian(layer, x):
    return torch.autograd.functional.jacobian(lambda x: first(layer, x)[0, 0], x, vectorize=True)


def forward_mode(layer, x):
    ad = torch.autograd.forward_ad
    with ad.dual_level(), torch.backends.mkldnn.flags(enabled=False):
        return ad.unpack_dual(first(layer, ad.make_dual(x, x))).tangent


FALLBACKS = {
    "float64": lambda layer, x: layer.double()(x.double()),
    "meta": lambda layer, x: first(layer.to("meta"), x.to("meta")).shape,
    "Subclass": lambda layer, x: first(layer, x.as_subclass(Subclass)),
    "autocast": under_autocast,
    "differentiated again": second_derivative,
    "batched": jacobian,
    "forward-mode": forward_mode,
    "torch.func": lambda layer, x: torch.func.grad(lambda x: first(layer, x).sum())(x),
    "exported": lambda layer, x: torch.jit.trace(layer, x, check_trace=False)(x + 1),
    "scripted": lambda layer, x: torch.jit.script(nn.Sequential(layer))(x),
}


@pytest.mark.filterwarnings("ignore")
@each_kind
@pytest.mark.parametrize("reason", FALLBACKS)
def test_falls_back_and_says_why(make, shape, reason, fallbacks):
    x = torch.randn(shape)
    assert_close(*(FALLBACKS[reason](layer, x.clone()) for layer in pair(make())))
    assert reason in fallbacks()


def test_second_derivatives_of_a_layer_used_twice_and_of_packed_sequences():
    layer = nn.Conv1d(3, 3, 3, padding=1)
    x = torch.randn(2, 3, 5)
    models = pair(nn.Sequential(layer, nn.Tanh(), layer))
    assert_close(*(second_derivative(model, x) for model in models))

    def on_packed(layer):
        (gradient,) = torch.autograd.grad(first(layer, x).sum(), x.data, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), list(layer.parameters()))

    x = packed([2, 4, 1], 3)
    assert_close(*map(on_packed, pair(nn.LSTM(3, 4, bidirectional=True, proj_size=2))))


@each_kind
def test_a_lazily_negated_input(make, shape):
    x = torch.randn(shape, dtype=torch.cfloat).conj().imag
    assert_close(*(layer(x) for layer in pair(make())))


@each_kind
def test_symbolic_trace(make, shape):
    ours, theirs = pair(nn.Sequential(make()))
    x = torch.randn(shape)
    assert_close(torch.fx.symbolic_trace(ours)(x), theirs(x))


@each_kind
def test_opcheck(make, shape):
    with Recording() as recording:
        step(convert(make(), "all"), torch.randn(shape, requires_grad=True))
    calls = dict(recording.calls)
    assert calls
    for op, args in calls.items():
        differentiable = "backward" not in op.name()
        args = [
            x.detach().requires_grad_(differentiable) if torch.is_tensor(x) else x for x in args
        ]
        torch.library.opcheck(op, args)


def test_compile_takes_convolutions_in_one_graph():
    def backend(graph, inputs):
        targets.extend(node.target for node in graph.graph.nodes)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    targets = []
    ours, theirs = pair(nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 4, 1)))
    compiled = torch.compile(ours, backend=backend, fullgraph=True, dynamic=True)
    for shape in (2, 3, 8, 9), (3, 3, 12, 7):
        x = torch.randn(shape).to(memory_format=torch.channels_last).requires_grad_()
        assert_close(step(compiled, x), step(theirs, x))
    assert targets.count(torch.ops.drupe.conv.default) == 2


@pytest.mark.filterwarnings("error:Dynamo")
def test_compile_takes_an_lstm():
    ours, theirs = pair(nn.Sequential(nn.Linear(3, 3), nn.LSTM(3, 4, 2, bidirectional=True)))
    compiled = torch.compile(ours, backend="aot_eager")
    for steps in 5, 6:
        x = torch.randn(steps, 2, 3, requires_grad=True)
        assert_close(step(compiled, x), step(theirs, x))


# Threads


def test_follows_pytorchs_thread_count():
    torch.set_num_threads(3)

    def on_a_new_thread():
        layer(x)
        counts.append(drupe.get_num_threads())

    layer, x, counts = Conv2d(3, 4, 1), torch.randn(1, 3, 2, 2), [drupe.get_num_threads()]
    thread = threading.Thread(target=on_a_new_thread)
    thread.start(), thread.join()
    assert counts == [3, 3]


def test_runs_in_dataloader_workers():
    torch.set_num_threads(3)
    layer, images = Conv2d(16, 32, 3).requires_grad_(False), torch.randn(4, 16, 32, 32)
    expected = layer(images)  # the parent's threads are running when it forks
    loader = torch.utils.data.DataLoader(
        images, 2, num_workers=2, collate_fn=lambda batch: layer(torch.stack(batch)), timeout=60
    )
    assert torch.equal(torch.cat(list(loader)), expected)
