# mypy: allow-untyped-calls
"""Makes a checked plan for each kind of call. Plans whose graphs are alike share one engine."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ...graph.ir import Array, Value
from ...graph.operators import Trait, has
from ...model.calibration_file import LayerErrors
from ...model.engine import Engine
from ...model.options import Options, WeightStore
from ...model.precision import narrowed
from .._context import sync_thread_count
from .._rules import Builder, Diverged, Unrecordable, Weights
from .._tensors import as_array, as_tensor, with_strides
from .draws import RandomStates, RepeatableDraws
from .memory import TrustedViews, trusted_views
from .ownership import Ownership
from .reach import path_name
from .recorder import Recorder
from .recording import CallRaised, Recording, other_values
from .run import ArgumentMaker, Run
from .state import State, equal

_MOST_GROUPS = 64
_MOST_MISSES = 16  # failures in a row of the quick way to a plan, after which it is not tried
# The error that the check allows, as a share of a result's largest value. Rounding in a deep
# network stays well within it, and a step that is missing or wrong does not.
_TOLERANCE = 2e-3
_NUDGE = 1e-5  # a relative change of the inputs that is about what rounding adds up to
_MOST_FLIPPED = 0.02  # the share of elements that rounding may flip, after a comparison or such


class CallPlan(NamedTuple):
    """An engine, with what turns a call's tensors into its inputs and its outputs into results."""

    engine: Engine
    constants: list[Array]  # the engine's last inputs
    strides: list[tuple[int, ...]]  # of each result
    leaves: Sequence[tuple[int | None, Any]]
    nesting: pytree.TreeSpec
    errors: LayerErrors | None = None  # of quantising

    def feeds(self, inputs: Sequence[Tensor]) -> list[Array]:
        return [*map(as_array, inputs), *self.constants]

    def results(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        sync_thread_count()
        tensors = map(as_tensor, self.engine.run(self.feeds(inputs)))
        return [with_strides(*pair) for pair in zip(tensors, self.strides, strict=True)]

    def nest(self, results: list[Tensor]) -> Any:
        leaves = [leaf if index is None else results[index] for index, leaf in self.leaves]
        return leaves[0] if self.nesting.is_leaf() else pytree.tree_unflatten(leaves, self.nesting)


class Sample(NamedTuple):
    """A typical call, for calibration."""

    arguments: ArgumentMaker
    inputs: Sequence[Tensor]


@dataclass
class Attempt:
    """A call that is being planned, and what the planning has already done of it."""

    arguments: ArgumentMaker
    inputs: Sequence[Tensor]
    may_share: bool  # whether results that share memory in the model may get memory of their own
    is_call: bool  # and not an example, which must leave no mark on the model
    random_states: RandomStates = field(default_factory=RandomStates)
    results: list[Tensor] | None = None  # of the plan, if it has been run on these inputs
    run: Run | None = None  # of the model on these inputs, if that must not be repeated

    def repeating_draws(self) -> AbstractContextManager[object]:
        return RepeatableDraws(self.random_states) if self.random_states.states else nullcontext()


class _EngineGroup:
    """Graphs of one form. A constant in which they have differed is an input of their engine."""

    def __init__(
        self, recording: Recording, precision: str, samples: list[Sequence[Array]]
    ) -> None:
        """A sample holds a recorded call's inputs, and then its constants."""
        self._constants, self._precision, self._samples = recording.arrays, precision, samples
        self._varying: set[int] = set()
        for sample in samples:
            self._varying |= self._differing(sample[len(recording.graph.inputs) :])
        self._engines: tuple[Engine, Engine, LayerErrors | None] | None = None

    def _differing(self, constants: Sequence[Array]) -> set[int]:
        pairs = enumerate(zip(constants, self._constants, strict=True))
        return {index for index, pair in pairs if index in self._varying or not equal(*pair)}

    def plans_for(self, recording: Recording, options: Options) -> tuple[CallPlan, CallPlan]:
        """The plan to check, which is in float32, and the plan to use."""
        differing = self._differing(recording.arrays)
        if self._engines is None or differing != self._varying:
            self._engines = self._build(recording, sorted(differing), options)
            self._varying = differing
        exact, narrow, errors = self._engines
        constants = [recording.arrays[index] for index in sorted(differing)]
        plan = CallPlan(exact, constants, recording.strides, recording.leaves, recording.nesting)
        return plan, plan if narrow is exact else plan._replace(engine=narrow, errors=errors)

    def _build(
        self, recording: Recording, varying: list[int], options: Options
    ) -> tuple[Engine, Engine, LayerErrors | None]:
        pairs = zip(recording.constants, self._constants, strict=True)
        copies = {value: replace(value, data=array) for value, array in pairs}
        for value in (recording.constants[index] for index in varying):
            copies[value] = Value(value.name, value.dtype, (None,) * len(value.shape or ()))
        graph = recording.graph.copy(copies)
        count = len(graph.inputs)
        graph.inputs += [copies[recording.constants[index]] for index in varying]
        options = replace(options, output_orders=recording.orders)
        exact = Engine(graph, options)
        if self._precision == "int16":
            return exact, Engine(graph, replace(options, precision="int16")), None
        if self._precision == "f32" or (self._precision == "int8" and not self._samples):
            return exact, exact, None
        samples = [[*x[:count], *(x[count + index] for index in varying)] for x in self._samples]
        graph, found = narrowed(graph, self._precision, samples or None)
        return exact, Engine(graph, options), found.errors if found else None


class CallPlanner:
    """Plans a module's calls, for as long as all that the module can reach stays as it is now."""

    def __init__(
        self,
        module: torch.nn.Module,
        name: str,
        own: Ownership,
        options: Options,
        precision: str,
        samples: Callable[[], list[Sample]],
    ) -> None:
        self._module, self._name, self._precision, self._samples = module, name, precision, samples
        self._options = replace(options, store=WeightStore())
        self._own, self._own_ids = own, own.ids()
        self._shared_ids: set[int] = set()  # own objects that count as shared in this recording
        self.state = State(module, name, self._own_ids)
        self._weights = Weights({key: path_name(x) for key, x in self.state.storages.items()})
        self._groups: dict[object, _EngineGroup] = {}
        self._known_op_sequences: set[object] = set()  # of calls that changed nothing
        self._trusted: TrustedViews = {}
        self._misses = 0  # in a row

    def plan(self, attempt: Attempt, is_alone: bool) -> CallPlan:
        """Plans a call, and leaves the model as it was unless a run must serve as the real call.

        While other threads run the model's code, its own objects count as shared.
        """
        if self.state.unwatchable:
            raise Unrecordable(f"it holds an iterator, {self.state.unwatchable}")
        self._shared_ids = self._own.open_to_other_threads()
        self.state.own = self._own_ids - self._shared_ids if is_alone else frozenset()
        try:
            return self._plan_quickly(attempt) or self._plan_thoroughly(attempt)
        except (Unrecordable, MemoryError):
            raise
        except Exception as error:
            raise Unrecordable(f"planning it raised {error!r}") from error
        finally:
            if attempt.run and attempt.is_call:
                self.state.keep()
            elif not attempt.results:
                self.state.restore()

    def _plan_quickly(self, attempt: Attempt) -> CallPlan | None:
        """Plans with one run, if that takes the steps that an earlier one did at another shape.

        Their engine was recorded with other values, so the same call serves as the check.
        """
        if not self._known_op_sequences or self._misses > _MOST_MISSES:
            return None
        self._trusted = self._trusted or trusted_views(self.state, self._weights)
        self._misses += 1
        run = self._run(attempt, attempt.arguments, attempt.inputs, self.state, self._trusted)
        is_intact = self.state.is_intact()
        _stop_if_irreversible(attempt, run, None if is_intact else self.state.shared_change(), True)
        if not is_intact:
            self.state.restore()
            return None
        try:
            recording = Recording(run, self._weights)
        except Unrecordable:
            return None
        group = self._groups.get((recording.form, recording.orders))
        is_known = recording.is_repeatable and recording.ops in self._known_op_sequences
        if not (group and is_known) or (recording.shares_memory and not attempt.may_share):
            return None
        self._misses = 0
        exact, plan = group.plans_for(recording, self._options)
        results = _checked(exact, attempt.inputs, recording)
        attempt.results = results if plan is exact else None
        return plan

    def _plan_thoroughly(self, attempt: Attempt) -> CallPlan:
        """Plans with two runs: one gives the graph, and one on other values checks it."""
        first = self._record(attempt, attempt.arguments, attempt.inputs, self.state, is_first=True)
        if first.shares_memory and not attempt.may_share:
            raise Unrecordable("a result shares its memory with another tensor")
        is_repeatable = first.is_repeatable and self.state.is_intact()
        others = other_values(attempt.inputs)
        second = self._record_again(attempt, first, others)
        self.state.restore()
        key = first.form, first.orders
        group = self._groups.get(key)
        group = group or _EngineGroup(first, self._precision, self._samples_like(attempt, first))
        with attempt.repeating_draws():
            exact, plan = group.plans_for(first, self._options)
        try:
            with attempt.repeating_draws():
                _checked(exact, others, second)
        except Unrecordable:
            if first.is_random or self._is_well_conditioned(attempt, others, second):
                raise
            _checked(exact, attempt.inputs, first)  # the second call gave the very same graph
        self._groups[key] = group
        if is_repeatable:
            self._known_op_sequences.add(first.ops)
        if len(self._groups) > _MOST_GROUPS:
            del self._groups[next(iter(self._groups))]
            self._known_op_sequences.clear()
        return plan

    def _run(
        self,
        attempt: Attempt,
        arguments: ArgumentMaker,
        inputs: Sequence[Tensor],
        state: State,
        trusted: TrustedViews | None = None,
    ) -> Run:
        run, builder = Run(arguments, inputs), Builder(self._weights)
        draws = RepeatableDraws(attempt.random_states)
        run.call(self._module._call_impl, Recorder(builder, state, trusted, run.inputs, draws))
        return run

    def _record(
        self,
        attempt: Attempt,
        arguments: ArgumentMaker,
        inputs: Sequence[Tensor],
        state: State,
        is_first: bool = False,
    ) -> Recording:
        """`is_first`: the run is on the caller's values, and starts from the model as it was."""
        run = self._run(attempt, arguments, inputs, state)
        _stop_if_irreversible(attempt, run, self.state.shared_change(), is_first)
        return Recording(run, self._weights)

    def _is_well_conditioned(
        self, attempt: Attempt, inputs: list[Tensor], recording: Recording
    ) -> bool:
        """Whether a nudge to the inputs hardly moves the results. Made-up ones may fail this."""
        nudged = {id(x): x * (1 + _NUDGE) if x.is_floating_point() else x for x in inputs}
        other = self._record(
            attempt, attempt.arguments, [nudged[id(x)] for x in inputs], self.state
        )
        pairs = zip(other.results, recording.results, strict=True)
        return all(_agree(as_array(a), as_array(b), _MOST_FLIPPED) for a, b in pairs)

    def _samples_like(self, attempt: Attempt, recording: Recording) -> list[Sequence[Array]]:
        found: list[Sequence[Array]] = []
        for arguments, inputs in self._samples():
            other = self._record(attempt, arguments, inputs, self.state)
            self.state.restore()
            if other.form == recording.form:
                found.append([*map(as_array, inputs), *other.arrays])
        return found

    def _record_again(self, attempt: Attempt, first: Recording, others: list[Tensor]) -> Recording:
        """Records a second call from where the first left off, to tell a cache from state."""
        state = self.state
        if not state.is_intact():
            own = self._own.ids() - self._shared_ids if state.own else state.own
            state = State(self._module, self._name, own)
        for held in state.tensors:
            if first.memory.varies(held.tensor):
                raise Unrecordable(f"it keeps a result in {path_name(held.path)}")
        try:
            second = self._record(attempt, attempt.arguments, others, state)
            changes = state.changes()
        finally:
            state.restore()
        if changes:
            raise Unrecordable(f"each call changes {changes[0]}")
        if not all(map(first.memory.knows, second.memory.unknown_storages)):
            raise Unrecordable("it uses a tensor that was made elsewhere, as on another thread")
        if first.differs_from(second):
            raise Unrecordable("a second call, on other values, takes other steps")
        return second


def shared_reason(name: str) -> str:
    return f"it, or another thread, changes {name}, which is shared"


def _stop_if_irreversible(attempt: Attempt, run: Run, changed: str | None, is_first: bool) -> None:
    """Stops planning if a run has changed something shared, which is never undone or repeated."""
    if changed or attempt.random_states.is_disturbed:
        reason = shared_reason(changed or "PyTorch's random generator")
    elif run.draws_in_python:
        reason = "it, or another thread, draws random numbers outside PyTorch"
    else:
        return
    if is_first and run.is_faithful:
        attempt.run = run
    raise CallRaised(reason) if run.error else Unrecordable(reason)


def _checked(plan: CallPlan, inputs: Sequence[Tensor], recording: Recording) -> list[Tensor]:
    """The plan's results for a recording's inputs. Raises unless they are the model's."""
    try:
        results = plan.results(inputs)
    except Diverged as error:
        raise Unrecordable(str(error)) from None
    may_flip = any(has(node, Trait.DECIDES) for node in recording.graph.nodes)
    for ours, theirs in zip(results, recording.results, strict=True):
        if not _agree(as_array(ours), as_array(theirs), _MOST_FLIPPED if may_flip else 0):
            raise Unrecordable("its plan does not give the model's results")
    return results


def _agree(ours: Array, theirs: Array, most_wrong: float) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours.dtype.kind in "biu":
        return bool(np.count_nonzero(ours != theirs) <= most_wrong * ours.size)
    tolerance = _TOLERANCE if ours.itemsize > 2 else 10 * _TOLERANCE
    if ours.itemsize <= 2:
        ours, theirs = ours.astype(np.float32), theirs.astype(np.float32)
    with np.errstate(all="ignore"):
        sizes = np.abs(theirs)
        is_finite = np.isfinite(sizes)
        is_right = np.abs(ours - theirs) <= tolerance * sizes.max(initial=0, where=is_finite)
        if not is_finite.all():  # a sum in another order may make a NaN of an infinity
            is_right = np.where(is_finite, is_right, ~np.isfinite(ours))
    return bool(np.count_nonzero(~is_right) <= most_wrong * ours.size)
