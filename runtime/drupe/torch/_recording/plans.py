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
from .._context import join_threads
from .._rules import Builder, Diverged, Unrecordable, Weights
from .._tensors import as_array, as_tensor, with_strides
from .chance import Chance, Draws
from .memory import Untouched, untouched
from .own import Own
from .reach import spell
from .recorder import Recorder
from .run import Arguments, Run
from .state import State, equal
from .take import Raised, Take, other_values

_MOST_FAMILIES = 64
_MOST_MISSES = 16  # of the quick way to a plan, after which it is not tried
# The error that the check allows, as a share of a result's largest value. Rounding in a deep
# network stays well within it, and a step that is missing or wrong does not.
_TOLERANCE = 2e-3
_NUDGE = 1e-5  # about what rounding adds up to
_MOST_JUMPED = 0.02  # after a decision, rounding can change a few elements by any amount


class Plan(NamedTuple):
    engine: Engine
    constants: list[Array]  # the engine's last inputs
    strides: list[tuple[int, ...]]  # of each result
    leaves: Sequence[tuple[int | None, Any]]
    nesting: pytree.TreeSpec
    errors: LayerErrors | None = None  # of quantising

    def feeds(self, inputs: Sequence[Tensor]) -> list[Array]:
        return [*map(as_array, inputs), *self.constants]

    def results(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        join_threads()
        tensors = map(as_tensor, self.engine.run(self.feeds(inputs)))
        return [with_strides(*pair) for pair in zip(tensors, self.strides, strict=True)]

    def nest(self, results: list[Tensor]) -> Any:
        leaves = [leaf if index is None else results[index] for index, leaf in self.leaves]
        return leaves[0] if self.nesting.is_leaf() else pytree.tree_unflatten(leaves, self.nesting)


class Sample(NamedTuple):
    """A typical call, for calibration."""

    arguments: Arguments
    inputs: Sequence[Tensor]


@dataclass
class Attempt:
    """At a plan for one call, with what has become of that call on the way."""

    arguments: Arguments
    inputs: Sequence[Tensor]
    may_share: bool  # whether results that share memory in the model may get memory of their own
    is_call: bool  # and not an example, which must leave no mark on the model
    chance: Chance = field(default_factory=Chance)
    results: list[Tensor] | None = None  # of the plan, if it has been run on these inputs
    run: Run | None = None  # of the model on these inputs, if that must not be repeated

    def same_draws(self) -> AbstractContextManager[object]:
        return Draws(self.chance) if self.chance.states else nullcontext()


class _Family:
    """Graphs of one form. A constant in which they have differed is an input of their engine."""

    def __init__(self, take: Take, precision: str, samples: list[Sequence[Array]]) -> None:
        """A sample holds a recorded call's inputs, and then its constants."""
        self._constants, self._precision, self._samples = take.arrays, precision, samples
        self._varying: set[int] = set()
        for sample in samples:
            self._varying |= self._differing(sample[len(take.graph.inputs) :])
        self._engines: tuple[Engine, Engine, LayerErrors | None] | None = None

    def _differing(self, constants: Sequence[Array]) -> set[int]:
        pairs = enumerate(zip(constants, self._constants, strict=True))
        return {index for index, pair in pairs if index in self._varying or not equal(*pair)}

    def adopt(self, take: Take, options: Options) -> tuple[Plan, Plan]:
        """The plan to check, which is in float32, and the plan to use."""
        differing = self._differing(take.arrays)
        if self._engines is None or differing != self._varying:
            self._engines = self._build(take, sorted(differing), options)
            self._varying = differing
        exact, narrow, errors = self._engines
        constants = [take.arrays[index] for index in sorted(differing)]
        plan = Plan(exact, constants, take.strides, take.leaves, take.nesting)
        return plan, plan if narrow is exact else plan._replace(engine=narrow, errors=errors)

    def _build(
        self, take: Take, varying: list[int], options: Options
    ) -> tuple[Engine, Engine, LayerErrors | None]:
        pairs = zip(take.constants, self._constants, strict=True)
        copies = {value: replace(value, data=array) for value, array in pairs}
        for value in (take.constants[index] for index in varying):
            copies[value] = Value(value.name, value.dtype, (None,) * len(value.shape or ()))
        graph = take.graph.copy(copies)
        count = len(graph.inputs)
        graph.inputs += [copies[take.constants[index]] for index in varying]
        options = replace(options, output_orders=take.orders)
        exact = Engine(graph, options)
        if self._precision == "int16":
            return exact, Engine(graph, replace(options, precision="int16")), None
        if self._precision == "f32" or (self._precision == "int8" and not self._samples):
            return exact, exact, None
        samples = [[*x[:count], *(x[count + index] for index in varying)] for x in self._samples]
        graph, found = narrowed(graph, self._precision, samples or None)
        return exact, Engine(graph, options), found.errors if found else None


class Planner:
    """Good for as long as all that the module can reach stays as it is now."""

    def __init__(
        self,
        module: torch.nn.Module,
        name: str,
        own: Own,
        options: Options,
        precision: str,
        samples: Callable[[], list[Sample]],
    ) -> None:
        self._module, self._name, self._precision, self._samples = module, name, precision, samples
        self._options = replace(options, store=WeightStore())
        self._own, self._own_ids = own, own.ids()
        self._shared_ids: set[int] = set()  # of those, in the present recording
        self.state = State(module, name, self._own_ids)
        self._weights = Weights({key: spell(x) for key, x in self.state.storages.items()})
        self._families: dict[object, _Family] = {}
        self._routines: set[object] = set()  # the operators of calls that changed nothing
        self._untouched: Untouched = {}
        self._misses = 0  # in a row

    def plan(self, attempt: Attempt, is_alone: bool) -> Plan:
        """It leaves no marks on the model, unless its run has become the caller's.

        While other threads run the model's code, its own objects count as shared.
        """
        if self.state.unwatchable:
            raise Unrecordable(f"it holds an iterator, {self.state.unwatchable}")
        self._shared_ids = self._own.within_reach_of_others()
        self.state.own = self._own_ids - self._shared_ids if is_alone else frozenset()
        try:
            return self._plan_as_before(attempt) or self._plan_afresh(attempt)
        except (Unrecordable, MemoryError):
            raise
        except Exception as error:
            raise Unrecordable(f"planning it raised {error!r}") from error
        finally:
            if attempt.run and attempt.is_call:
                self.state.keep()
            elif not attempt.results:
                self.state.restore()

    def _plan_as_before(self, attempt: Attempt) -> Plan | None:
        """With one call, if that takes the steps that an earlier one did at another shape.

        Their engine was recorded with other values, so the same call serves as the check.
        """
        if not self._routines or self._misses > _MOST_MISSES:
            return None
        self._untouched = self._untouched or untouched(self.state, self._weights)
        self._misses += 1
        run = self._run(attempt, attempt.arguments, attempt.inputs, self.state, self._untouched)
        is_intact = self.state.is_intact()
        _stop_if_irreversible(attempt, run, None if is_intact else self.state.shared_change(), True)
        if not is_intact:
            self.state.restore()
            return None
        try:
            take = Take(run, self._weights)
        except Unrecordable:
            return None
        family = self._families.get((take.form, take.orders))
        is_known = take.is_routine and take.ops in self._routines
        if not (family and is_known) or (take.shares_memory and not attempt.may_share):
            return None
        self._misses = 0
        exact, plan = family.adopt(take, self._options)
        results = _checked(exact, attempt.inputs, take)
        attempt.results = results if plan is exact else None
        return plan

    def _plan_afresh(self, attempt: Attempt) -> Plan:
        first = self._record(attempt, attempt.arguments, attempt.inputs, self.state, is_first=True)
        if first.shares_memory and not attempt.may_share:
            raise Unrecordable("a result shares its memory with another tensor")
        is_routine = first.is_routine and self.state.is_intact()
        others = other_values(attempt.inputs)
        second = self._record_again(attempt, first, others)
        self.state.restore()
        key = first.form, first.orders
        family = self._families.get(key)
        family = family or _Family(first, self._precision, self._samples_like(attempt, first))
        with attempt.same_draws():
            exact, plan = family.adopt(first, self._options)
        try:
            with attempt.same_draws():
                _checked(exact, others, second)
        except Unrecordable:
            if first.is_random or self._is_steady(attempt, others, second):
                raise
            _checked(exact, attempt.inputs, first)  # the second call gave the very same graph
        self._families[key] = family
        if is_routine:
            self._routines.add(first.ops)
        if len(self._families) > _MOST_FAMILIES:
            del self._families[next(iter(self._families))]
            self._routines.clear()
        return plan

    def _run(
        self,
        attempt: Attempt,
        arguments: Arguments,
        inputs: Sequence[Tensor],
        state: State,
        untouched: Untouched | None = None,
    ) -> Run:
        run, builder, draws = Run(arguments, inputs), Builder(self._weights), Draws(attempt.chance)
        run.call(self._module._call_impl, Recorder(builder, state, untouched, run.inputs, draws))
        return run

    def _record(
        self,
        attempt: Attempt,
        arguments: Arguments,
        inputs: Sequence[Tensor],
        state: State,
        is_first: bool = False,
    ) -> Take:
        """`is_first`: it is on the caller's values, and starts from the model as it was."""
        run = self._run(attempt, arguments, inputs, state)
        _stop_if_irreversible(attempt, run, self.state.shared_change(), is_first)
        return Take(run, self._weights)

    def _is_steady(self, attempt: Attempt, inputs: list[Tensor], take: Take) -> bool:
        """Far from its usual inputs, a model may blow rounding up beyond any tolerance."""
        nudged = {id(x): x * (1 + _NUDGE) if x.is_floating_point() else x for x in inputs}
        other = self._record(
            attempt, attempt.arguments, [nudged[id(x)] for x in inputs], self.state
        )
        pairs = zip(other.results, take.results, strict=True)
        return all(_agree(as_array(a), as_array(b), _MOST_JUMPED) for a, b in pairs)

    def _samples_like(self, attempt: Attempt, take: Take) -> list[Sequence[Array]]:
        found: list[Sequence[Array]] = []
        for arguments, inputs in self._samples():
            other = self._record(attempt, arguments, inputs, self.state)
            self.state.restore()
            if other.form == take.form:
                found.append([*map(as_array, inputs), *other.arrays])
        return found

    def _record_again(self, attempt: Attempt, first: Take, others: list[Tensor]) -> Take:
        """From where the first call left off. A cache has settled by now, and state has not."""
        state = self.state
        if not state.is_intact():
            own = self._own.ids() - self._shared_ids if state.own else state.own
            state = State(self._module, self._name, own)
        for held in state.tensors:
            if first.memory.varies(held.tensor):
                raise Unrecordable(f"it keeps a result in {spell(held.path)}")
        try:
            second = self._record(attempt, attempt.arguments, others, state)
            changes = state.changes()
        finally:
            state.restore()
        if changes:
            raise Unrecordable(f"each call changes {changes[0]}")
        if not all(map(first.memory.knows, second.memory.strangers)):
            raise Unrecordable("it uses a tensor that was made elsewhere, as on another thread")
        if first.differs_from(second):
            raise Unrecordable("a second call, on other values, takes other steps")
        return second


def shared_reason(name: str) -> str:
    return f"it, or another thread, changes {name}, which is shared"


def _stop_if_irreversible(attempt: Attempt, run: Run, changed: str | None, is_first: bool) -> None:
    """Nothing shared is undone, so a run that has changed any of it must be the only one."""
    if changed or attempt.chance.is_disturbed:
        reason = shared_reason(changed or "PyTorch's random generator")
    elif run.draws_in_python:
        reason = "it, or another thread, draws random numbers outside PyTorch"
    else:
        return
    if is_first and run.is_faithful:
        attempt.run = run
    raise Raised(reason) if run.error else Unrecordable(reason)


def _checked(plan: Plan, inputs: Sequence[Tensor], take: Take) -> list[Tensor]:
    """The plan's results for the inputs of a take, if they are the model's."""
    try:
        results = plan.results(inputs)
    except Diverged as error:
        raise Unrecordable(str(error)) from None
    may_jump = any(has(node, Trait.DECIDES) for node in take.graph.nodes)
    for ours, theirs in zip(results, take.results, strict=True):
        if not _agree(as_array(ours), as_array(theirs), _MOST_JUMPED if may_jump else 0):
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
