"""A frozen model undoes nothing that it shares, and has each effect as often as the model does."""
# ruff: noqa: F401  (of the imported fixtures)

import copy
import random
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pytest

import drupe
from support.torch_support import seed_and_threads, torch

# isort: split

from torch import nn
from torch.nn import functional as F

from drupe.torch import NotFrozenWarning, freeze
from support.frozen import Net, assert_close

quietly = pytest.mark.filterwarnings("ignore::drupe.torch.NotFrozenWarning")


def sharing(code):
    """A model whose forward is these statements, and the globals that it shares with its copies."""
    space = {"torch": torch, "F": F, "random": random, "__name__": __name__}
    space |= {"calls": 0, "log": [], "table": {"scale": 2, "log": []}, "array": np.zeros(1)}
    space |= {"total": torch.zeros(1), "large": torch.zeros(1 << 17), "chance": random.Random(0)}
    space["settings"] = types.ModuleType("settings")
    space["settings"].calls = 0
    body = f"def forward(m, x, *rest):\n  nonlocal cell\n  y = m.a(x)\n  {code}\n  return y"
    exec(f"def make():\n cell = 0\n {body}\n return forward", space)
    torch.manual_seed(0)
    model = type("Model", (Net,), {"calls": 0})(space["make"]())
    model.count = 0
    return model.requires_grad_(False), space


def inputs():
    return [torch.randn(1, 8, 4, size) for size in (4, 4, 5, 4, 6, 7, 8, 9)]


# Each result tells how often the effect has happened.
EFFECTS = {
    "global calls; calls += 1; y *= calls": "model.function.calls",
    "cell += 1; y *= cell": "model.function.cell",
    "type(m).calls += 1; y *= m.calls": "model.calls",
    "settings.calls += 1; y *= settings.calls": "settings.calls",
    "log.append(y); y = y * len(log)": "model.function.log",
    "table['log'].append(1); y *= len(table['log'])": "table.log",
    "array[0] += 1; y *= array[0]": "array",
    "total.add_(1); y *= total": "total",
    "large.data.add_(1); y *= large[0]": "large",
    "large.numpy()[0] += 1; y *= large[0]": "large",
    "y *= chance.random()": "chance",
    "y *= random.random()": "random numbers",
    "torch.manual_seed(5); y += torch.rand(4, 1)": "random generator",
    "m.count += 1; log.append(1); y *= m.count + len(log)": "log",
    "log.append(1); y += torch.rand(1) + len(log) + float(x.max())": "log",
    "log.extend([1] * (x.shape[3] > 4)); y *= 1 + len(log) * (x.shape[3] > 4)": "log",
}


@pytest.mark.parametrize("code", EFFECTS)
def test_an_effect_happens_once_for_each_call(code):
    def outcomes(wrap):
        model = wrap(sharing(code)[0])
        random.seed(0)
        return [*map(model, inputs()), torch.rand(1)]

    with pytest.warns(NotFrozenWarning, match=EFFECTS[code]):
        assert_close(outcomes(freeze), outcomes(lambda model: model))


@quietly
@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("examples", [0, 1])
def test_the_example_is_one_call_that_leaves_the_copy_as_it_was(examples, is_lazy):
    (model, space), x = sharing("m.count += 1; log.append(m.count)"), inputs()[0]
    if is_lazy:
        model.a = nn.LazyConv2d(8, 1)
    frozen = freeze(model, *[x] * examples)
    frozen(x), frozen(x), frozen(x)
    assert space["log"] == [1] * examples + [1, 2, 3]


def test_a_hook_gets_each_result_once_and_the_other_parts_are_frozen():
    model, found, xs = Net(lambda m, x: m.b(m.a(x))), [], inputs()
    expected = [model.a(x) for x in xs]
    model.a.register_forward_hook(lambda layer, args, result: found.append(result))
    with pytest.warns(NotFrozenWarning, match="found, which is shared"):
        frozen = freeze(model)
        for x in xs:
            frozen(x)
    assert_close(found, expected)
    assert "model.b: frozen" in frozen.explain(xs[0])


@quietly
def test_the_recorded_call_changes_the_callers_arguments():
    code = "log.append(1); x.relu_(); x.unsqueeze_(0); rest[0]['all'].append(x); y = x[..., 1:]"
    (model, space), whole, given = sharing(code), torch.randn(2, 8, 4, 4), {"all": []}
    x, expected = whole[1:], torch.cat([whole[:1], whole[1:].relu()])
    result = freeze(model)(x, given)
    assert space["log"] == [1] and x.shape == (1, 1, 8, 4, 4)
    assert len(given["all"]) == 1 and given["all"][0] is x
    assert torch.equal(whole, expected) and torch.equal(result, x[..., 1:])
    assert result.data_ptr() == x[..., 1:].data_ptr()


@quietly
def test_a_call_that_raises_has_its_effect_once():
    (model, space), x = sharing("log.append(1); y = m.b(y[:, :3])"), inputs()[0]
    for count, attempt in enumerate([lambda: freeze(model, x), lambda: freeze(model)(x)], 1):
        with pytest.raises(RuntimeError, match="to have 8 channels"):
            attempt()
        assert len(space["log"]) == count


@quietly
def test_an_error_that_is_the_recorders_doing_is_not_the_callers():
    code = "log.append(1)\n  with torch.enable_grad(): y.requires_grad_().square().sum().backward()"
    (model, _), x = sharing(f"{code}\n  y = y.grad"), inputs()[0]
    assert_close(freeze(model)(x), model(x))


def interruption(job, nth):
    """A function whose nth call runs the job on another thread. A recording cannot see into it."""

    def calls():
        yield from range(nth - 1)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(job).result()
        while True:
            yield

    return calls().__next__


@pytest.mark.parametrize("nth", [1, 2, 3], ids=["first", "check", "new shape"])
def test_another_threads_changes_are_kept(nth):
    def job():
        space["table"]["log"].append("kept")
        space["total"] += 1
        space["array"] += 1
        space["calls"] = type(model).calls = 1

    model, space = sharing("pause(); y *= table['scale']; total, array, calls")
    space["pause"] = interruption(job, nth)
    frozen = freeze(model)
    with pytest.warns(NotFrozenWarning, match="another thread, changes .*, which is shared"):
        for x in inputs():
            assert_close(frozen(x), 2 * model.a(x))
    assert space["table"]["log"] == ["kept"]
    assert space["total"] == space["array"][0] == space["calls"] == model.calls == 1


def test_a_change_between_calls_is_kept_and_counts_at_a_new_shape():
    (model, space), xs = sharing("y *= table['scale']"), inputs()
    frozen = freeze(model, xs[0], strict=True)
    space["table"]["scale"] = 3
    assert_close([frozen(xs[2]), frozen(xs[0])], [3 * model.a(xs[2]), 3 * model.a(xs[0])])
    assert space["table"]["scale"] == 3


def test_a_global_with_the_name_of_an_attribute_is_not_the_models():
    model, space = sharing("pause(); y *= 1 + m.calls")
    space["pause"] = interruption(lambda: space.update(calls=1), 1)
    freeze(model, inputs()[0], strict=True)
    assert space["calls"] == 1


@quietly
@pytest.mark.parametrize("nth", [1, 2])
@pytest.mark.parametrize("code", ["y += torch.rand(1)", "y *= float(x.max())"])
def test_another_threads_random_numbers_are_not_drawn_again(code, nth):
    (model, space), drawn = sharing(f"pause(); {code}"), []
    space["pause"] = interruption(lambda: drawn.extend(torch.rand(4).tolist()), nth)
    freeze(model)(inputs()[0])
    assert len(drawn) == 4 and not {*drawn} & {*torch.rand(20).tolist()}


@quietly
@pytest.mark.parametrize(
    "code",
    [
        "y = F.dropout(y) + torch.randn_like(y) * torch.randint(3, (1,)) + y.clone().uniform_()",
        "y = F.scaled_dot_product_attention(y, y, y, dropout_p=0.5)",
        "y += torch.rand(1) if x.shape[3] > 4 else 0",
        "y += torch.rand(1); m.count += 1",
        "y += torch.rand(1) * float(x.max())",
    ],
)
def test_it_draws_the_numbers_that_the_model_would(code):
    def outcomes(wrap):
        model = wrap(sharing(code)[0])
        return [*map(model, inputs()), torch.rand(1)]

    is_fixed = "count" not in code and "float" not in code
    assert_close(outcomes(lambda x: freeze(x, strict=is_fixed)), outcomes(lambda model: model))


@quietly
def test_a_recording_does_not_undo_another_call_of_the_same_model():
    def hold():
        has_entered.set()
        assert may_go_on.wait(60)

    def let_it_finish():
        may_go_on.set()
        held.result()

    has_entered, may_go_on, xs = threading.Event(), threading.Event(), inputs()
    model, space = sharing("pauses[x.shape[3]](); m.seen.append(x.shape[3])")
    space["pauses"] = {4: interruption(hold, 3), 5: interruption(let_it_finish, 1)}
    model.seen = []
    frozen = freeze(model, xs[0])
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(frozen, xs[0])
        assert has_entered.wait(60)
        frozen(xs[2])
    assert frozen.seen == [4, 5]


@quietly
@pytest.mark.parametrize("nth", [1, 2, 3], ids=["first", "check", "new shape"])
@pytest.mark.parametrize("path", ["seen", "a.seen"])
def test_another_threads_write_through_an_attribute_is_kept(path, nth):
    model, space = sharing("pause()")
    model.seen, model.a.seen = [], []
    space["pause"] = interruption(lambda: seen.append("kept"), nth)
    frozen = freeze(model)
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(attrgetter(path), frozen).result()
        for x in inputs():
            assert_close(frozen(x), model.a(x))
    assert attrgetter(path)(frozen) == ["kept"]


def test_reading_one_attribute_leaves_the_others_the_copys_own():
    model, _ = sharing("y += m.grids.setdefault(x.shape, torch.arange(x.shape[3]))")
    model.grids, model.config = {}, {"size": 4}
    frozen = freeze(model, strict=True)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(attrgetter("config"), frozen).result() == {"size": 4}
        for x in inputs():
            assert_close(frozen(x), model(x))


@quietly
def test_what_the_copy_is_given_later_is_shared():
    (model, _), x, seen = sharing("m.seen.append(1)"), inputs()[0], []
    model.seen = None
    frozen = freeze(model)
    frozen.seen = seen
    frozen.explain(x)
    frozen(x)
    assert seen == [1, 1]


class Uncopied(nn.Sequential):
    def __deepcopy__(self, memo):
        return self


def test_a_layer_that_is_its_own_copy_is_left_as_it_was():
    inner, x = Uncopied(nn.Conv2d(8, 8, 1), nn.Dropout()), inputs()[0]
    frozen = freeze(nn.Sequential(inner), x, strict=True)
    assert inner.training and inner[0].weight.requires_grad and type(inner[0]) is nn.Conv2d
    assert inner._compiled_call_impl is None
    assert_close(frozen(x), inner[0](x))


def test_a_shallow_copy_of_a_frozen_model_has_a_model_of_its_own():
    (model, _), x = sharing("y *= 1 + m.count"), inputs()[0]
    frozen = freeze(model, x)
    other = copy.copy(frozen)
    other.count = 1
    assert_close([frozen(x[..., :3]), other(x)], [model(x[..., :3]), 2 * model(x)])


def test_strict_raises_and_says_what_is_shared():
    with pytest.raises(drupe.Unsupported, match=r"changes model\.function\.log, which is shared"):
        freeze(sharing("log.append(1)")[0], inputs()[0], strict=True)
