"""A frozen model follows the model, or says that it cannot and freezes the parts that it can."""
# ruff: noqa: F401, F811  (of the imported fixtures)

import collections
import itertools
import random
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import drupe
from support.torch_support import fallbacks, seed_and_threads, torch

# isort: split

from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

from drupe.model.engine import Engine
from drupe.torch import NotFrozenWarning, freeze
from support.frozen import Net, assert_close


class Slotted:
    __slots__ = ("count",)


def scripted(code):
    """A model whose forward is these statements. It has things of many kinds to change."""
    space = {
        "torch": torch,
        "F": F,
        "rnn": rnn,
        "random": random,
    }
    exec(f"def forward(m, x):\n y = m.a(x)\n {code}\n return y", space)
    torch.manual_seed(0)
    model = Net(space["forward"]).requires_grad_(False)
    model.register_buffer("total", torch.zeros(1, 8, 1, 1))
    model.past, model.table, model.recent = [0], {"sum": 0}, collections.deque([0], 2)
    model.count, model.array, model.seen = 0, np.zeros(1), set()
    model.space, model.slotted = types.SimpleNamespace(count=0), Slotted()
    model.slotted.count, model.pool = 0, ThreadPoolExecutor(1)
    model.chance, model.generator = random.Random(0), np.random.default_rng(0)
    return model


NOT_FIXED = {
    # State
    "m.past[0] = y = m.past[0] + y": r"result in model.past\[0\]",
    "m.table['sum'] = y = m.table['sum'] + y": "result in model.table.sum",
    "m.recent.append(y); y = sum(m.recent)": "result in model.recent",
    "m.last = y = y + getattr(m, 'last', 0)": "result in model.last",
    "m.total = m.total + 1; y *= m.total": "changes model.total",
    "m.total += 1; y *= m.total": "changes model.total",
    "m.total += y.mean(); y *= m.total": "result in model.total",
    "m.total.data = m.total + y.mean(); y *= m.total": "result in model.total",
    "m.total.numpy()[:] += 1; y *= m.total": "changes model.total",
    "m.pool.submit(m.total.add_, 1).result(); y *= m.total": "changes model.total",
    "m.a.weight.data.mul_(2)": "changes model.a.weight",
    "m.a.bias.data = m.a.bias + 1": "changes model.a.bias",
    "m.a = torch.nn.Identity() if m.count else m.b; m.count += 1": "changes model",
    "y = F.batch_norm(y, m.norm.running_mean, m.norm.running_var, training=True)": "running_mean",
    "m.count += 1; y *= m.count > 3": "changes model.count",
    "m.space.count += 1; y *= m.space.count": "changes model.space.count",
    "m.slotted.count += 1; y *= m.slotted.count": "changes model.slotted.count",
    "m.array += 1; y *= m.array[0]": "changes model.array",
    "m.seen.add(len(m.seen)); y *= len(m.seen)": "changes model.seen",
    "y *= 1 + m.count; m.count = 1": "takes other steps",
    # Chance
    "y *= m.chance.random() > 0.3": "changes model.chance",
    "y *= m.generator.random() > 0.3": "changes model.generator",
    "y *= random.random() > 0.3": "random numbers",
    # Values
    "y = y if x[0, 0, 0, 0] > 0 else m.b(x)": "reads a tensor's values",
    "try: y *= float(y.sum())\n except Exception: pass": "reads a tensor's values",
    "y *= float(x.numpy().max())": "with numpy",
    "y *= x.flatten().tolist()[0]": "with tolist",
    "y *= torch.tensor([x.max()])": "with tensor",
    "y = y[x > 0]": "depends on more",
    "y = y.as_strided((3, 3), (5, 2))": "depends on more",
    "y = y[torch.where(x > 0)]": "other steps|depends on more",
    "y = m.lstm(rnn.pack_sequence([y[0, :, 0].t()]))[0].data": "depends on more",
    "y = m.b(x.relu_())": "changes an input",
    # Other threads
    "y += m.pool.submit(torch.mul, x, 2).result()": "another thread",
    "y += m.pool.submit(torch.gt, x, 9).result()": "another thread",
    "y += m.pool.submit(m.b, x).result()": "another thread",
    "m.pool.submit(y.mul_, 2).result()": "model's results",
}


def outcomes(model, inputs):
    random.seed(0)
    return [(model(x := each.clone()).clone(), x) for each in inputs]


@pytest.mark.parametrize("code", NOT_FIXED)
def test_what_is_not_a_fixed_function_still_runs(code, fallbacks):
    x = torch.randn(1, 8, 4, 4)
    inputs = x, -x, 2 * x, 9 * x, x
    with pytest.warns(NotFrozenWarning, match=NOT_FIXED[code]) as caught:
        frozen = freeze(scripted(code), x)
        ours = outcomes(frozen, inputs)
    assert [each.filename for each in caught] == [__file__]
    assert_close(ours, outcomes(scripted(code), inputs))
    assert frozen.explain(x).startswith("not frozen")
    assert "falls back" in fallbacks()


def test_strict_raises():
    model, x = scripted("m.count += 1"), torch.randn(1, 8, 4, 4)
    for attempt in lambda: freeze(model, x, strict=True), lambda: freeze(model, strict=True)(x):
        with pytest.raises(drupe.Unsupported, match=r"each call changes model\.count"):
            attempt()


CACHES = [
    "if m.total.shape != y.shape: m.total = torch.arange(y.numel()).view_as(y)\n y += m.total",
    "y += m.table.setdefault(x.shape[3], torch.arange(x.shape[3]))",
    "m.space = type(m.space)(shape=[*x.shape]); y *= m.space.shape[2]",
    "m.total.fill_(x.shape[2]); y *= m.total",
    "m.a.weight.data = m.a.weight.clamp(-0.1, 0.1); y = m.a(x)",
    "k = torch.ones(1); y = y * k; k += 1; y = y + k",
    "z = torch.empty(2, *y.shape); z[0] = y; z[1, :, 1:] = 1; z[1, :, 0] = x[:, 1]; y = z",
]


@pytest.mark.parametrize("code", CACHES)
def test_a_cache_that_settles_is_not_state(code):
    inputs = [torch.randn(1, 8, *size) for size in ((4, 4), (3, 5), (4, 4), (5, 3), (3, 5))]
    frozen = freeze(scripted(code), strict=True)
    assert_close(outcomes(frozen, inputs), outcomes(scripted(code), inputs))
    assert frozen.table == {"sum": 0} and not frozen.total.any()


def test_an_iterator_and_a_changed_argument_are_noticed():
    counting, x = Net(lambda m, x: m.a(x) * next(m.counter)), torch.randn(1, 8, 4, 4)
    counting.counter = itertools.count(1)
    appending, found = Net(lambda m, x, found: found.append(m.a(x))), []
    with pytest.warns(NotFrozenWarning, match="iterator, model.counter"):
        frozen = freeze(counting, x)
    assert_close([frozen(x), frozen(x)], [counting(x), counting(x)])
    with pytest.warns(NotFrozenWarning, match="changes its arguments"):
        freeze(appending)(x, found)
    assert_close(found, [appending.a(x)])


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(2, 4, 1), nn.ReLU(), nn.Conv1d(4, 4, 1))
        self.middle = Net(lambda m, x: m.lstm(x if x.sum() > 0 else -x)[0])
        self.gru, self.state = nn.GRU(4, 3), [None]

    def forward(self, x):
        y, self.state[0] = self.gru(self.middle(self.front(x)), self.state[0])
        return y

    def reset(self):
        self.state[0] = None


def test_the_largest_parts_are_frozen():
    model, inputs = Streaming(), torch.randn(4, 3, 2, 8)
    with pytest.warns(NotFrozenWarning):
        frozen = freeze(model, inputs[0])
    for _ in range(2):
        assert_close([*map(frozen, inputs)], [*map(model, inputs)])
        frozen.reset(), model.reset()
    assert [line.split(": ")[:2] for line in frozen.explain(inputs[0]).splitlines()[1:]] == [
        ["model.front", "frozen"],
        ["model.middle", "not frozen"],
        ["model.middle.lstm", "frozen"],
        ["model.gru", "frozen"],
    ]


def test_a_part_whose_result_is_its_input_keeps_that_alias():
    def function(m, x):
        y = m.a(x) * float(x.max())
        m.part(y).mul_(2)
        return y

    model, x = Net(function), torch.randn(1, 8, 4, 4)
    model.part = Net(lambda m, x: x[:, :2])
    with pytest.warns(NotFrozenWarning):
        assert_close(freeze(model)(x), model(x))


def test_a_change_from_outside_or_at_another_shape_reaches_the_plans():
    code = "m.count += x.shape[2] == 1; y *= m.count + m.space.count"
    model, frozen, x = scripted(code), freeze(scripted(code)), torch.randn(1, 8, 4, 4)
    with pytest.warns(NotFrozenWarning):
        inputs = x, x[:, :, :1], x
        assert_close(outcomes(frozen, inputs), outcomes(model, inputs))
    for each in model, frozen:
        each.count, each.space.count = 5, 2
    assert_close(frozen(x), model(x))


def test_a_shape_that_changes_with_later_values_is_noticed():
    model = Net(lambda m, x: torch.ones(len(torch.where(x > 50)[0])) + torch.where(x > 50)[0])
    x = torch.randn(1, 8, 4, 4)
    frozen = freeze(model, x, strict=True)
    frozen._whole.strict = False
    with pytest.warns(NotFrozenWarning, match="depends on its inputs' values"):
        assert_close(frozen(x * 100), model(x * 100))


def test_each_new_plan_is_checked(monkeypatch):
    model, x = Net(lambda m, x: m.a(x)), torch.randn(1, 8, 4, 4)
    frozen = freeze(model, x)
    monkeypatch.setattr(Engine, "run", lambda *args, run=Engine.run: [run(*args)[0] * 1.01])
    with pytest.warns(NotFrozenWarning, match="does not give the model's results"):
        assert_close(frozen(x[..., :3]), model(x[..., :3]))


def test_rounding_that_the_model_blows_up_does_not_fail_the_check():
    """On any input but zeros, its result is noise."""
    model, x = Net(lambda m, x: (m.b(x) * 1e6).sin()), torch.zeros(1, 8, 9, 9)
    assert_close(freeze(model, x, strict=True)(x), model(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("with_example", [True, False])
def test_lazy_layers(with_example, mode):
    model, x = nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d()), torch.randn(2, 3, 5, 5)
    frozen = freeze(model, *[x] * with_example, strict=True)
    with mode():
        results = [frozen(x), frozen(x)]
    expected = (model.eval() if with_example else frozen._model[0].forward)(x)
    assert_close([*results, frozen(x)], [expected] * 3)
    assert not frozen.fallbacks(x)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self, x):
        self.count += 1
        return x * self.count


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_scripted_modules():
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), Counter()), torch.randn(2, 3, 5, 5)
    for script in torch.jit.script(model[:2]), torch.jit.trace(model[:2], x):
        frozen = freeze(script, x, strict=True)
        assert_close(frozen(-x), model[:2](-x))
        assert not frozen.fallbacks(x)
    with pytest.warns(NotFrozenWarning, match="count"):
        frozen = freeze(torch.jit.script(model), x)
    assert_close([frozen(x), frozen(x)], [model(x), model(x)])


def test_a_tensor_with_a_history_and_a_frozen_part():
    model, x = Net(lambda m, x: m.b(m.a(x)) * m.held["gain"][0]), torch.randn(1, 8, 4, 4)
    model.held = {"gain": [model.gain.exp()]}
    expected = model(x)
    model.b = freeze(model.b, x)
    assert_close(model(x), expected)
    assert_close(freeze(model, x, strict=True)(x), expected)


@pytest.mark.filterwarnings("ignore:`torch.jit", "ignore::torch.jit.TracerWarning")
def test_it_can_be_compiled_and_traced():
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()), torch.randn(2, 3, 5, 5)
    frozen = freeze(model, x, strict=True)
    for other in torch.compile(frozen, backend="eager"), torch.jit.trace(frozen, x):
        assert_close(other(-x), model(-x))
