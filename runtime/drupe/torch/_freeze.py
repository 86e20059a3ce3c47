# mypy: allow-untyped-calls
"""A model for inference, run on the graph."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..errors import InvalidArgument, Unsupported
from ..model.options import Options
from ..model.precision import check_precision, warn_if_nothing_is_narrow
from ..model.report import Event, Profile, explanation
from ._convert import check_module
from ._copying import cloned, lazy_layers, own_copy_of, trial_call
from ._parts import Arguments, Whole
from ._recording.plans import Attempt, CallPlan, shared_reason
from ._recording.recording import PLAIN_VALUES, CallRaised

_PROFILED_RUNS = 5


class Frozen(nn.Module):
    """What `freeze` returns. It has no parameters, and its results need no gradient.

    Attributes that it lacks, such as `config`, are those of its copy of the model.
    """

    def __init__(
        self,
        model: nn.Module,
        algorithm: str,
        strict: bool = False,
        precision: str = "f32",
        calibration: Sequence[Arguments] = (),
    ) -> None:
        super().__init__()
        self.eval()
        model, own = own_copy_of(model)
        self._is_lazy = bool(lazy_layers(model))
        self._whole = Whole(model, own, Options(algorithm), strict, precision, calibration)
        self._model = (model,)  # hidden in a tuple, from train() and to()

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self._whole
        settings = whole.strict, whole.precision, whole.calibration
        return Frozen, (*self._model, whole.options.algorithm, *settings)

    def __getattr__(self, name: str) -> Any:
        if not self._belongs_to_model(name):
            return super().__getattr__(name)
        value = getattr(self._model[0], name)
        if not isinstance(value, PLAIN_VALUES):
            self._whole.expose(name, value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._belongs_to_model(name):
            return super().__setattr__(name, value)
        with self._whole.running():
            setattr(self._model[0], name, value)

    def _belongs_to_model(self, name: str) -> bool:
        own = vars(self)
        if "_model" not in own or name in own or name[:2] == "__" or hasattr(Frozen, name):
            return False
        return hasattr(self._model[0], name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            if self._is_lazy:
                with self._whole.lock:
                    if self._is_lazy:
                        return self._first_lazy_call(args, kwargs)
            return self._whole.root(*args, **kwargs)

    def _first_lazy_call(self, args: Any, kwargs: Any) -> Any:
        """Gives lazy layers their shapes, and so cannot be recorded."""
        whole = self._whole
        whole.is_recording = True  # so that no part is planned
        try:
            result = whole.root.module._call_impl(*args, **kwargs)
        finally:
            whole.is_recording = False
        self._is_lazy = False
        return result

    def _plan_for(
        self, args: Any, kwargs: Any
    ) -> tuple[CallPlan | str | CallRaised, list[Tensor], Attempt | None]:
        """Plans a call without making it. Lazy layers get their shapes from a trial on a copy."""
        with self._whole.lock:
            if self._is_lazy:
                self._note_trial(trial_call(*self._model, args, kwargs), args, kwargs)
        return self._whole.root.plan_for(args, kwargs)

    def _note_trial(self, changed: str | None, args: Any, kwargs: Any) -> None:
        """`changed` names the shared object that a trial call changed, if there is one."""
        self._is_lazy = False
        if changed:
            self._whole.root.refuse(args, kwargs, shared_reason(changed))

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The steps that a call with these arguments takes, one to a line."""
        plan, inputs, _ = self._plan_for(args, kwargs)
        if isinstance(plan, CallPlan):
            steps = explanation(plan.engine.trace(plan.feeds(inputs)))
            return steps if plan.errors is None else f"{steps}\n\n{plan.errors}"
        lines = [f"not frozen: {plan}"]
        for part in self._whole.parts[1:]:  # as they were in the calls so far
            if part.last is not None:
                how = "frozen" if isinstance(part.last, CallPlan) else f"not frozen: {part.last}"
                lines.append(f"{part.name}: {how}")
        return "\n".join(lines)

    def fallbacks(self, *args: Any, **kwargs: Any) -> list[str]:
        """The operators of such a call that run outside Drupe's library."""
        return [op for event in self._trace(args, kwargs) if event.reason for op in event.ops]

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Each step of such a call, with its time."""
        return Profile.of([self._trace(args, kwargs) for _ in range(_PROFILED_RUNS)])

    def _trace(self, args: Any, kwargs: Any) -> list[Event]:
        plan, inputs, _ = self._plan_for(args, kwargs)
        if not isinstance(plan, CallPlan):
            raise Unsupported(f"the model cannot be frozen: {plan}")
        return plan.engine.trace(plan.feeds(inputs))


def _calls(calibration: Iterable[Any] | None) -> list[Arguments]:
    if isinstance(calibration, str | os.PathLike):
        raise InvalidArgument(
            "a saved calibration belongs to an ONNX file, and freeze needs typical inputs: "
            "give those, or export the model and use drupe.load"
        )
    if not isinstance(calibration, Iterable) or isinstance(calibration, Mapping | Tensor):
        raise InvalidArgument("precision 'int8' needs calibration: an iterable of typical inputs")
    calls: list[Arguments] = []
    for index, given in enumerate(calibration):
        if isinstance(given, Mapping):
            call: Arguments = (), dict(given)
        else:
            call = tuple(given) if isinstance(given, tuple | list) else (given,), {}
        tensors = [leaf for leaf in pytree.tree_leaves(call) if isinstance(leaf, Tensor)]
        if not any(tensor.numel() for tensor in tensors):
            raise InvalidArgument(f"calibration[{index}] is empty, or holds no tensor")
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise InvalidArgument(f"calibration[{index}] is not finite")
        calls.append(cloned(call))
    if not calls:
        raise InvalidArgument("calibration is empty")
    return calls


def freeze(
    model: nn.Module,
    *example: Any,
    algorithm: str = "auto",
    precision: str = "f32",
    calibration: Iterable[Any] | None = None,
    strict: bool = False,
    **keywords: Any,
) -> Frozen:
    """A copy of the model for inference: folded, fused and packed, and called as the model is.

    It is planned now for `model(*example, **keywords)`, and later for each new shape.
    `algorithm="direct"` rules out Winograd's algorithm, which rounds more. If the model cannot be
    recorded, its largest submodules that can are frozen, with a warning; `strict` raises instead.
    `precision` may be "int16", "bf16", or "int8" with `calibration`: typical inputs, each a tensor,
    a tuple of arguments or a mapping of keywords.
    """
    check_module(model)
    Options(algorithm)  # which checks it before a large model is copied
    check_precision(precision, calibration)
    calls = _calls(calibration) if precision == "int8" else []
    original = model._model[0] if isinstance(model, Frozen) else model
    if calls and not (example or keywords):
        example, keywords = calls[0]
    has_example = bool(example or keywords)
    is_tried = has_example and lazy_layers(original)
    changed = trial_call(original, example, keywords) if is_tried else None
    frozen = Frozen(original, algorithm, strict, precision, calls)
    if has_example:
        frozen._note_trial(changed, example, keywords)
        plan, _, attempt = frozen._plan_for(example, keywords)
        if attempt and attempt.run and attempt.run.error:
            raise attempt.run.error
        if isinstance(plan, CallRaised):  # an input that the model refuses is better found now
            for args, kwargs in (example, keywords), *calls:
                trial_call(*frozen._model, args, kwargs)
        if not isinstance(plan, CallPlan):
            frozen._whole.report(str(plan))
            frozen._whole.log_inner_calls()
        elif plan.errors:
            warn_if_nothing_is_narrow(plan.errors, stacklevel=2)
    return frozen
