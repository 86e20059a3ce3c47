# mypy: allow-untyped-calls
"""Watches the ATen operators of a real call, and builds their graph.

It never raises into the model, which might catch that. It notes why it gave up, and lets the call
go on.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tag, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ...graph.ir import Value
from .._context import Watcher, unusual_tensor
from .._rules import Builder, Call, Unrecordable
from .._rules.foreign import is_random, tensors_in
from .._tensors import as_array
from .memory import Memory, View, layout_of
from .state import State

aten = torch.ops.aten
_C: Any = torch._C


def _named(names: str) -> set[Any]:
    return {getattr(aten, name) for name in names.split()}


# These are only other operators in disguise, which have rules.
_SPELLED_OUT = _named(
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
_NEED_STRIDES = _named("as_strided as_strided_copy as_strided_scatter")
_AS_VIEWS = {
    **{getattr(aten.squeeze_, x): getattr(aten.squeeze, x) for x in ("default", "dim", "dims")},
    aten.unsqueeze_.default: aten.unsqueeze.default,
    aten.t_.default: aten.t.default,
    aten.transpose_.default: aten.transpose.int,
    aten.detach_.default: aten.detach.default,
}
_NORMS_THAT_LEARN = _named("batch_norm instance_norm native_batch_norm _batch_norm_impl_index")
# Ways to a tensor's values that pass by the dispatcher.
_READERS = {
    *(Tensor.numpy, Tensor.tolist, Tensor.data_ptr, Tensor.__array__, Tensor.__dlpack__),
    *(Tensor.untyped_storage, Tensor.storage, Tensor.apply_, Tensor.map_, Tensor.map2_),
    *(Tensor.__reduce_ex__, Tensor.__deepcopy__),
}
_LIST_READERS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor, Tensor.new}


class _Traits(NamedTuple):
    is_spelled_out: bool
    may_be_random: bool
    written: list[tuple[int, str]]  # the positions and names of the arguments that it writes
    changes_layout: bool  # of its first argument, and not its elements


@cache
def _traits(op: Any) -> _Traits:
    arguments = enumerate(op._schema.arguments)
    written = [(at, x.name) for at, x in arguments if x.alias_info and x.alias_info.is_write]
    changes_layout = Tag.inplace_view in op.tags
    return _Traits(
        op.overloadpacket in _SPELLED_OUT,
        Tag.nondeterministic_seeded in op.tags,
        [] if changes_layout else written,
        changes_layout,
    )


class Recorder(Watcher):
    """Adds nodes for what depends on an input, or on chance. The rest gives constants."""

    def __init__(self, builder: Builder, state: State, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.memory, self._state = Memory(builder, state), state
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
        with _C._AutoDispatchBelowAutograd(), unfused, _Readers(self), self:
            yield

    def give_up(self, reason: object) -> None:
        if not isinstance(reason, str | Unrecordable):
            reason = f"recording it raised {reason!r}"
        self.reason = self.reason or str(reason)

    def result(self, tensor: Tensor) -> View:
        if reason := unusual_tensor(tensor):
            raise Unrecordable(reason)
        view = self.memory.find(tensor)
        self.memory.read(view, tensor)
        return view

    def __torch_dispatch__(
        self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        with _C.DisableTorchFunction():  # _Readers is still on if TorchScript makes the call
            return self._run(op, args, kwargs or {})

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        traits = _traits(op)
        if traits.is_spelled_out:
            with self:
                return op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        written = _written(op, traits, args, kwargs)
        for tensor in written:
            self.protect(tensor)
        if not self.reason:
            try:
                call, varies, targets = self._before(op, traits, args, kwargs, written)
            except Exception as error:
                self.give_up(error)
        try:
            result = op(*args, **kwargs)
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
        """Makes sure that a write to it can be undone."""
        if unusual_tensor(tensor) or self.memory.is_new(tensor):
            return
        storage = tensor.untyped_storage()
        if storage in self._state.storages or not self.reason:  # or else it is likely new
            self._state.save(storage)

    def _before(
        self, op: Any, traits: _Traits, args: Any, kwargs: Any, written: list[Tensor]
    ) -> tuple[Call, bool, list[View]]:
        """The call on views, whether its results vary, and the views that it writes."""
        memory, packet = self.memory, op.overloadpacket
        # torch.tensor has just made it. Memory that cannot be resized is NumPy's, so anybody's.
        storage = args[0].untyped_storage() if op is aten.lift_fresh.default else None
        if storage is not None and storage.resizable() and not memory.knows(storage):
            view, _ = memory.place(args[0], varies=False)
            view.block.roots.append(view)
        found: list[tuple[View, Tensor]] = []

        def as_view(given: Any) -> Any:
            if isinstance(given, Tensor):
                if reason := unusual_tensor(given):
                    raise Unrecordable(reason)
                found.append((memory.find(given), given))
                return found[-1][0]
            return [as_view(each) for each in given] if type(given) in (list, tuple) else given

        call = Call(op, as_view(args), {key: as_view(x) for key, x in kwargs.items()}, [])
        read = [] if packet in _SHAPE_ONLY else found[:1] if packet in _SHAPE_OF_SECOND else found
        varies = any(view.block.varies for view, _ in read)
        varies = varies or (traits.may_be_random and is_random(call))
        if varies:
            moves = traits.changes_layout and op not in _AS_VIEWS
            if moves or packet in _NEED_STRIDES or _shape_depends_on_values(op, args):
                raise Unrecordable(f"what {op} gives depends on more than its inputs' shapes")
            for view, tensor in found:
                memory.read(view, tensor)
        if traits.changes_layout:
            call = call._replace(op=_AS_VIEWS[op]) if op in _AS_VIEWS else call._replace(args=[])
        targets = [memory.find(tensor) for tensor in written]
        for view, tensor in zip(targets, written, strict=True):
            memory.before_write(view, tensor, varies)
        return call, varies, targets

    def _after(
        self, call: Call, varies: bool, targets: list[View], written: list[Tensor], result: Any
    ) -> None:
        memory = self.memory
        if varies and _holds_a_number(result):
            raise Unrecordable("it reads a tensor's values in Python")
        for view, tensor in zip(targets, written, strict=True):
            if varies and layout_of(tensor) != view.layout:
                raise Unrecordable(f"it has {call.op} resize a tensor")
        tensors = [x for x in tensors_in(result) if all(x is not y for y in written)]
        for tensor in tensors:
            if reason := unusual_tensor(tensor):
                raise Unrecordable(reason)
            if call.op.overloadpacket in _UNINITIALISED:
                tensor.zero_()  # so that two recordings agree

        placed = [memory.place(tensor, varies) for tensor in tensors]
        call = call._replace(results=[*targets, *(view for view, _ in placed)])
        fresh = [(at, view) for at, (view, is_new) in enumerate(placed, len(targets)) if is_new]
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


def _written(op: Any, traits: _Traits, args: Any, kwargs: Any) -> list[Tensor]:
    if op.overloadpacket in _NORMS_THAT_LEARN and args[5]:  # their schemas do not admit it
        return list(tensors_in(args[3:5]))
    given = [args[at] if at < len(args) else kwargs.get(name) for at, name in traits.written]
    return list(tensors_in(given)) if given else given


def _holds_a_number(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(map(_holds_a_number, result))
    return not (result is None or isinstance(result, Tensor))


def _shape_depends_on_values(op: Any, args: tuple[Any, ...]) -> bool:
    """Where this misses one, the plan finds out when it runs."""
    if op is aten.index.Tensor:
        return any(at is not None and at.dtype in (torch.bool, torch.uint8) for at in args[1])
    if op is aten.one_hot.default:
        return len(args) == 1
    return Tag.dynamic_output_shape in op.tags or op is aten._pack_padded_sequence.default


class _Readers(TorchFunctionMode):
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
