# mypy: allow-untyped-calls
"""One call of a model under the recorder, on copies of the caller's arguments."""

import random
from collections.abc import Callable, Sequence
from traceback import walk_tb
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import _pytree as pytree

from .._context import unusual_tensor
from .memory import layout_of
from .recorder import Recorder
from .state import State, equal

# Makes a call's arguments, by position and by name, around the given tensors.
ArgumentMaker = Callable[[Sequence[Tensor]], tuple[Any, Any]]


class Run:
    """A recorded call. One with effects that cannot be undone must serve as the real call."""

    def __init__(self, arguments: ArgumentMaker, inputs: Sequence[Tensor]) -> None:
        self._pairs = {id(tensor): (tensor, copy_with_strides(tensor)) for tensor in inputs}
        self.inputs = [self._pairs[id(tensor)][1] for tensor in inputs]
        self._arguments = arguments(self.inputs)
        self.given = State(self._arguments, "arguments")
        self.result: Any = None
        self.error: Exception | None = None

    def call(self, function: Callable[..., Any], recorder: Recorder) -> None:
        self.recorder, (args, kwargs), before = recorder, self._arguments, _python_random_state()
        try:
            with recorder.watching():
                self.result = function(*args, **kwargs)
        except MemoryError:
            raise
        except Exception as error:
            self.error = error
        self.draws_in_python = not equal(before, _python_random_state())

    @property
    def is_faithful(self) -> bool:
        """Whether it ended as a real call would. Autograd may raise just from being recorded."""
        if self.error is None:
            return True
        *_, (frame, _) = walk_tb(self.error.__traceback__)
        return not frame.f_globals.get("__name__", "").startswith(("torch._", "torch.autograd"))

    def hand_over(self, args: Any, kwargs: Any) -> Any:
        """Makes this the real call: repeats its changes on the arguments, and returns or raises."""
        originals = {id(copy): tensor for tensor, copy in self._pairs.values()}
        self.given.repeat_on(State((args, kwargs), "arguments"), originals)
        # By the storage of its copy: each input, and a view of it that keeps its present layout.
        inputs = {}
        for tensor, copy in self._pairs.values():
            storage = copy.untyped_storage()
            inputs[storage] = tensor.detach()
            if storage in self.recorder.writable_storages:
                values = copy.as_strided(tensor.shape, tensor.stride(), 0)
                if not equal(values, tensor.detach()):
                    tensor.copy_(values)
            if layout_of(copy)[:2] != layout_of(tensor)[:2]:
                tensor.as_strided_(copy.shape, copy.stride())
        if self.error:
            raise self.error

        def is_input(leaf: Any) -> bool:
            return not unusual_tensor(leaf) and leaf.untyped_storage() in inputs

        def callers(view: Tensor) -> Tensor:
            if id(view) in originals:
                return originals[id(view)]
            whole = inputs[view.untyped_storage()]
            if view.dtype != whole.dtype or view.is_conj() or whole.is_conj() or whole.is_neg():
                return view
            offset = whole.storage_offset() + view.storage_offset()
            return whole.as_strided(view.shape, view.stride(), offset)

        if not pytree.tree_any(is_input, self.result):
            return self.result
        return pytree.tree_map_only(is_input, callers, self.result)


def copy_with_strides(tensor: Tensor) -> Tensor:
    """A copy with the very same strides, even if they leave gaps or repeat elements."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in pairs) if tensor.numel() else 0
    elements = tensor.detach().as_strided((span,), (1,)).clone()
    return elements.as_strided(tensor.shape, tensor.stride())


def _python_random_state() -> object:
    return hash(random.getstate()), np.random.get_state()
