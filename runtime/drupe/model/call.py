"""One call of a model, from the first time that the executor pauses until its results are there."""

import copy
import time
from typing import Any, NoReturn

import numpy as np

from .._library import check, ffi, lib
from ..errors import Error
from ..graph.planning.exits import Handover
from ..graph.planning.flow import Flow
from ..graph.planning.plan import after_refusal
from ..graph.planning.state import Form, SizesForm
from ..program.constants import Constant
from ..program.formulas import evaluate
from ..program.steps import Copy
from .arrays import Allocation, admitted, allocated, pointer, shape_of
from .executable import Executable, Loaded, planning, sizes_of
from .fallbacks import FallbackTimes, fall_back
from .handles import refusal
from .packing import pack_planned
from .report import Event, events_of


class Call:
    """Answers the executor's pauses. `_arrays` keeps the arrays that slots point to, by token."""

    def __init__(
        self,
        executable: Executable,
        flow: Flow,
        runner: Any,
        inputs: list[Any],
        events: list[Event] | None,
        seen: int,
    ) -> None:
        """`seen` is how many programs there were when the runner set out."""
        self._executable, self._flow, self._runner, self._events = executable, flow, runner, events
        self._arrays = dict(enumerate(inputs, 1))
        self._tokens = len(inputs)
        self._seen = seen
        # The results' layouts, if the last program wrote them all: the next call can offer them.
        self.allocations: list[Allocation] | None = None
        self.fallbacks: FallbackTimes | None = None
        # Of planning, and of copying results, which would hide a fallback's share of the call.
        self.uncounted_time = 0.0

    def finish(self, pause: int) -> list[Any]:
        runner, allocations, copying_began = self._runner, [], None
        while True:
            if pause == lib.DRUPE_PAUSE_ROOM:
                copying_began = time.perf_counter() if self._only_copies() else None
                allocations = self._give_room()
            elif pause in (lib.DRUPE_PAUSE_UNPLANNED, lib.DRUPE_PAUSE_REFUSED):
                began = time.perf_counter()
                self._plan(pause == lib.DRUPE_PAUSE_REFUSED)
                self.uncounted_time += time.perf_counter() - began
            elif pause == lib.DRUPE_PAUSE_FAILED:
                self._fail()
            elif self._events is not None:
                with planning():
                    self._events += events_of(self._loaded.plan, runner)
            if pause != lib.DRUPE_PAUSE_HOST:
                pause = lib.drupe_runner_resume(runner)
                continue
            handover = self._loaded.plan.following
            assert isinstance(handover, Handover)
            given = [self._array(form, handover) for form in handover.given]
            if handover.node is None:
                began = time.perf_counter() if copying_began is None else copying_began
                outputs = self._outputs(handover, given, allocations)
                self.uncounted_time += time.perf_counter() - began
                return outputs
            copying_began = None
            reason = None if handover.node in self._flow.of_sizes else handover.reason
            times = self.fallbacks = self.fallbacks or FallbackTimes()
            pause = self._enter(fall_back(handover.node, given, reason, self._events, times))

    @property
    def _loaded(self) -> Loaded:
        return self._executable.programs[int(self._runner.program)]

    def _only_copies(self) -> bool:
        """Whether the program comes after a fallback, and computes nothing."""
        return bool(self.fallbacks) and all(type(step) is Copy for step in self._loaded.plan.steps)

    def _token(self, array: Any) -> int:
        self._tokens += 1
        self._arrays[self._tokens] = array
        return self._tokens

    def _give_room(self) -> list[Allocation]:
        allocations = []
        for index, tensor in enumerate(self._loaded.plan.results):
            result = self._runner.results[index]
            dims = ffi.unpack(result.dims, result.rank)
            allocations.append(Allocation.of(dims, tensor.dtype, tensor.order))
            array, data = allocated(allocations[-1])
            result.slot = data, self._token(array)
        return allocations

    def _plan(self, is_refused: bool) -> None:
        executable, runner = self._executable, self._runner
        reason = refusal() if is_refused else ""
        with planning():
            if is_refused:
                executable.plan(runner, after_refusal(self._loaded.plan, runner.step, reason))
            elif self._seen == len(executable.programs):  # or else another thread may have done it
                pack_planned(executable.plan(runner).steps, runner)
            self._seen = len(executable.programs)

    def _fail(self) -> NoReturn:
        try:
            check(self._runner.status)
        except Error as error:
            if self._runner.step < 0:
                raise
            node = self._loaded.plan.steps[self._runner.step].origins[0]
            raise type(error)(f"{node}: {error}") from None
        raise AssertionError

    def _array(self, form: Form | None, handover: Handover) -> Any:
        if form is None or isinstance(form, Constant):
            return form and form.array
        if isinstance(form, SizesForm):
            sizes = sizes_of(self._runner, handover.state)
            return np.array([evaluate(n, sizes) for n in form.numbers], form.dtype).reshape(
                form.shape
            )
        return self._arrays[self._runner.slots[form.home].token]

    def _enter(self, results: list[Any]) -> int:
        runner = self._runner
        held = (runner.slots[index].token for index in range(runner.slot_count))
        self._arrays = {token: self._arrays[token] for token in held if token > 0}
        pairs = [*map(admitted, results)]
        point = self._executable.after(self._loaded, tuple([kind for _, kind in pairs]))
        sizes = [size for array, _ in pairs for size in shape_of(array)]
        slots = [(pointer(array), self._token(array)) for array, _ in pairs]
        return int(
            lib.drupe_runner_enter(runner, point.handle, len(sizes), sizes, len(slots), slots)
        )

    def _outputs(
        self, handover: Handover, given: list[Any], allocations: list[Allocation]
    ) -> list[Any]:
        """The call's results. One that is a constant, an input or a fallback's is copied."""
        fresh = handover.is_new
        if all(fresh):
            self.allocations = allocations if given else None
        return [
            each if is_fresh else _own_copy(each)
            for each, is_fresh in zip(given, fresh, strict=True)
        ]


def _own_copy(given: Any) -> Any:
    return np.array(given, order="C") if isinstance(given, np.ndarray) else copy.deepcopy(given)
