# mypy: allow-untyped-calls
"""Runs each module of a frozen model by a plan if it can, and else by its own Python code.

That code calls the module's children, which try in their turn. So the largest modules that can be
recorded are the ones that end up frozen.
"""

import os
import sys
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily
from torch.utils import _pytree as pytree

from .. import settings
from ..errors import Unsupported
from ..model.options import Options
from ._context import is_exported, is_watched, note_fallback, unusual_mode, unusual_tensor
from ._copying import cloned, own_copy_of
from ._recording.ownership import Ownership
from ._recording.plans import Attempt, CallPlan, CallPlanner, Sample
from ._recording.recording import PLAIN_VALUES, CallRaised
from ._rules import Diverged, Unrecordable

_MOST_PLANS = 2048  # that one module keeps
_MOST_CONSTANT_BYTES = 256 << 20  # that its plans hold, such as a grid for each size of image
_MOST_KINDS = 64  # of call. An argument that keeps changing is not worth recording
_MOST_TRIES = 3  # at recording a kind of call, or a module that others keep changing


class NotFrozenWarning(UserWarning):
    """A frozen model runs its own Python code, around those of its submodules that are frozen."""


class _FlatCall(NamedTuple):
    """A call's arguments, flattened. `kind` and `layouts` together are the key of its plan."""

    leaves: Sequence[Any]
    nesting: pytree.TreeSpec | None  # None if the leaves are just the positional arguments
    inputs: list[Tensor]
    kind: object  # the nesting, the plain values, and the tensors' types and ranks
    layouts: object  # the tensors' shapes and strides, and the version of Drupe's settings

    @classmethod
    def of(cls, args: Any, kwargs: Any) -> "_FlatCall | str":
        """The flattened call, or why it cannot have a plan."""
        if kwargs or any(type(arg) is not Tensor for arg in args):
            leaves, nesting = pytree.tree_flatten((args, kwargs))
        else:  # the usual call, spared a cost that a small network would notice
            leaves, nesting = args, None
        inputs: list[Tensor] = []
        kind: list[object] = [nesting]
        firsts: dict[int, int] = {}  # a model may ask whether two arguments are one tensor
        for leaf in leaves:
            if type(leaf) is not Tensor and isinstance(leaf, PLAIN_VALUES):
                kind.append((type(leaf), repr(leaf)))
            elif reason := unusual_tensor(leaf):
                return reason
            else:
                kind.append((leaf.dtype, leaf.dim(), firsts.setdefault(id(leaf), len(inputs))))
                inputs.append(leaf)
        layouts = settings.generation, *[(x.shape, x.stride()) for x in inputs]
        return cls(leaves, nesting, inputs, tuple(kind), layouts)

    def arguments(self, tensors: Sequence[Tensor]) -> tuple[Any, Any]:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        if self.nesting is None:
            return leaves, {}
        return pytree.tree_unflatten(leaves, self.nesting)  # type: ignore[no-any-return]


Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Whole:
    """A frozen model as a whole: a Part for each module, and the settings and lock they share."""

    def __init__(
        self,
        model: nn.Module,
        own: Ownership,
        options: Options,
        strict: bool = False,
        precision: str = "f32",
        calibration: Sequence[Arguments] = (),
    ) -> None:
        self.own, self.options, self.strict = own, options, strict
        self.precision, self.calibration = precision, calibration
        self.log: dict[str, list[Arguments]] | None = None  # frozen parts' calls, in a trial
        self._inner_calls: dict[str, list[Arguments]] = {}
        self.lock = threading.RLock()  # held while planning
        self.unfrozen_threads: list[int] = []  # the threads that are in the model's own code
        self.is_recording = False
        self.may_have_changed = False  # since its plans were made, so they must be checked
        self._exposed_names: set[str] = set()
        self.has_warned = False
        self.root = Part(self, model, "model")
        self.parts = [self.root]
        for name, module in model.named_modules(prefix="model"):
            if module is not model and _is_worth_freezing(module):
                self.parts.append(Part(self, module, name))
        for part in self.parts:  # as Module.compile does
            vars(part.module)["_compiled_call_impl"] = part
        _wholes.add(self)

    def samples(self, part: "Part") -> list[Sample]:
        """The calls that a part gets during calibration."""
        given = self.calibration if part is self.root else self._inner_calls.get(part.name, [])
        calls = (_FlatCall.of(*arguments) for arguments in given)
        return [
            Sample(call.arguments, call.inputs) for call in calls if isinstance(call, _FlatCall)
        ]

    def log_inner_calls(self) -> None:
        """Runs a copy of the model on the calibration's inputs, to see what its parts are given."""
        if self.calibration and not self._inner_calls:
            with self.lock:
                trial = Whole(*own_copy_of(self.root.module), self.options)
                trial.has_warned, trial.log = True, {self.root.name: []}
                for args, kwargs in cloned(self.calibration):
                    trial.root(*args, **kwargs)
                self._inner_calls = trial.log

    def expose(self, name: str, value: object) -> None:
        """Notes that the user gets an attribute, whose changes no recording may then undo."""
        if name not in self._exposed_names:
            with self.lock:
                self.own.note_exposed(value)
                self._exposed_names.add(name)
        self.may_have_changed = True

    @contextmanager
    def running(self) -> Iterator[None]:
        """Marks a thread as running the model's own code, whose changes no recording may undo."""
        with self.lock:
            self.may_have_changed = True
            self.unfrozen_threads.append(thread := threading.get_ident())
        try:
            yield
        finally:
            self.unfrozen_threads.remove(thread)

    def report(self, reason: str) -> None:
        """Says that the model as a whole is not frozen."""
        if self.strict:
            raise Unsupported(f"the model cannot be frozen: {reason}")
        if not self.has_warned:
            self.has_warned = True
            message = f"only the model's submodules can be frozen, as {reason}"
            warnings.warn(message, NotFrozenWarning, stacklevel=_levels_to_the_caller())


def _is_worth_freezing(module: nn.Module) -> bool:
    tensors = [*module.parameters(), *module.buffers()]
    return any(nn.parameter.is_lazy(tensor) or tensor.dim() > 1 for tensor in tensors)


def _levels_to_the_caller() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("drupe.", "torch.")):
        level, frame = level + 1, frame.f_back
    return level


class Part:
    """Stands in for a module's `__call__`."""

    def __init__(self, whole: Whole, module: nn.Module, name: str) -> None:
        self.whole, self.module, self.name = whole, module, name
        self.last: CallPlan | str | CallRaised | None = None  # how it last ran, for `explain`
        self._changes = 0
        self._forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the module is a plain one

    def _forget(self) -> None:
        self._planner: CallPlanner | None = None
        self._plans: OrderedDict[object, CallPlan | str] = OrderedDict()  # or why there is none
        self._bytes = 0
        # For each kind of call: how it has failed, or None once it has been recorded.
        self._failures: dict[object, list[str] | None] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        whole = self.whole
        if is_watched() or is_exported() or (whole.is_recording and self is not whole.root):
            whole.may_have_changed = whole.may_have_changed or not whole.is_recording
            return self.module._call_impl(*args, **kwargs)
        is_inner = isinstance(_get_current_function_mode(), _CountingWrites)
        with _pop_mode_temporarily() if is_inner else nullcontext():
            plan, inputs, attempt = self.plan_for(args, kwargs, is_call=not whole.strict)
            self.last = plan
            if isinstance(plan, CallPlan):
                if whole.log is not None:
                    whole.log.setdefault(self.name, []).append(cloned((args, kwargs)))
                try:
                    if attempt is None:
                        return plan.nest(plan.results(inputs))
                    with attempt.repeating_draws():
                        return plan.nest(attempt.results or plan.results(inputs))
                except MemoryError:
                    raise
                except Diverged as error:
                    plan = str(error)
                except Exception as error:  # such as a bad index, for which the model has an error
                    plan = CallRaised(f"its plan raised {error!r}")
        return self._run_unfrozen(plan, attempt, args, kwargs)

    def _run_unfrozen(
        self, reason: str | CallRaised, attempt: Attempt | None, args: Any, kwargs: Any
    ) -> Any:
        whole, is_root = self.whole, self is self.whole.root
        if is_root and isinstance(reason, str):
            whole.report(reason)
        if is_root:
            whole.log_inner_calls()
        note_fallback(f"the graph of {self.name}", str(reason))
        whole.may_have_changed = True
        if attempt and attempt.run:
            with torch.no_grad():
                return attempt.run.hand_over(args, kwargs)
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            if is_root:
                stack.enter_context(whole.running())
                stack.enter_context(_CountingWrites())
            if attempt:
                stack.enter_context(attempt.repeating_draws())
            result = self.module._call_impl(*args, **kwargs)
        if isinstance(reason, CallRaised):  # so the model was not at fault
            self.refuse(args, kwargs, str(reason))
            if is_root:
                whole.report(str(reason))
        return result

    def refuse(self, args: Any, kwargs: Any, reason: str) -> None:
        """Makes later calls with arguments like these run the module's own code."""
        if isinstance(call := _FlatCall.of(args, kwargs), _FlatCall):
            with self.whole.lock:
                self._keep(call, reason)

    def plan_for(
        self, args: Any, kwargs: Any, is_call: bool = False
    ) -> tuple[CallPlan | str | CallRaised, list[Tensor], Attempt | None]:
        """Returns a plan or why there is none, its inputs, and the attempt if one was just made.

        `is_call`: the user is calling the model, so a recording may serve as the real call.
        """
        if isinstance(call := unusual_mode() or _FlatCall.of(args, kwargs), str):
            return call, [], None
        plan = self._plans.get((call.kind, call.layouts))
        if isinstance(plan, str) or (plan and not self.whole.may_have_changed):
            return plan, call.inputs, None
        with self.whole.lock:
            if self._planner and not self._planner.state.is_intact():
                self._changes += 1
                self._forget()
            if plan := self._plans.get((call.kind, call.layouts)) or self._reason_to_give_up(
                call.kind
            ):
                return plan, call.inputs, None
            attempt = Attempt(call.arguments, call.inputs, self is self.whole.root, is_call)
            try:
                plan = self._make_plan(attempt)
            except CallRaised as error:
                return error, [], attempt
            except Unrecordable as error:
                plan = str(error)
            self._keep(call, plan)
        return plan, call.inputs, attempt

    def _reason_to_give_up(self, kind: object) -> str | None:
        if self._changes > _MOST_TRIES:
            return "it keeps being changed between calls"
        if kind not in self._failures and len(self._failures) >= _MOST_KINDS:
            return "the arguments that are not tensors keep changing"
        failures = self._failures.get(kind) or []
        return failures[0] if len(failures) >= _MOST_TRIES else None

    def _make_plan(self, attempt: Attempt) -> CallPlan:
        whole = self.whole
        was, whole.is_recording = whole.is_recording, True
        try:
            with torch.inference_mode(False), torch.no_grad():
                if self._planner is None:
                    how = whole.own, whole.options, whole.precision, partial(whole.samples, self)
                    self._planner = CallPlanner(self.module, self.name, *how)
                return self._planner.plan(
                    attempt, set(whole.unfrozen_threads) <= {threading.get_ident()}
                )
        finally:
            whole.is_recording = was
            whole.may_have_changed = whole.may_have_changed or attempt.run is not None

    def _keep(self, call: _FlatCall, plan: CallPlan | str) -> None:
        if isinstance(plan, CallPlan):
            self._failures[call.kind] = None
        elif (failures := self._failures.setdefault(call.kind, [])) is not None:
            failures.append(plan)
        self._bytes -= _constant_bytes(self._plans.pop((call.kind, call.layouts), ""))
        while self._plans and (
            len(self._plans) >= _MOST_PLANS or self._bytes > _MOST_CONSTANT_BYTES
        ):
            self._bytes -= _constant_bytes(self._plans.popitem(last=False)[1])
        self._plans[call.kind, call.layouts] = plan
        self._bytes += _constant_bytes(plan)


def _constant_bytes(plan: CallPlan | str) -> int:
    return 0 if isinstance(plan, str) else sum(array.nbytes for array in plan.constants)


class _CountingWrites(TorchFunctionMode):
    """Makes `.data` a `detach()`. PyTorch does not count writes through it, so plans go stale."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__self__", None) is _DATA and function.__name__ == "__get__":
            return args[0].detach()
        return function(*args, **(kwargs or {}))


_DATA = vars(torch._C.TensorBase)["data"]

# A child of a fork must not start with a model that is half recorded.
_wholes: WeakSet[Whole] = WeakSet()
_held: list[Whole] = []


def _hold_all() -> None:
    for whole in sorted(_wholes, key=id):
        whole.lock.acquire()
        _held.append(whole)


def _release_all() -> None:
    held = _held.copy()
    _held.clear()  # first, as another thread's fork may be waiting for these locks
    for whole in held:
        whole.lock.release()


def _release_in_child() -> None:
    for whole in _held:
        whole.unfrozen_threads[:] = [
            thread for thread in whole.unfrozen_threads if thread == threading.get_ident()
        ]
    _release_all()


os.register_at_fork(
    before=_hold_all, after_in_parent=_release_all, after_in_child=_release_in_child
)
