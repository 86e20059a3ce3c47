# mypy: allow-untyped-calls
"""Watches the ATen operators of a real call, and builds their graph.

It never raises into the model, which might catch that. It notes why it gave up, and lets the call
go on.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tag, Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ...graph.ir import Value
from .._context import RecordingMode, unusual_tensor
from .._rules import Builder, Call, Unrecordable
from .._rules.foreign import is_random, tensors_in
from .._tensors import as_array
from .draws import RepeatableDraws
from .memory import MemoryTracker, TrustedViews, View, layout_of
from .state import State

aten = torch.ops.aten
_C: Any = torch._C
_RESOLVE_CONJ, _LIFT_FRESH = aten.resolve_conj.default, aten.lift_fresh.default
_NOT_TENSORS = frozenset([type(None), bool, int, float])  # which isinstance is slow to tell


def _named(names: str) -> set[Any]:
    return {getattr(aten, name) for name in names.split()}


# These are recorded as the operators that they are made of, which have rules.
_DECOMPOSED = _named(
    """alpha_dropout broadcast_tensors cosine_similarity dropout dropout_ einsum feature_dropout
    feature_dropout_ hstack meshgrid moveaxis movedim numpy_T outer tensordot tile vstack"""
)
_UNINITIALISED = _named("empty empty_like empty_strided new_empty new_empty_strided")
# These read only their arguments' shapes and types.
_SHAPE_ONLY = _UNINITIALISED | _named(
    """_has_compatible_shallow_copy_type full_like is_same_size new_full new_ones new_zeros
    ones_like result_type zeros_like"""
)
_SHAPE_OF_SECOND = _named("expand_as reshape_as to type_as view_as")
_UNPREDICTABLE = _named("_pack_padded_sequence as_strided as_strided_copy as_strided_scatter")
_AS_VIEWS = {
    **{getattr(aten.squeeze_, x): getattr(aten.squeeze, x) for x in ("default", "dim", "dims")},
    aten.unsqueeze_.default: aten.unsqueeze.default,
    aten.t_.default: aten.t.default,
    aten.transpose_.default: aten.transpose.int,
    aten.detach_.default: aten.detach.default,
}
_NORMS_THAT_LEARN = _named("batch_norm instance_norm native_batch_norm _batch_norm_impl_index")
# Ways to a tensor's values that bypass the dispatcher.
_READERS = {
    *(Tensor.numpy, Tensor.tolist, Tensor.data_ptr, Tensor.__array__, Tensor.__dlpack__),
    *(Tensor.untyped_storage, Tensor.storage, Tensor.apply_, Tensor.map_, Tensor.map2_),
    *(Tensor.__reduce_ex__, Tensor.__deepcopy__),
}
_LIST_READERS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new}


class _Traits(NamedTuple):
    is_decomposed: bool
    may_be_random: bool
    may_write: bool
    changes_layout: bool  # of its first argument, and not its elements
    read: int | None  # how many of its first tensors it reads the values of; None for all
    may_be_unpredictable: bool  # its results' layouts may depend on more than its inputs' shapes


@cache
def _traits(op: Any) -> _Traits:
    packet, changes_layout = op.overloadpacket, Tag.inplace_view in op.tags
    may_be_unpredictable = Tag.dynamic_output_shape in op.tags or packet in _UNPREDICTABLE
    return _Traits(
        packet in _DECOMPOSED,
        Tag.nondeterministic_seeded in op.tags,
        (op._schema.is_mutable and not changes_layout) or packet in _NORMS_THAT_LEARN,
        changes_layout,
        0 if packet in _SHAPE_ONLY else 1 if packet in _SHAPE_OF_SECOND else None,
        may_be_unpredictable or (changes_layout and op not in _AS_VIEWS),
    )


class Recorder(RecordingMode):
    """Adds nodes for what depends on an input, or on chance. The rest gives constants.

    Given `trusted` views of the model's tensors, it is quicker: it assumes that the model writes to
    none of them, and reads no values by ways that bypass the dispatcher.
    """

    def __init__(
        self,
        builder: Builder,
        state: State,
        trusted: TrustedViews | None,
        inputs: Sequence[Tensor],
        draws: RepeatableDraws,
    ) -> None:
        super().__init__()
        self.memory, self._state = MemoryTracker(builder, state, trusted or {}), state
        self.builder, self._draws = builder, draws
        self.writable_storages: WeakSet[UntypedStorage] = WeakSet()  # that it may have written
        self._is_quick = trusted is not None
        self.ops: list[int] = []  # the id of every operator that was called
        self.reason: str | None = None  # why it gave up
        for index, tensor in enumerate(inputs):
            value = Value(f"input_{index}", as_array(tensor).dtype, (None,) * tensor.dim())
            builder.graph.inputs.append(value)
            view, is_new = self.memory.place(tensor, varies=True)
            if is_new:
                view.become(value)
                view.block.is_input = True

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Below autograd, `linear` and `lstm` arrive whole. TorchScript must not fuse its own way.
        unfused = torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
        readers = nullcontext() if self._is_quick else _Readers(self)
        with _C._AutoDispatchBelowAutograd(), unfused, readers, self:
            yield

    def give_up(self, reason: object) -> None:
        if not isinstance(reason, str | Unrecordable):
            reason = f"recording it raised {reason!r}"
        self.reason = self.reason or str(reason)

    def result(self, tensor: Tensor) -> View:
        view = self.memory.find(tensor)
        self.memory.read(view, tensor)
        return view

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if _C._is_torch_function_mode_enabled():  # as it still is if TorchScript makes the call
            with _C.DisableTorchFunction():
                return self.__torch_dispatch__(op, types, args, kwargs)
        kwargs = kwargs or {}
        traits = _traits(op)
        self.ops.append(id(op))
        if op is _RESOLVE_CONJ:  # which numpy() calls, before it hands out the memory
            self.protect(args[0])
        if traits.is_decomposed:
            with self:
                return op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        written = _written(op, args, kwargs) if traits.may_write else []
        for tensor in written:
            self.protect(tensor)
        if not self.reason:
            try:
                call, varies, targets = self._before(op, traits, args, kwargs, written)
            except Exception as error:
                self.give_up(error)
        try:
            if traits.may_be_random:
                result = self._draws.run(op, args, kwargs)
            else:
                result = op._op(*args, **kwargs)
        except Exception:
            if not self.reason and varies:  # the model may catch it, and take another path
                self.give_up(f"what it does depends on whether {op} raises")
            raise
        if not self.reason:
            try:
                self._after(call, varies, targets, written, result)
            except Exception as error:
                self.give_up(error)
        return result

    def protect(self, tensor: Tensor) -> None:
        """Makes sure that a write to the tensor is seen, and can be undone."""
        if unusual_tensor(tensor):
            return
        self.writable_storages.add(storage := tensor.untyped_storage())
        if self.memory.is_new(tensor):
            return
        if storage in self._state.storages or not self.reason:  # or else it is likely new
            self._state.save(storage)

    def _before(
        self, op: Any, traits: _Traits, args: Any, kwargs: Any, written: list[Tensor]
    ) -> tuple[Call, bool, list[View]]:
        """The call on views, whether its results vary, and the views that it writes."""
        memory = self.memory
        # torch.tensor has just made it. Memory that cannot be resized is NumPy's, so anybody's.
        storage = args[0].untyped_storage() if op is _LIFT_FRESH else None
        if storage is not None and storage.resizable() and not memory.knows(storage):
            view, _ = memory.place(args[0], varies=False)
            view.block.roots.append(view)
        found: list[tuple[View, Tensor]] = []
        call = Call(op, self._as_views(args, found), kwargs, [])
        if kwargs:
            views = self._as_views(kwargs.values(), found)
            call = call._replace(kwargs=dict(zip(kwargs, views, strict=True)))
        varies = any([view.block.varies for view, _ in found[: traits.read]])
        if varies := varies or (traits.may_be_random and is_random(call)):
            if traits.may_be_unpredictable and not _is_predictable(op, args):
                raise Unrecordable(f"what {op} gives depends on more than its inputs' shapes")
            for view, tensor in found:
                if view.writes != view.block.writes:
                    memory.read(view, tensor)
        if traits.changes_layout:
            call = call._replace(op=_AS_VIEWS[op]) if op in _AS_VIEWS else call._replace(args=[])
        if not written:
            return call, varies, []
        targets = [memory.find(tensor) for tensor in written]
        for view, tensor in zip(targets, written, strict=True):
            memory.before_write(view, tensor, varies)
        return call, varies, targets

    def _as_views(self, given: Iterable[Any], found: list[tuple[View, Tensor]]) -> list[Any]:
        views = list(given)
        for index, each in enumerate(views):
            if type(each) in _NOT_TENSORS:
                continue
            if type(each) in (list, tuple):
                if each and type(each[0]) is not int:
                    views[index] = self._as_views(each, found)
            elif isinstance(each, Tensor):
                views[index] = view = self.memory.find(each)
                found.append((view, each))
        return views

    def _after(
        self, call: Call, varies: bool, targets: list[View], written: list[Tensor], result: Any
    ) -> None:
        memory = self.memory
        if type(result) is Tensor and not written:
            tensors = [result]
        elif varies and _holds_a_number(result):
            raise Unrecordable("it reads a tensor's values in Python")
        else:
            tensors = [x for x in tensors_in(result) if all(x is not y for y in written)]
            for view, tensor in zip(targets, written, strict=True):
                if varies and layout_of(tensor) != view.layout:
                    raise Unrecordable(f"it has {call.op} resize a tensor")
        results: Any = call.results
        results += targets
        fresh = []
        for tensor in tensors:
            view, is_new = memory.place(tensor, varies)
            if is_new:
                fresh.append((len(results), view))
            results.append(view)
        if not varies and call.op.overloadpacket in _UNINITIALISED:
            result.zero_()  # so that two recordings agree

        source = call.args[0] if call.args else None
        for index, view in fresh:
            if isinstance(source, View) and view.block is source.block:
                view.origin, view.index = call, index
            else:
                view.block.roots.append(view)
        if not (varies and (fresh or targets)):
            return
        values = memory.translate(call, targets)
        for index, view in fresh:
            view.become(values[index])
        for view, value in zip(targets, values, strict=False):
            memory.write(view, value)


def _written(op: Any, args: Any, kwargs: Any) -> list[Tensor]:
    if op.overloadpacket in _NORMS_THAT_LEARN:  # their schemas do not admit it
        return list(tensors_in(args[3:5])) if args[5] else []
    return list(tensors_in([args[at] if at < len(args) else kwargs.get(x) for at, x in _outs(op)]))


@cache
def _outs(op: Any) -> list[tuple[int, str]]:
    arguments = enumerate(op._schema.arguments)
    return [(at, x.name) for at, x in arguments if x.alias_info and x.alias_info.is_write]


def _holds_a_number(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(map(_holds_a_number, result))
    return not (result is None or isinstance(result, Tensor))


def _is_predictable(op: Any, args: tuple[Any, ...]) -> bool:
    if op is aten.index.Tensor:
        return all(at is None or at.dtype not in (torch.bool, torch.uint8) for at in args[1])
    return op is aten.one_hot.default and len(args) > 1


class _Readers(TorchFunctionMode):
    """Tells the recorder of the calls that read a tensor's values without the dispatcher."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function in _READERS:
            self._note(function, args[:1])
            if function is not Tensor.tolist:
                with _C._DisableTorchDispatch():
                    self._recorder.protect(args[0])
        elif function in _LIST_READERS:
            lists = [x for x in (*args, *(kwargs or {}).values()) if isinstance(x, list | tuple)]
            self._note(function, pytree.tree_leaves(lists))
        return function(*args, **(kwargs or {}))

    def _note(self, function: Any, read: Sequence[Any]) -> None:
        if any(not unusual_tensor(x) and self._recorder.memory.varies(x) for x in read):
            self._recorder.give_up(f"it reads a tensor's values, with {function.__name__}")
