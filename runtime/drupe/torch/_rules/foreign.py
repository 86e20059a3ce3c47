"""A node that PyTorch runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import Error
from ...graph.ir import Array, Node, Value
from .._tensors import as_array, as_tensor, dense_strides, with_strides
from .builder import Builder, Call, Operand, Unrecordable, constant

_LITERALS = (
    *(type(None), bool, float, complex, str),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format),
)
_ANY_STRIDES = {torch.Tag.pointwise, torch.Tag.reduction}


class Diverged(Error):
    """A run of a plan has left the path of the recorded call."""


@dataclass(frozen=True)
class _Tensor:
    """Stands for the node's next input."""

    is_written: bool


@dataclass(frozen=True)
class _Foreign:
    """A node's fallback. Whatever may change with the shape is in the node's last input.

    That holds, as they are needed: the integers among the arguments, the strides that each tensor
    had, and the shape of each result.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: tuple[tuple[str, Any], ...]
    takes_any_strides: bool

    def __call__(self, *inputs: Array) -> list[Array]:
        arrays, numbers = iter(inputs), iter(inputs[-1].tolist())
        written: list[Tensor] = []

        def fill(form: Any) -> Any:
            if form is int:
                return next(numbers)
            if isinstance(form, tuple):
                return [fill(each) for each in form]
            if not isinstance(form, _Tensor):
                return form
            tensor = as_tensor(next(arrays))
            strides = tuple(next(numbers) for _ in tensor.shape)
            if form.is_written:
                written.append(tensor.new_empty_strided(tensor.shape, strides).copy_(tensor))
                return written[-1]
            return tensor if self.takes_any_strides else with_strides(tensor, strides)

        result = self.function(*fill(self.args), **{key: fill(x) for key, x in self.kwargs})
        results = [*written, *(x for x in tensors_in(result) if all(x is not y for y in written))]
        if [size for each in results for size in each.shape] != list(numbers):
            raise Diverged(f"the shape that {self.function} gives depends on its inputs' values")
        return [as_array(each) for each in results]


def tensors_in(result: Any) -> Iterator[Tensor]:
    if isinstance(result, Tensor):
        yield result
    elif isinstance(result, tuple | list):
        for each in result:
            yield from tensors_in(each)


def is_random(call: Call) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(call.op, "tags", ()):
        return False
    arguments = call.op._schema.arguments
    given = {each.name: each.default_value for each in arguments}
    given |= dict(zip(given, call.args, strict=False)) | call.kwargs
    return all(given.get(name) != 0 for name in ("dropout", "dropout_p", "train"))


def add_foreign(g: Builder, call: Call, written: Sequence[Operand] = ()) -> list[Value]:
    """The call's results begin with the operands that it writes, of which it is given copies."""
    inputs: list[Value | None] = []
    numbers: list[int] = []

    def form_of(given: Any, is_written: bool = False) -> Any:
        if isinstance(given, _LITERALS):
            return given
        if isinstance(given, int):
            numbers.append(given)
            return int
        if isinstance(given, list | tuple):
            return tuple(map(form_of, given))
        if not isinstance(given, Operand):
            raise Unrecordable(f"it gives a {type(given).__name__} to {call.op}")
        inputs.append(given.value)
        numbers.extend(dense_strides(given.shape, given.strides))
        return _Tensor(any(given is each for each in written))

    args = form_of(call.args)
    kwargs = tuple((key, form_of(given)) for key, given in call.kwargs.items())
    numbers += [size for each in call.results for size in each.shape]
    takes_any_strides = not _ANY_STRIDES.isdisjoint(getattr(call.op, "tags", ()))
    fallback = _Foreign(call.op, args, kwargs, takes_any_strides)

    name = str(call.op).removesuffix(".default")
    outputs = [Value(name, as_array(torch.empty(0, dtype=x.dtype)).dtype) for x in call.results]
    inputs.append(constant(np.array(numbers, np.int64)))
    # As an attribute, the fallback tells apart two nodes that have the same inputs.
    node = Node(name, inputs, [*outputs], {"call": fallback}, "", fallback, not is_random(call))
    g.graph.nodes.append(node)
    return outputs
