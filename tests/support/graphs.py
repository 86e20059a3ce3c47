"""Builds small ONNX models, by hand and at random, and compares Drupe with onnx.reference."""

import math
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import drupe
from drupe.onnx.importer import read


class Builder:
    """`b.Relu(x)` adds a node. An input that is not a name becomes a constant."""

    def __init__(self, seed=0, prefix="v"):
        self.rng = np.random.default_rng(seed)
        self.feeds, self._inputs, self._nodes, self._constants = {}, [], [], []
        self._names = (f"{prefix}{index}" for index in range(10**6))

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def input(self, example, dims=None):
        """Of the example's rank and dtype. Unless `dims` declares them, every dim is free."""
        name, dtype = next(self._names), helper.np_dtype_to_tensor_dtype(example.dtype)
        self._inputs.append(
            helper.make_tensor_value_info(name, dtype, dims or [None] * example.ndim)
        )
        self.feeds[name] = example
        return name

    def fixed_input(self, example):
        return self.input(example, example.shape)

    def constant(self, given):
        array = np.asarray(given)
        if not isinstance(given, np.ndarray) and array.dtype.kind == "f":
            array = array.astype(np.float32)
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return self._constants[-1].name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            given = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            names = [next(self._names) for _ in range(outputs)]
            self._nodes.append(helper.make_node(op, given, names, names[0], **attributes))
            return names[0] if outputs == 1 else names

        return add

    def graph(self, *outputs):
        declared = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self._nodes, "test", self._inputs, declared, self._constants)

    def proto(self, *outputs):
        return helper.make_model(self.graph(*outputs), opset_imports=[helper.make_opsetid("", 21)])

    def model(self, *outputs, **options):
        return drupe.Model(read(self.proto(*outputs).SerializeToString()), **options)

    def expected(self, *outputs, feeds=None):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(self.proto(*outputs)).run(None, feeds or self.feeds)

    def check(self, *outputs, **options):
        """Compares the results, and returns the operators of each step."""
        model = self.model(*outputs, **options)
        assert_same(model.engine.run(list(self.feeds.values())), self.expected(*outputs))
        return [" ".join(step.ops) for step in model.engine.trace(list(self.feeds.values()))]


def assert_same(results, expected):
    for result, wanted in zip(results, map(np.asarray, expected), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert result.flags.c_contiguous and result.flags.writeable
        size = float(np.abs(wanted).max(initial=1))
        np.testing.assert_allclose(result, wanted, rtol=0, atol=2e-4 * size)


class Made(NamedTuple):
    name: str
    shape: tuple


class RandomGraph:
    """Each move adds a few nodes. Most read the latest value, so that there are chains to fuse."""

    def __init__(self, seed, moves=14, size=1):
        self.b = b = Builder(seed)
        shape = (self.pick(1, 1, 2), self.pick(1, 4, 8, 12), self.pick(1, 4, 6), self.pick(2, 5, 6))
        shape = (shape[0], *(n * size for n in shape[1:]))
        x = b.normal(*shape)
        if self.pick(True, False):
            x = np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
        self.values, self._weights = [Made(b.input(x), shape)], {}
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        kinds += [self.add_conv, self.add_binary, self.add_concat, self.add_unary] * 2
        while len(self.values) <= moves:
            x = self.values[-1] if b.rng.random() < 0.75 else self.pick(*self.values)
            made = self.pick(*kinds)(b, *x)
            if made and math.prod(made[1]) <= 4000 * size**3:
                self.values.append(Made(made[0], tuple(map(int, made[1]))))
        others = [self.pick(*self.values).name for _ in range(self.pick(0, 1, 3))]
        self.outputs = [self.values[-1].name, *others]

    def pick(self, *choices):
        return choices[self.b.rng.integers(len(choices))]

    def axis(self, shape):
        return self.pick(*range(len(shape)))

    def weights(self, *shape):
        """Layers of one shape often share theirs."""
        if shape not in self._weights or self.pick(True, False):
            scale = math.prod(shape[1:]) ** -0.5
            self._weights[shape] = self.b.constant(self.b.normal(*shape, scale=scale))
        return self._weights[shape]

    def add_conv(self, b, x, shape):
        if len(shape) not in (3, 4):
            return None
        channels, axes = shape[1], len(shape) - 2
        if self.pick(True, False, False):
            before, after = self.pick(0, 1), self.pick(0, 1, 2)
            x = b.Pad(x, [0, 0, *[before] * axes, 0, 0, *[after] * axes])
            shape = (*shape[:2], *(n + before + after for n in shape[2:]))
        taps, stride = self.pick(1, 1, 3), self.pick(1, 1, 2)
        groups = channels if taps > 1 and self.pick(True, False) else 1
        count = groups if groups > 1 else self.pick(channels, 4, 8, 19, 32)
        given = [self.weights(count, channels // groups, *[taps] * axes), b.normal(count)]
        how = {"strides": [stride] * axes, "pads": [taps // 2] * 2 * axes, "group": groups}
        y = b.Conv(x, *given[: self.pick(1, 2)], **how)
        return y, (shape[0], count, *((n - 1) // stride + 1 for n in shape[2:]))

    def add_transposed_conv(self, b, x, shape):
        if len(shape) != 4:
            return None
        y = b.ConvTranspose(x, b.normal(shape[1], 4, 2, 2, scale=0.3), strides=[2, 2])
        return y, (shape[0], 4, 2 * shape[2], 2 * shape[3])

    def add_matmul(self, b, x, shape):
        if len(shape) > 1 and self.pick(True, False):
            swapped = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            y = b.MatMul(x, b.Transpose(b.Tanh(x), perm=swapped))
            return b.Mul(y, 1 / shape[-1]), (*shape[:-1], shape[-2])
        count = self.pick(1, 6, 8)
        y = b.MatMul(x, b.normal(shape[-1], count, scale=shape[-1] ** -0.5))
        return y, (*shape[:-1], count)

    def add_unary(self, b, x, shape):
        return self.pick(
            lambda: getattr(b, self.pick("Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Identity"))(x),
            lambda: b.Clip(x, -1.0, 0.5),
            lambda: b.Mul(x, b.Sigmoid(x)),
            lambda: b.Div(b.Mul(x, b.Clip(b.Add(x, 3.0), 0.0, self.pick(6.0, 5.0))), 6.0),
            lambda: b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)), self.pick(0.5, 0.6)),
            lambda: b.Where(b.Greater(x, 0.0), x, b.Mul(x, 0.25)),
            lambda: b.Add(b.Mul(x, 0.7), 0.2),
        )(), shape

    def add_binary(self, b, x, shape):
        def fits(other):
            pairs = zip(other[::-1], shape[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        other, theirs = self.pick(*[each for each in self.values if fits(each.shape)])
        if self.pick(True, False, False):
            theirs = tuple(self.pick(1, n) for n in shape)[self.pick(0, 1, len(shape)) :]
            other = b.normal(*theirs)
        op = self.pick("Add", "Add", "Add", "Sub", "Mul", "Max")
        if op == "Mul" and isinstance(other, str):
            other = b.Tanh(other)  # so that nothing grows without bound
        y = getattr(b, op)(*self.pick((x, other), (other, x)))
        return y, np.broadcast_shapes(shape, theirs)

    def add_batch_norm(self, b, x, shape):
        if len(shape) < 2:
            return None
        given = [b.normal(shape[1]) for _ in range(4)]
        return b.BatchNormalization(x, *given[:3], np.abs(given[3]) + 1), shape

    def add_layer_norm(self, b, x, shape):
        axes = [self.axis(shape)]
        centred = b.Sub(x, b.ReduceMean(x, axes))
        y = b.Div(centred, b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes), 0.1)))
        return b.Add(b.Mul(y, b.normal(shape[-1])), b.normal(shape[-1])), shape

    def add_softmax(self, b, x, shape):
        return b.Softmax(x, axis=self.axis(shape)), shape

    def add_reduction(self, b, x, shape):
        axis, keeps = self.axis(shape), int(len(shape) == 1 or self.pick(True, False))
        y = getattr(b, self.pick("ReduceMean", "ReduceMax"))(x, [axis], keepdims=keeps)
        return y, (*shape[:axis], *[1] * keeps, *shape[axis + 1 :])

    def add_window(self, b, x, shape):
        if len(shape) != 4:
            return None
        if self.pick(True, False):
            return b.Resize(x, "", [1.0, 1.0, 2.0, 1.0]), (*shape[:2], 2 * shape[2], shape[3])
        return b.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4), shape

    def add_transpose(self, b, x, shape):
        axes = b.rng.permutation(len(shape)).tolist()
        return b.Transpose(x, perm=axes), [shape[axis] for axis in axes]

    def add_reshape(self, b, x, shape):
        axis = self.axis(shape)
        if axis + 1 < len(shape) and self.pick(True, False):
            sizes = b.Concat(b.Shape(x, end=axis), [-1], b.Shape(x, start=axis + 2), axis=0)
            merged = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
            return b.Reshape(x, sizes), merged
        part = self.pick(*[n for n in (1, 2, 3) if shape[axis] % n == 0])
        parted = (*shape[:axis], part, shape[axis] // part, *shape[axis + 1 :])
        return (b.Reshape(x, parted), parted) if len(parted) <= 5 else None

    def add_slice(self, b, x, shape):
        axis = self.axis(shape)
        start, end, step = self.pick((1, 99, 1), (0, -1, 1), (0, 99, 2), (-1, -99, -1))
        size = len(range(shape[axis])[start:end:step])
        y = b.Slice(x, [start], [end], [axis], [step])
        return (y, (*shape[:axis], size, *shape[axis + 1 :])) if size else None

    def add_gather(self, b, x, shape):
        axis = self.axis(shape)
        indices = b.rng.integers(-shape[axis], shape[axis], self.pick(1, 3))
        return b.Gather(x, indices, axis=axis), (*shape[:axis], len(indices), *shape[axis + 1 :])

    def add_expand(self, b, x, shape):
        larger = [3 if n == 1 else n for n in shape]
        return self.pick(b.Expand(x, larger), b.Tile(x, np.array(larger) // shape)), larger

    def add_concat(self, b, x, shape):
        axis = self.pick(self.axis(shape), min(1, len(shape) - 1))
        rest = (*shape[:axis], None, *shape[axis + 1 :])
        alike = [v for v in self.values if (*v.shape[:axis], None, *v.shape[axis + 1 :]) == rest]
        alike = [each for each in alike if len(each.shape) == len(shape)]
        others = [self.pick(*alike) for _ in range(self.pick(1, 1, 2))]
        parts = [x]
        if shape[axis] % 2 == 0 and self.pick(True, False):
            parts = b.Split(x, axis=axis, num_outputs=2, outputs=2)
            self.values.append(Made(parts[1], (*rest[:axis], shape[axis] // 2, *rest[axis + 1 :])))
            parts = self.pick(parts, parts[::-1], [parts[0], b.Relu(parts[1])])
        size = shape[axis] + sum(each.shape[axis] for each in others)
        y = b.Concat(*parts, *(each.name for each in others), axis=axis)
        return y, (*shape[:axis], size, *shape[axis + 1 :])

    def add_fallback(self, b, x, shape):
        return b.Asinh(x), shape
