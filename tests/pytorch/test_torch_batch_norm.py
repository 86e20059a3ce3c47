"""drupe.torch's batch norms beside PyTorch's, and the activations that they fuse."""
# ruff: noqa: F401, F811  (of the imported fixtures)

import copy
import itertools
import pickle
from unittest import mock

import pytest

from support.torch_support import fallbacks, seed_and_threads, torch

# isort: split

from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import drupe.torch
from drupe.torch import convert
from drupe.torch._clipped import CLIPS, RELU


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=5e-5)


def pair(model):
    for parameter in model.parameters():
        nn.init.uniform_(parameter, -2, 4)
    return convert(copy.deepcopy(model), layers="all"), model


def step(model, x):
    """The output, the gradients, and the state afterwards."""
    x = x.detach().requires_grad_()
    y = model(x)
    assert type(y) is torch.Tensor
    sources = [each for each in (x, *model.parameters()) if each.requires_grad]
    gradient = torch.arange(y.numel()).cos().view(y.shape)
    return y, torch.autograd.grad(y, sources, gradient), list(model.state_dict().values())


@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": None}, {"affine": False}, {"bias": False}, {"track_running_stats": False}],
    ids=str,
)
def test_training_and_then_eval(options, isa, fallbacks):
    kinds = nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
    for kind, pixels in zip(kinds, [(), (9,), (3, 4), (2, 3, 2)], strict=True):
        models = pair(nn.Sequential(kind(5, eps=1e-3, **options), nn.ReLU6()))
        assert isinstance(models[0][0], getattr(drupe.torch, kind.__name__))
        for is_training in True, True, False, True:
            x = torch.randn(6, 5, *pixels) * 2 + 1
            assert_close(*(step(model.train(is_training), x) for model in models))
    assert not fallbacks()


@pytest.mark.parametrize(
    "change",
    [
        {"track_running_stats": False},
        {"running_mean": None, "running_var": None},
        {"num_batches_tracked": None, "momentum": None},
        {"momentum": 1},
    ],
    ids=str,
)
def test_attributes_assigned_later(change, fallbacks):
    layers, x = pair(nn.BatchNorm1d(3)), torch.randn(7, 3)
    for layer, name in itertools.product(layers, change):
        setattr(layer, name, change[name])
    for is_training in True, False:
        assert_close(*(step(layer.train(is_training), x) for layer in layers))
    assert not fallbacks()


def test_results_have_pytorchs_strides():
    for shape in (4, 3), (4, 3, 5), (2, 3, 4, 5), (2, 1, 4, 5), (4, 3, 1, 1), (2, 3, 2, 4, 2):
        layers = pair(getattr(nn, f"BatchNorm{max(len(shape) - 2, 1)}d")(shape[1]))
        last = torch.randn(shape[0], *shape[2:], 2 * shape[1]).movedim(-1, 1)[:, : shape[1]]
        plain = torch.randn(shape)
        for x in plain, last, last.clone(), plain[:, :1].expand(shape), plain.mT.contiguous().mT:
            ours, theirs = (step(layer, x) for layer in layers)
            assert_close(ours, theirs)
            assert ours[0].stride() == theirs[0].stride()


def test_one_value_an_empty_batch_and_wrong_shapes():
    layers = pair(nn.BatchNorm2d(3))
    for shape in (1, 3, 1, 1), (2, 4, 2, 2), (2, 3, 2):
        errors = []
        for layer in layers:
            with pytest.raises((ValueError, RuntimeError)) as error:
                layer(torch.ones(shape))
            errors.append(repr(error.value))
        assert errors[0] == errors[1]
    assert_close(*(step(layer, torch.ones(0, 3, 2, 2)) for layer in layers))
    assert_close(*(step(layer.eval(), torch.ones(1, 3, 1, 1)) for layer in layers))


@pytest.mark.parametrize("is_training", [True, False])
def test_only_some_gradients(is_training, fallbacks):
    for needs in itertools.product([False, True], repeat=3):
        found, values = [], torch.randn(6, 3)
        for layer in pair(nn.BatchNorm1d(3).train(is_training)):
            tensors = values.clone(), layer.weight, layer.bias
            for tensor, need in zip(tensors, needs, strict=True):
                tensor.requires_grad_(need)
            if any(needs):
                (layer(tensors[0]) * values.cos()).sum().backward()
            found.append([tensor.grad for tensor in tensors])
        assert_close(*found)
    assert not fallbacks()


def test_a_call_after_one_that_fell_back():
    def twice(self, x):
        with torch.autocast("cpu"):
            y = self.norm(x)
        return self.norm(x + y.cos())

    x = torch.randn(9, 3)
    assert_close(*(step(model, x) for model in pair(Block(twice))))


# Fusion


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.clips, self.activations = set(), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.drupe.batch_norm.default:
            self.clips.add(args[-2] is not None)
        self.activations += "relu" in op.name() or "hardtanh" in op.name()
        return op(*args, **(kwargs or {}))


class Block(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.norm, self.act, self.body = nn.BatchNorm1d(3), nn.ReLU(), forward

    def forward(self, x):
        return self.body(self, x)

    @property
    def computed(self):
        return self.act


class Subclass(nn.Sequential):
    pass


class Leaky(nn.ReLU):
    def forward(self, x):
        return functional.leaky_relu(x)


def stored(self, x):
    y = self.norm(x)
    y = self.act(y)
    return y + x


def optional(self, x):
    if self.norm is not None:
        x = self.norm(x)
    if self.act is not None:
        x = self.act(x)
    return x


def returned(self, x):
    y = self.norm(2 * x)
    return functional.relu6(y, inplace=True)


def used_again(self, x):
    y = self.norm(x)
    z = self.act(y)
    return y + z


def of_another(self, x):
    y = self.norm(x)
    x = self.act(x)
    return x + y


def guarded_by_another(self, x, never=None):
    y = self.norm(x)
    if never is not None:
        y = self.act(y)
    return y


def used_twice():
    norm = nn.BatchNorm1d(3)
    return nn.Sequential(norm, nn.ReLU(), norm, nn.Tanh())


FUSED = {
    "sequence": lambda: nn.Sequential(nn.BatchNorm1d(3), nn.ReLU(inplace=True)),
    "subclass": lambda: Subclass(nn.BatchNorm1d(3), nn.Hardtanh(-0.5, 2)),
    "nested": lambda: Block(lambda self, x: self.act(self.norm(x.neg() * x[0]))),
    "function": lambda: Block(lambda self, x: torch.relu(self.norm(x))),
    "keyword": lambda: Block(lambda self, x: functional.relu(self.norm(x), inplace=True)),
    **{body.__name__: lambda body=body: Block(body) for body in (stored, optional, returned)},
}
NOT_FUSED = {
    "slice": lambda: FUSED["sequence"]()[:1],
    "another activation": lambda: nn.Sequential(nn.BatchNorm1d(3), Leaky()),
    "used twice": used_twice,
    "kept": lambda: Block(lambda self, x: self.act(y := self.norm(x)) + y),
    "sum": lambda: Block(lambda self, x: self.act(self.norm(x) + x)),
    "called from C": lambda: Block(lambda self, x: self.act(sum(map(self.norm, [x, x.cos()])))),
    "either": lambda: Block(lambda self, x: (torch.tanh if x.dim() else self.act)(self.norm(x))),
    "property": lambda: Block(lambda self, x: self.computed(self.norm(x))),
    **{f.__name__: lambda f=f: Block(f) for f in (used_again, of_another, guarded_by_another)},
}


@pytest.mark.parametrize("name", [*FUSED, *NOT_FUSED])
def test_fuses_only_where_nothing_else_sees_the_result(name):
    (ours, theirs), x = pair((FUSED | NOT_FUSED)[name]()), torch.randn(9, 3)
    with Recording() as recording:
        found = step(ours, x)
    assert_close(found, step(theirs, x))
    assert recording.clips == {name in FUSED}
    assert name in NOT_FUSED or not recording.activations


@pytest.mark.parametrize("name", ["sequence", "stored"])
def test_hooks_see_what_they_would(name):
    def hooked(model, index, register):
        seen, modules = [], [*model.children(), nn.modules.module]
        with getattr(modules[index], register)(lambda _, *tensors: seen.append(repr(tensors))):
            return step(model, x), [text.count("-") for text in seen]

    x, model = torch.randn(9, 3), FUSED[name]()
    [*model.children()][1].inplace = False
    hooks = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
    places = [(index, f"register_{hook}") for index in (0, 1) for hook in hooks]
    for place in [*places, (2, "register_module_forward_hook")]:
        assert_close(*(hooked(each, *place) for each in pair(model)))


def test_a_replaced_activation_counts():
    models, x = pair(FUSED["stored"]()), torch.randn(9, 3)
    for owner, name in (functional, "relu"), (nn.ReLU, "forward"):
        with mock.patch.object(owner, name, staticmethod(lambda x, **_: x.tanh())):
            assert_close(*(step(model, x) for model in models))
    for model in models:
        model.act.forward = torch.sin
    assert_close(*(step(model, x) for model in models))


def test_an_activation_replaced_before_the_import_counts():
    class Mirror(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: -x)

    def relu(x, inplace=False):
        return Mirror.apply(x)

    x = torch.randn(9, 3)
    with mock.patch.object(functional, "relu", relu), mock.patch.dict(CLIPS, {relu: RELU}):
        assert_close(*(step(model, x) for model in pair(FUSED["stored"]())))


def test_a_function_mode_sees_the_unclipped_result():
    class Replacing(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            is_relu = function is functional.relu
            return args[0].tanh() if is_relu else function(*args, **(kwargs or {}))

    def body(self, x):
        with Replacing():
            return self.act(self.norm(x))

    x = torch.randn(9, 3)
    assert_close(*(step(model, x) for model in pair(Block(body))))


def clipped_in_place(self, x):
    y = self.norm(x)
    return functional.relu(y, inplace=True) + y


@pytest.mark.parametrize("bounds", [(0.0, None), (-1.0, 1.0)], ids=str)
def test_a_wrong_forecast_changes_no_result(bounds):
    makers = [*(FUSED | NOT_FUSED).values(), lambda: Block(clipped_in_place)]
    with mock.patch("drupe.torch._layers.clip_after", return_value=bounds):
        for make in makers:
            models, x = pair(make()), torch.randn(9, 3)
            assert_close(*(step(nn.Sequential(model, nn.Softsign()), x) for model in models))


@pytest.mark.parametrize("is_training", [True, False])
def test_a_fused_pair_under_pytorchs_tools(is_training):
    def second_derivative(model):
        (gradient,) = torch.autograd.grad((model(x) * x.cos()).sum(), x, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), [x, model[0].weight])

    def checkpointed(model):
        return torch.autograd.grad(checkpoint(model, x, use_reentrant=False), x, x.cos())

    def rounded(model):
        with saved_tensors_hooks(lambda saved: saved.round(decimals=6), lambda saved: saved):
            return step(model, x)

    def compiled(model):
        return step(torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True), x)

    x = torch.randn(9, 3, requires_grad=True)
    for tool in (
        *(second_derivative, checkpointed, rounded, compiled),
        lambda model: step(pickle.loads(pickle.dumps(model)), x),
        lambda model: step(torch.fx.symbolic_trace(model), x),
        lambda model: drupe.torch.freeze(model, x, strict=True)(x),
    ):
        assert_close(*map(tool, pair(FUSED["subclass"]().train(is_training))))


def test_subclasses_are_left_alone_and_sync_batch_norm_finds_the_rest():
    class Mine(nn.BatchNorm2d):
        pass

    model = convert(nn.Sequential(Mine(3), nn.BatchNorm2d(3), nn.InstanceNorm2d(3)), "all")
    assert list(map(type, model)) == [Mine, drupe.torch.BatchNorm2d, nn.InstanceNorm2d]
    assert type(convert(nn.BatchNorm2d(3))) is nn.BatchNorm2d
    assert type(nn.SyncBatchNorm.convert_sync_batchnorm(model)[1]) is nn.SyncBatchNorm
