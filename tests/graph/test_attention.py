"""Attention's spellings become one step, which gives what the separate steps give."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import drupe
from support.graphs import Builder
from support.onnx_support import assert_same, model, noise

LEAST = np.finfo(np.float32).min
HEADS, SIZE = 4, 6


class Layer:
    """Queries, keys and values as projections leave them, with any batch and lengths."""

    def __init__(self, groups=HEADS):
        self.b = b = Builder()
        shapes = ("queries", 5, HEADS), ("keys", 7, groups), ("keys", 7, groups)
        self.q, self.k, self.v = (
            self.heads(b.input(b.normal(2, length, n * SIZE), ["batch", name, n * SIZE]), n)
            for name, length, n in shapes
        )

    def heads(self, x, count):
        return self.b.Transpose(self.b.Reshape(x, [0, 0, count, SIZE]), perm=[0, 2, 1, 3])

    def kept(self):
        """One query has no keys."""
        flags = self.b.rng.random((2, 1, 5, 7)) < 0.7
        flags[1, 0, 2] = False
        return self.b.input(flags, ["batch", 1, "queries", "keys"])

    def bias(self, hidden=-np.inf):
        return self.b.Where(self.kept(), 0.0, np.float32(hidden))

    def scores(self):
        return self.b.MatMul(self.q, self.b.Transpose(self.k, perm=[0, 1, 3, 2]))

    def joined(self, y):
        return self.b.Reshape(self.b.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, HEADS * SIZE])

    def weigh(self, weights):
        return self.joined(self.b.MatMul(weights, self.v))

    def attend(self, scores):
        return self.weigh(self.b.Softmax(scores))


def scaled_halves_and_nan_guard(n, b):
    keys = b.Mul(b.Transpose(n.k, perm=[0, 1, 3, 2]), 0.6)
    weights = b.Softmax(b.Add(b.MatMul(b.Mul(n.q, 0.6), keys), n.bias()))
    return n.weigh(b.Where(b.IsNaN(weights), 0.0, weights))


def masked_rows_guard(n, b):
    weights = b.Softmax(b.Add(n.scores(), bias := n.bias()))
    return n.weigh(b.Where(b.Equal(b.ReduceMax(bias, [-1]), -np.inf), 0.0, weights))


def batch_merged_with_heads(n, b):
    batch, queries, keys = b.Shape(n.q, end=1), *(b.Shape(x, start=2, end=3) for x in (n.q, n.k))
    both = b.Mul(batch, [HEADS])

    def shaped(x, *dims):
        return b.Reshape(x, b.Concat(*dims, axis=0))

    q, k, v = (
        shaped(n.q, both, queries, [SIZE]),
        *(shaped(x, both, keys, [SIZE]) for x in (n.k, n.v)),
    )
    scores = shaped(b.MatMul(q, b.Transpose(k, perm=[0, 2, 1])), batch, [HEADS], queries, keys)
    weights = b.Softmax(shaped(b.Add(scores, n.bias(LEAST)), both, queries, keys))
    return n.joined(shaped(b.MatMul(weights, v), batch, [HEADS], queries, [SIZE]))


def repeated_heads(n, b):
    def repeated(x):
        spread = b.Expand(b.Unsqueeze(x, [2]), [1, 1, 2, 1, 1])
        shape = b.Concat(b.Shape(x, end=1), [HEADS], b.Shape(x, start=2), axis=0)
        return b.Reshape(spread, shape)

    n.k, n.v = repeated(n.k), repeated(n.v)
    return scaled_halves_and_nan_guard(n, b)


def transposed_weights(n, b):
    values, weights = (b.Transpose(x, perm=[0, 1, 3, 2]) for x in (n.v, b.Softmax(n.scores())))
    return b.MatMul(values, weights)


def einsums(n, b):
    weights = b.Softmax(b.Einsum(n.q, n.k, equation="bhid,bhjd->bhij"))
    return n.joined(b.Einsum(weights, n.v, equation="bhij,bhjd->bhid"))


SPELLINGS = {
    "divided": lambda n, b: n.attend(b.Add(b.Div(n.scores(), 2.5), n.bias(-1e4))),
    "added_first": lambda n, b: n.attend(b.Add(n.bias(), b.Mul(n.scores(), 0.3))),
    "kept": lambda n, b: n.attend(b.Where(n.kept(), n.scores(), LEAST)),
    "filled": lambda n, b: n.attend(b.Where(b.Not(n.kept()), -np.inf, n.scores())),
    "two_masks": lambda n, b: n.attend(b.Add(b.Where(n.kept(), n.scores(), -1e9), n.bias(LEAST))),
    "capped": lambda n, b: n.attend(b.Mul(b.Tanh(b.Div(n.scores(), 3.0)), 3.0)),
    **{
        each.__name__: each
        for each in (
            *(scaled_halves_and_nan_guard, masked_rows_guard, batch_merged_with_heads),
            *(repeated_heads, transposed_weights, einsums),
        )
    },
}


def kinds(loaded, feeds):
    return [step.kind.split()[0] for step in loaded.engine.trace(list(feeds.values()))]


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_one_step(name):
    layer = Layer(2 if name == "repeated_heads" else HEADS)
    b = layer.b
    y = SPELLINGS[name](layer, b)
    loaded = b.model(y)
    spoilt = {name: x.copy() for name, x in b.feeds.items()}
    next(iter(spoilt.values()))[1, 2:4, 0] = np.nan  # of two queries, one of which has no keys
    shorter = {n: x[:1, :1] if x.ndim == 3 else x[:1, :, :1, :1] for n, x in b.feeds.items()}
    for feeds in (b.feeds, spoilt, shorter):
        assert_same(list(loaded.run(feeds).values()), b.expected(y, feeds=feeds), atol=1e-3)
        steps = kinds(loaded, feeds)
        assert steps.count("attention") == 1
        assert {"matmul", "softmax", "copy", "reduce"}.isdisjoint(steps)


@pytest.mark.parametrize(
    "outputs",
    [
        lambda n, b: (n.attend(scores := n.scores()), scores),
        lambda n, b: (n.weigh(weights := b.Softmax(n.scores())), weights),
        lambda n, b: (b.Greater(n.attend(n.scores()), 0.0),),
        lambda n, b: (n.weigh(b.Softmax(n.scores(), axis=2)),),
        lambda n, b: (n.weigh(b.LogSoftmax(n.scores())),),
        lambda n, b: (n.weigh(b.Where(n.kept(), 0.0, b.Softmax(n.scores()))),),
        lambda n, b: (n.attend(b.Sub(n.bias(1), n.scores())),),
    ],
)
def test_what_is_left_in_steps(outputs):
    layer = Layer()
    names = outputs(layer, layer.b)
    layer.b.check(*names)
    assert "attention" not in kinds(layer.b.model(*names), layer.b.feeds)


@pytest.mark.parametrize("is_reshaped", [False, True])
def test_weights_that_a_call_does_not_name_are_not_written(is_reshaped):
    layer = Layer()
    b, weights = layer.b, layer.b.Softmax(layer.scores())
    given = b.Reshape(weights, [0, 0, -1]) if is_reshaped else weights
    y = layer.weigh(b.Reshape(given, b.Shape(weights)) if is_reshaped else weights)
    whole = b.model(y, given)
    name = whole.outputs[0].name
    assert "[attention" in whole.explain(b.feeds, [name])
    assert_same(whole.run(b.feeds, [name])[name], whole.run(b.feeds)[name])


def sequence_first(b):
    """As PyTorch's MultiheadAttention has it: one projection, and a mask for each head."""
    x = b.input(b.normal(5, 2, 3 * HEADS * SIZE), ["queries", "batch", 3 * HEADS * SIZE])
    both = b.Mul(b.Shape(x, start=1, end=2), [HEADS])
    length = b.Shape(x, end=1)
    q, k, v = (
        b.Transpose(b.Reshape(part, b.Concat(length, both, [SIZE], axis=0)), perm=[1, 0, 2])
        for part in b.Split(x, axis=2, num_outputs=3, outputs=3)
    )
    padding = b.Unsqueeze(b.Transpose(b.Gather(x, 1, axis=2)), [1, 2])
    mask = b.Reshape(b.Expand(padding, [1, HEADS, 1, 1]), b.Concat(both, [1], length, axis=0))
    return b.MatMul(b.Softmax(b.Add(b.MatMul(q, b.Transpose(k, perm=[0, 2, 1])), mask)), v)


def test_axes_that_a_reshape_would_mix_stay_apart():
    b = Builder()
    y = b.Relu(sequence_first(b))
    b.check(y)
    assert kinds(b.model(y), b.feeds) == ["attention", "map"]


def test_one_attention_reads_another():
    layer = Layer()
    b = layer.b
    layer.q = layer.heads(layer.attend(layer.scores()), HEADS)
    y = layer.attend(layer.scores())
    b.check(y)
    assert kinds(b.model(y), b.feeds) == ["attention"] * 2


@pytest.mark.parametrize("dims", [("n", "l", "s"), (2, 5, 7)])
@pytest.mark.parametrize(("causal", "mask"), [(0, None), (1, None), (0, "bool"), (1, "float")])
def test_the_operator_of_onnx(dims, causal, mask):
    n, queries, keys = dims
    declared = f"float[{n}, {queries}, 24] q, float[{n}, {keys}, 12] k, float[{n}, {keys}, 12] v"
    made = model(
        f"""({declared}{f", {mask}[{queries}, {keys}] m" * bool(mask)}) => (float[?, ?, ?] y) {{
            y = Attention <q_num_heads = 4, kv_num_heads = 2, is_causal = {causal}>
                (q, k, v{", m" * bool(mask)})
        }}""",
        opset=23,
    )
    feeds = {"q": noise(2, 5, 24), "k": noise(2, 7, 12), "v": noise(2, 7, 12, seed=1)}
    if mask:
        kept = (noise(5, 7) < 0.5) & (np.arange(5) != 3)[:, None]
        feeds["m"] = kept if mask == "bool" else np.where(kept, noise(5, 7), -np.inf)
    loaded = drupe.load(made.SerializeToString())
    assert_same([loaded.run(feeds)["y"]], ReferenceEvaluator(made).run(None, feeds))
    steps = kinds(loaded, feeds)
    assert steps[-1] == "attention" and {"matmul", "softmax", "reduce"}.isdisjoint(steps)
    assert len(steps) == 1 or mask or (causal and n == "n")
