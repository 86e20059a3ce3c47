# mypy: allow-untyped-calls
"""Follows the recorded call's memory, so that views and writes come out right in a graph with none.

A tensor is known by its storage and its layout there, and not as a Python object, which `.data` and
`t_()` can point elsewhere. A write gives a new value to its target and to all that the target is a
view of. The storage's other views are taken anew when they are next read.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from ...graph.ir import Value
from .._context import unusual_tensor
from .._rules import Builder, Call, Diverged, Operand, Unrecordable, Weights, rule_for
from .._rules.builder import Declined, constant
from .._rules.foreign import add_foreign, tensors_in
from .._rules.moves import written_back
from .._tensors import as_array
from .state import State


class Block:
    """What is known of a storage."""

    __slots__ = ("constants", "is_input", "is_new", "roots", "varies", "views", "writes")

    def __init__(self, is_new: bool, varies: bool) -> None:
        self.is_new = is_new  # made during the call
        self.varies = varies  # with the inputs' values, or by chance
        self.is_input = False
        self.views: dict[object, View] = {}  # by layout
        self.roots: list[View] = []  # those that were not taken from another
        self.constants: list[Value] = []  # that lie in it
        self.writes = 0


class View(Operand):
    """One layout of a block. Its `value` is current while its `writes` is the block's."""

    __slots__ = ("block", "index", "layout", "origin", "writes")

    def __init__(self, block: Block, layout: tuple[Any, ...]) -> None:
        self.shape, self.strides, self.offset, self.dtype, _, _ = layout
        self.block, self.layout = block, layout
        self.writes = -1  # the block's count when `value` was right
        self.origin: Call | None = None  # that took it from its first argument
        self.index = 0  # among that call's results

    def become(self, value: Value) -> None:
        self.value, self.writes = value, self.block.writes

    def lineage(self) -> Iterator["View"]:
        """This view, the one that it was taken from, and so on."""
        yield self
        if self.origin:
            yield from self.origin.args[0].lineage()


def _storage_of(tensor: Tensor) -> UntypedStorage:
    if reason := unusual_tensor(tensor):
        raise Unrecordable(reason)
    return tensor.untyped_storage()


def layout_of(x: Tensor) -> tuple[Any, ...]:
    return tuple(x.shape), x.stride(), x.storage_offset(), x.dtype, x.is_conj(), x.is_neg()


TrustedViews = dict[int, tuple[View, int]]  # with their addresses, by their tensors' ids


def trusted_views(state: State, weights: Weights) -> TrustedViews:
    """Views of the model's tensors, which all recordings can use while nothing writes to them."""
    views, block = {}, Block(is_new=False, varies=False)
    for tensor in (held.tensor for held in state.tensors if held.tensor.dtype is torch.float32):
        view = View(block, layout_of(tensor))
        view.become(constant(weights.array(tensor, view.layout)))
        views[id(tensor)] = view, tensor.data_ptr()
    return views


class MemoryTracker:
    def __init__(self, builder: Builder, state: State, trusted: TrustedViews) -> None:
        self._builder, self._state, self._trusted = builder, state, trusted
        self._blocks: WeakKeyDictionary[UntypedStorage, Block] = WeakKeyDictionary()
        self.unknown_storages: list[UntypedStorage] = []  # not the model's, nor seen being made

    def knows(self, storage: UntypedStorage) -> bool:
        return storage in self._blocks

    def is_new(self, tensor: Tensor) -> bool:
        block = self._blocks.get(tensor.untyped_storage())
        return block is not None and block.is_new

    def varies(self, tensor: Tensor) -> bool:
        block = self._blocks.get(tensor.untyped_storage())
        return block is not None and block.varies

    def find(self, tensor: Tensor) -> View:
        """The view that an argument is."""
        if (known := self._trusted.get(id(tensor))) and known[1] == tensor.data_ptr():
            return known[0]
        storage = _storage_of(tensor)
        if (block := self._blocks.get(storage)) is None:
            block = self._blocks[storage] = Block(is_new=False, varies=False)
            if storage not in self._state.storages:
                self.unknown_storages.append(storage)
        layout = layout_of(tensor)
        if (view := block.views.get(layout)) is None:
            if block.varies:
                raise Unrecordable("it takes a view of a tensor in a way that cannot be followed")
            view = block.views[layout] = View(block, layout)
            block.roots.append(view)
        return view

    def place(self, tensor: Tensor, varies: bool) -> tuple[View, bool]:
        """The view that a result is, and whether it has not been seen before."""
        storage = _storage_of(tensor)
        if (block := self._blocks.get(storage)) is None:
            block = self._blocks[storage] = Block(storage not in self._state.storages, varies)
        layout = layout_of(tensor)
        if view := block.views.get(layout):
            return view, False
        view = block.views[layout] = View(block, layout)
        return view, True

    def read(self, view: View, tensor: Tensor) -> None:
        """Brings the view's value up to date."""
        block = view.block
        if view.writes == block.writes:
            return
        if block.varies:
            self._refresh(view)
            return
        if block.writes and not block.is_new:
            array = as_array(tensor).copy()  # as the write will be undone
        else:
            array = self._builder.weights.array(tensor, view.layout)
        view.become(constant(array))
        block.constants.append(view.value)

    def _refresh(self, view: View) -> None:
        if view.writes != view.block.writes:
            assert view.origin
            self._refresh(view.origin.args[0])
            view.become(self.translate(view.origin)[view.index])

    def translate(self, call: Call, written: list[View] | None = None) -> list[Value]:
        """Adds the nodes that compute the call's results."""
        g = self._builder
        values: Any = [None] * len(call.results)
        if (rule := rule_for(call.op)) and not _has_empty([*call.args, *call.results]):
            try:
                g.results = call.results
                found = rule(g, *call.args, **call.kwargs)
            except Declined:
                pass
            else:
                values = [found] if isinstance(found, Value) else found
        if None not in values:
            return values  # type: ignore[no-any-return]
        foreign = add_foreign(g, call, written or ())
        return [ours or theirs for ours, theirs in zip(values, foreign, strict=True)]

    def before_write(self, view: View, tensor: Tensor, varies: bool) -> None:
        """Keeps what the graph needs of the memory's present contents."""
        block = view.block
        if block.is_input:
            raise Unrecordable("it changes an input in place")
        if (varies or self._trusted) and not block.is_new:
            raise Unrecordable(f"it keeps a result in {self._state.name_of(tensor)}")
        if varies and (len(block.roots) > 1 or any(map(_overlaps_itself, view.lineage()))):
            raise Unrecordable("it writes to memory that tensors share in an unusual way")
        if varies and not block.varies:
            root = block.roots[0]
            whole = torch.empty(0, dtype=root.dtype, device="cpu")
            self.read(
                root, whole.set_(tensor.untyped_storage(), root.offset, root.shape, root.strides)
            )
            block.varies = True
            self._refresh(view)
        for value in block.constants:
            value.data = value.data.copy()  # type: ignore[union-attr]
        block.constants.clear()
        if not varies:
            block.writes += 1

    def write(self, view: View, value: Value) -> None:
        lineage = list(view.lineage())
        for each in lineage[1:]:
            self._refresh(each)
        view.block.writes += 1
        view.become(value)
        for part, whole in pairwise(lineage):
            assert part.origin
            try:
                whole.become(written_back(self._builder, part.origin, part))
            except Declined:
                op, args, kwargs, _ = part.origin
                call = Call(_WriteThrough(op, part.index), [part, *args], kwargs, [whole])
                whole.become(add_foreign(self._builder, call, [whole])[0])


@dataclass(frozen=True)
class _WriteThrough:
    """The operator that writes to a tensor through a view of any kind."""

    view: Any
    index: int

    def __call__(self, values: Tensor, whole: Tensor, *args: Any, **kwargs: Any) -> None:
        part = list(tensors_in(self.view(whole, *args, **kwargs)))[self.index]
        if part.untyped_storage() is not whole.untyped_storage():
            raise Diverged(f"it writes through {self.view}, which needs the model's strides")
        part.copy_(values)

    def __str__(self) -> str:
        return "aten.copy_"


def _has_empty(operands: Any) -> bool:
    for each in operands:
        if 0 in each.shape if type(each) is View else type(each) is list and _has_empty(each):
            return True
    return False


def _overlaps_itself(view: View) -> bool:
    reach = 1
    for stride, size in sorted(zip(view.strides, view.shape, strict=True)):
        if size > 1 and stride < reach:
            return 0 not in view.shape
        reach += (size - 1) * stride
    return False
