"""Collects the steps of one program. Each is as plain as can be: the fusions join them later."""

from collections.abc import Sequence

import numpy as np

from ..errors import Unsupported
from .algorithms import Varying
from .constants import Constant, Sizes, known_numbers
from .dims import Size, all_same, same, simplest, typical, varies
from .dtypes import F32, I64, DType
from .layouts import (
    MOST_AXES,
    Axes,
    Groups,
    Shape,
    broken_group,
    has_elements,
    reshape_groups,
    row_major,
    with_ones,
)
from .steps import Cast, Copy, Map, Origin, Range, Step, Term
from .streams import Stream
from .tensors import Buffer, Operand, Packed, Tensor, broadcast, lacks_elements

_REGISTER_BYTES = 8
_MOST_LISTED = 1 << 16  # numbers of a range that are stored, and not computed in each call


class Builder:
    origin: Origin  # of the steps that are emitted now

    def __init__(
        self,
        algorithm: str = "direct",
        varying: Varying = "none",
        streams: Sequence[Stream] = (),
        precision: str = "f32",
    ) -> None:
        self.algorithm, self.varying, self._streams = algorithm, varying, streams
        self.precision = precision  # "int16" lets steps on f32 multiply in fixed point
        self.steps: list[Step] = []

    def emit(self, step: Step) -> None:
        """Appends the step, after copying any argument that it needs dense and that is not."""
        shapes = [tensor.shape for _, tensor in step.tensors()]
        if not all(map(has_elements, shapes)) and not self._has_work(step):
            return
        if max(map(len, shapes)) > MOST_AXES:
            raise Unsupported(f"the library takes at most {MOST_AXES} axes")
        for name in step.DENSE:
            if not name.startswith("dst") and (tensor := getattr(step, name, None)):
                setattr(step, name, self.arranged(tensor))
        for tensor in step.written() if type(step) is not Map else ():
            tensor.buffer.age = len(self.steps)
        step.origins.append(self.origin)
        self.steps.append(step)

    def _has_work(self, step: Step) -> bool:
        """Most primitives refuse an empty input. A lowering that has a result for one asks
        `lacks_elements` first, and emits no step."""
        written = [each.shape for each in step.written()]
        if all(any(same(size, 0) for size in shape) for shape in written):
            return False
        for tensor in () if step.TAKES_EMPTY else step.read():
            if lacks_elements(tensor.shape, *written):
                if all(0 in shape for shape in written):
                    return False
                raise Unsupported("one of its tensors is empty")
        return True

    # Operands as tensors.

    def tensor(self, operand: Operand, order: Axes | None = None) -> Tensor:
        """The operand as a Tensor. A constant takes that order of axes, and its rank."""
        if isinstance(operand, Tensor):
            return operand
        rank = len(operand.shape)
        if isinstance(operand, Sizes):
            x = Tensor.dense(operand.shape, operand.dtype, None, Buffer("registers", 0, operand))
            apart = _REGISTER_BYTES // operand.dtype.itemsize
            return Tensor(
                x.shape, x.dtype, tuple([s * apart for s in x.strides]), x.order, x.buffer
            )
        added = max(len(order or ()) - rank, 0)
        own = tuple([axis - added for axis in order if axis >= added]) if order else row_major(rank)
        buffer = Buffer("stored", 0, (operand, own))
        shape = (1,) * added + operand.shape
        return Tensor.dense(shape, operand.dtype, order, buffer)

    @staticmethod
    def constant(value: float, dtype: DType = F32) -> Constant:
        return Constant(np.array(value, dtype))

    def number(self, value: Size | float, dtype: DType = F32) -> Tensor:
        return self.tensor(known_numbers([value], (), dtype))

    def filled(self, value: float, shape: Shape, dtype: DType = F32) -> Tensor:
        return self.tensor(self.constant(value, dtype)).expand(shape)

    def state_of(self, stream: Stream) -> Tensor:
        return Tensor.dense((2,), I64, None, Buffer("stream", 0, self._streams.index(stream)))

    def weights(self, operand: Operand, shape: Shape) -> Tensor | Packed:
        """A product's weights in that shape. A constant is packed as its primitive wants."""
        if not isinstance(operand, Constant) or 0 in operand.shape:
            return self.reshape(self.tensor(operand), shape)
        return Packed(operand, tuple(map(int, shape)))

    # Moves.

    def copy(self, src: Tensor, dst: Tensor) -> Tensor:
        self.emit(Copy(src, dst))
        return dst

    def put(self, operand: Operand, target: Tensor) -> Tensor:
        """Copies to a target that no other step writes, so that `relocate` may drop the copy."""
        self.emit(Copy(self.tensor(operand, target.order), target, is_final=True))
        return target

    def arranged(self, operand: Operand, order: Axes | None = None) -> Tensor:
        """The operand, or a copy, dense in that order of axes. The default is row-major."""
        x = self.tensor(operand, order)
        return x if x.is_dense(order) else self.copy(x, Tensor.dense(x.shape, x.dtype, order))

    def reshape(self, x: Tensor, shape: Shape, groups: Groups | None = None) -> Tensor:
        """A reshaped view, of a copy if need be. The copy keeps the axes' order where it can."""
        if view := x.reshape(shape, groups):
            return view
        groups = reshape_groups(x.shape, shape) if groups is None else groups
        # A batch is mostly 1, and a guard for that is worth the copy that it spares.
        broken = [x.shape[axis] for axis in broken_group(x.shape, x.strides, groups) or ()]
        if any([size == 1 for size in broken if varies(size) and typical(size) == 1]):
            return self.reshape(x, shape)
        runs = [merged for merged, _ in groups]
        if not any(map(x.repeats, x.order)):
            runs.sort(key=lambda axes: max(map(x.order.index, axes)))
        order = with_ones([axis for axes in runs for axis in axes], len(x.shape))
        copy = self.copy(x, Tensor.dense(x.shape, x.dtype, order))
        copy.buffer.copy_of = x
        view = copy.reshape(shape, groups)
        assert view is not None
        return view

    # Arithmetic.

    def apply(
        self,
        kind: str | None,
        *operands: Operand,
        alpha: float = 0.0,
        beta: float = 0.0,
        dtype: DType = F32,
    ) -> Tensor:
        """`kind` is the library's name for an elementwise function. None only converts."""
        dst = self.result_of(operands, dtype)
        given = tuple([self.tensor(each, dst.order) for each in operands])
        self.emit(Map(Term(kind, given, alpha, beta) if kind else given[0], dst))
        return dst

    def result_of(self, operands: Sequence[Operand], dtype: DType) -> Tensor:
        """A new tensor of the shape that they broadcast to.

        Its order of axes is that of the least broadcast operand and, among equals, the one written
        last. The step that writes that operand can then be fused, and write the result instead.
        """
        shape = broadcast(*[each.shape for each in operands])
        ranked = [x for x in operands if isinstance(x, Tensor) and len(x.shape) == len(shape)]
        if len(ranked) > 1:
            ranked = [max(ranked, key=lambda x: (_spanned(x), x.buffer.age))]
        dst = Tensor.dense(tuple(map(simplest, shape)), dtype, ranked[0].order if ranked else None)
        if ranked and all_same(ranked[0].shape, shape):
            dst.buffer.age = ranked[0].buffer.age
        return dst

    def cast(self, operand: Operand, dtype: DType) -> Tensor:
        """Converts to or from an integer dtype."""
        if isinstance(operand, Constant) and operand.dtype != dtype:
            operand = operand.derived(dtype, lambda array: array.astype(dtype))
        x = self.tensor(operand)
        if x.dtype == dtype:
            return x
        self.emit(Cast(x, y := x.like(dtype)))
        return y

    def range(self, start: Size, length: Size, step: int = 1, dtype: DType = I64) -> Tensor:
        if not (varies(start) or varies(length)) and length < _MOST_LISTED:
            numbers = int(start) + step * np.arange(int(length))
            return self.tensor(Constant(numbers.astype(dtype)))
        if dtype == F32:
            return self.cast(self.range(start, length, step), dtype)
        y = Tensor.dense((length,), dtype)
        self.emit(Range(self.number(start, dtype), y, self.number(step, dtype)))
        return y


def _spanned(x: Tensor) -> int:
    """How many of the tensor's axes are neither of size 1 nor broadcast."""
    return sum([not (same(n, 1) or same(s, 0)) for n, s in zip(x.shape, x.strides, strict=True)])
