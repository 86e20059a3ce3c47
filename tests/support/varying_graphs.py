"""Random graphs whose inputs vary in size, and what ONNX Runtime makes of them."""

import itertools
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnx import TensorProto

from support.graphs import Builder

INT, FLOAT = TensorProto.INT64, TensorProto.FLOAT
CHANNELS = 4


class Made(NamedTuple):
    name: str
    dims: tuple  # each a number, or a name that it shares with all that are equal to it


class VaryingGraph:
    """It takes x of (n, 4, h, w) and y of (n, w). Each move adds a few nodes."""

    def __init__(self, seed, moves=9, fallbacks=True):
        self.b = b = Builder(seed)
        self._names = (f"d{index}" for index in itertools.count())
        self._bodies = (f"b{index}_" for index in itertools.count())
        declared = ("n", CHANNELS, "h", "w"), ("n", "w")
        examples = self.feeds(1, 1, 1)
        self.values = [Made(b.input(x, d), d) for x, d in zip(examples, declared, strict=True)]
        self.values.reverse()
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        kinds = [each for each in kinds if fallbacks or each != self.add_fallback]
        while len(self.values) < moves + 2:
            x = self.values[-1] if b.rng.random() < 0.7 else self.pick(*self.values)
            made = self.pick(*kinds)(b, *x)
            if made and sum(isinstance(dim, str) for dim in made[1]) <= 4 and len(made[1]) <= 5:
                self.values.append(Made(made[0], tuple(made[1])))
        self.outputs = [*dict.fromkeys([self.values[-1].name, self.pick(*self.values[2:]).name])]
        self.proto = b.proto(*self.outputs)
        self.proto.ir_version = 10
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        self._session = onnxruntime.InferenceSession(self.proto.SerializeToString(), options)

    @staticmethod
    def feeds(n, h, w):
        """In eighths, so that no rounding flips a comparison of them."""
        rng = np.random.default_rng([n, h, w])
        return [np.float32(rng.integers(-16, 16, s) / 8) for s in ((n, CHANNELS, h, w), (n, w))]

    def expected(self, feeds):
        """None if ONNX Runtime refuses them."""
        try:
            return self._session.run(None, dict(zip(self.b.feeds, feeds, strict=True)))
        except Exception:
            return None

    def pick(self, *choices):
        return choices[self.b.rng.integers(len(choices))]

    def axis(self, dims):
        return self.pick(*range(len(dims)))

    def changed(self, dims, *axes):
        return [next(self._names) if axis in axes else dim for axis, dim in enumerate(dims)]

    def size(self, b, x, axis):
        return b.Gather(b.Shape(x), axis)

    def add_conv(self, b, x, dims):
        if len(dims) not in (3, 4) or isinstance(dims[1], str):
            return None
        axes, taps, stride = len(dims) - 2, self.pick(1, 3), self.pick(1, 1, 2)
        groups = self.pick(1, dims[1])
        count = groups if groups > 1 else self.pick(4, 7)
        how = self.pick({"pads": [taps // 2] * 2 * axes}, {"auto_pad": "SAME_UPPER"})
        w = b.normal(count, dims[1] // groups, *[taps] * axes, scale=0.3)
        y = b.Conv(x, w, b.normal(count), strides=[stride] * axes, group=groups, **how)
        return y, self.changed((dims[0], count, *dims[2:]), *(2, 3) * (stride > 1))

    def add_window(self, b, x, dims):
        if len(dims) != 4:
            return None
        pool = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [0, 1, 1, 1]}
        y = self.pick(
            lambda: b.MaxPool(
                b.Pad(x, [0, 0, 0, 0, 0, 0, 1, 1]), ceil_mode=self.pick(0, 1), **pool
            ),
            lambda: b.Resize(x, "", [1.0, 1.0, 2.0, self.pick(1.0, 1.5)]),
            lambda: b.Resize(
                x, "", "", b.Add(b.Shape(x), [0, 0, 1, 3]), mode=self.pick("linear", "nearest")
            ),
        )()
        return y, self.changed(dims, 2, 3)

    def add_matmul(self, b, x, dims):
        if len(dims) < 2:
            return None
        if isinstance(dims[-1], int):
            return b.MatMul(x, b.normal(dims[-1], 5, scale=0.4)), (*dims[:-1], 5)
        swapped = [*range(len(dims) - 2), len(dims) - 1, len(dims) - 2]
        scores = b.Softmax(b.MatMul(x, b.Transpose(b.Tanh(x), perm=swapped)))
        return b.MatMul(scores, x), dims

    def add_binary(self, b, x, dims):
        def fits(other):
            pairs = zip(other[::-1], dims[::-1], strict=False)
            return len(other) <= len(dims) and all(a in (1, b) for a, b in pairs)

        other = self.pick(*[each.name for each in self.values if fits(each.dims)])
        return getattr(b, self.pick("Add", "Sub", "Max"))(b.Relu(x), b.Mul(other, 0.5)), dims

    def add_mean(self, b, x, dims):
        """The count of terms is a float that follows from the sizes."""
        axis = self.axis(dims)
        count = b.Sqrt(b.Cast(b.Add(self.size(b, x, axis), 1), to=FLOAT))
        return b.Div(b.ReduceSum(x, [axis]), count), (*dims[:axis], 1, *dims[axis + 1 :])

    def add_transpose(self, b, x, dims):
        axes = b.rng.permutation(len(dims)).tolist()
        return b.Transpose(x, perm=axes), [dims[axis] for axis in axes]

    def add_reshape(self, b, x, dims):
        axis = self.axis(dims)
        before, after = b.Shape(x, end=axis), b.Shape(x, start=axis + 2)
        if axis + 1 == len(dims):
            return b.Unsqueeze(x, [axis]), (*dims[:axis], 1, dims[axis])
        both = b.ReduceProd(b.Shape(x, start=axis, end=axis + 2))
        middle, keeps_zero = self.pick((both, 1), ([-1], 0))
        y = b.Reshape(x, b.Concat(before, middle, after, axis=0), allowzero=keeps_zero)
        return y, (*dims[:axis], next(self._names), *dims[axis + 2 :])

    def add_slice(self, b, x, dims):
        axis = self.axis(dims)
        half = b.Unsqueeze(b.Div(self.size(b, x, axis), 2), [0])
        start, end, step = self.pick(
            ([1], [99], 1), ([-3], [5], 1), ([0], [2**63 - 1], 2), ([-1], [-99], -1), (half, [7], 1)
        )
        return b.Slice(x, start, end, [axis], [step]), self.changed(dims, axis)

    def add_pad(self, b, x, dims):
        """To a multiple of three."""
        axis = self.axis(dims)
        more = b.Unsqueeze(b.Mod(b.Neg(self.size(b, x, axis)), 3), [0])
        return b.Pad(x, b.Concat([1], more, axis=0), "", [axis]), self.changed(dims, axis)

    def add_concat(self, b, x, dims):
        axis = self.axis(dims)
        others = [each.name for each in self.values if each.dims == dims]
        parts = x, self.pick(*others), b.ConstantOfShape(b.Shape(x))
        return b.Concat(*parts[: self.pick(2, 3)], axis=axis), self.changed(dims, axis)

    def add_positions(self, b, x, dims):
        size = self.size(b, x, -1)
        positions = self.pick(
            lambda: b.Cast(b.Range(0, size, 1), to=FLOAT),
            lambda: b.Range(0.0, b.Cast(size, to=FLOAT), 1.0),
        )()
        y = b.Add(x, b.Sin(positions))
        return b.Trilu(y, upper=self.pick(0, 1)) if len(dims) > 1 else y, dims

    def count(self, b):
        """A size that only the values tell."""
        flags = b.Cast(b.Greater(self.values[0].name, 0.0), to=INT)
        return b.ReduceSum(b.Concat(b.Reshape(flags, [-1]), [0], axis=0))

    def add_computed_size(self, b, x, dims):
        axis = self.axis(dims)
        return b.Slice(x, [0], self.count(b), [axis]), self.changed(dims, axis)

    def add_branch(self, b, x, dims):
        number = self.pick(self.count(b), self.size(b, x, self.axis(dims)))
        then, otherwise = (Builder(prefix=next(self._bodies)) for _ in range(2))
        y = b.If(
            b.Equal(b.Mod(number, 2), 0),
            then_branch=then.graph(then.Neg(x)),
            else_branch=otherwise.graph(otherwise.Add(otherwise.Tanh(x), x)),
        )
        return y, dims

    def add_loop(self, b, x, dims):
        """Over an axis: it sums the slices, and stacks or joins the sums so far."""
        axis, body = self.axis(dims), Builder(prefix=next(self._bodies))
        row = (*dims[:axis], 1, *dims[axis + 1 :])
        start, examples = b.ReduceSum(x, [axis]), [np.zeros([1] * len(dims), np.float32)] * 2
        turn, goes_on, total, joined = map(body.input, (np.array(0), np.array(True), *examples))
        at = body.Unsqueeze(turn, [0])
        part = self.pick(
            lambda: body.Gather(x, at, axis=axis),
            lambda: body.Slice(x, at, body.Add(at, 1), [axis]),
        )()
        total = body.Add(body.Mul(total, 0.5), part)
        outputs = (
            body.Identity(goes_on),
            total,
            body.Concat(joined, total, axis=axis),
            body.Neg(total),
        )
        turns = self.size(b, x, axis)
        results = b.Loop(turns, "", start, start, body=body.graph(*outputs), outputs=3)
        stacked = b.Reshape(
            results[2],
            b.Concat(b.Shape(x, start=axis, end=axis + 1), b.Shape(start), axis=0),
            allowzero=1,
        )
        return self.pick(
            (results[0], row), (results[1], self.changed(dims, axis)), (stacked, (dims[axis], *row))
        )

    def add_fallback(self, b, x, dims):
        return b.Sinh(b.Tanh(x)), dims
