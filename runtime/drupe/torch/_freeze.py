"""A model for inference: one program for each shape of input, and the memory that they run in."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .. import settings
from ..errors import InvalidArgument
from ._capture import PLAIN_VALUES, NotCaptured, capture
from ._context import is_watched, join_threads, note_fallback, unusual_mode, unusual_tensor
from ._fusion import fuse
from ._layers import convert
from ._program import Program
from ._weights import WeightStore, allocate

_MOST_PLANS = 64
_ALGORITHMS = ("auto", "direct")

# One capture at a time: PyTorch keeps some of a dispatch mode's state in globals.
_planning = threading.RLock()
os.register_at_fork(
    before=_planning.acquire, after_in_parent=_planning.release, after_in_child=_planning.release
)


class _Plan(NamedTuple):
    program: Program
    nesting: pytree.TreeSpec  # of the result


class _Arena:
    """One caller's activations. Programs take turns in it, so shapes do not add up."""

    def __init__(self, size: int) -> None:
        self.memory = allocate(size)
        self._bound: WeakKeyDictionary[Program, Callable[..., list[Any]]] = WeakKeyDictionary()

    def run(self, program: Program, inputs: Sequence[Tensor]) -> list[Any]:
        if program not in self._bound:
            with torch.inference_mode(False):  # or its views could be written only in that mode
                self._bound[program] = program.bind(self.memory)
        return self._bound[program](inputs)


class Frozen(nn.Module):
    """What `freeze` returns. It has no parameters, and its results need no gradient."""

    def __init__(self, model: nn.Module, algorithm: str) -> None:
        super().__init__()
        self.eval()
        self._model = (model,)  # hidden in a tuple, from train() and to()
        self._algorithm = algorithm
        self._plans: dict[object, _Plan | str] = {}  # or why there is none; the oldest first
        self._weights = WeightStore()
        self._idle_arenas: list[_Arena] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (*self._model, self._algorithm)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        plan, inputs = self._plan_for(args, kwargs)
        if isinstance(plan, str):
            note_fallback("the graph of a frozen model", plan)
            with torch.no_grad():
                return self._model[0](*args, **kwargs)
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = None
        if arena is None or arena.memory.nbytes < plan.program.arena_size:
            arena = _Arena(plan.program.arena_size)
        join_threads()
        outputs = arena.run(plan.program, inputs)
        self._idle_arenas.append(arena)
        return pytree.tree_unflatten(outputs, plan.nesting)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """The steps that a call with these arguments takes, one to a line."""
        plan, _ = self._plan_for(args, kwargs)
        return f"not frozen: {plan}" if isinstance(plan, str) else plan.program.explain()

    def _plan_for(self, args: Any, kwargs: Any) -> tuple[_Plan | str, list[Tensor]]:
        if reason := "it is being compiled or transformed" if is_watched() else unusual_mode():
            return reason, []
        nesting: object
        if kwargs or any(type(arg) is not Tensor for arg in args):
            leaves, nesting = pytree.tree_flatten((args, kwargs))
        else:  # the usual call, spared a cost that a small network would notice
            leaves, nesting = args, None
        inputs = []
        signature: list[object] = []
        for leaf in leaves:
            if isinstance(leaf, PLAIN_VALUES):
                signature.append((type(leaf), repr(leaf)))
            elif reason := unusual_tensor(leaf):
                return reason, []
            else:
                inputs.append(leaf.detach() if leaf.requires_grad else leaf)
                signature.append((leaf.shape, leaf.stride(), leaf.dtype))
        key = settings.generation, nesting, *signature
        if not (plan := self._plans.get(key)):
            with _planning:
                plan = self._plans.get(key) or self._make_plan(args, kwargs)
                self._plans[key] = plan
                if len(self._plans) > _MOST_PLANS:
                    del self._plans[next(iter(self._plans))]
        return plan, inputs

    def _make_plan(self, args: Any, kwargs: Any) -> _Plan | str:
        leaves, nesting = pytree.tree_flatten((args, kwargs))

        def call(*tensors: Tensor) -> Any:
            given = iter(tensors)
            filled = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            args, kwargs = pytree.tree_unflatten(filled, nesting)
            with _attributes_restored(*self._model):
                return self._model[0](*args, **kwargs)

        with torch.inference_mode(False), torch.no_grad():
            try:
                graph, result = capture(call, [leaf for leaf in leaves if isinstance(leaf, Tensor)])
            except MemoryError:
                raise
            except Exception as error:  # if the model is at fault, calling it raises this again
                return str(error) or type(error).__name__
            fuse(graph)
            return _Plan(Program(graph, self._weights, self._algorithm), result)


@contextmanager
def _attributes_restored(model: nn.Module) -> Iterator[None]:
    """Refuses a model that keeps a result for a later call, and takes that result away."""
    places = [place for module in model.modules() for place in (vars(module), module._buffers)]
    before = [dict(place) for place in places]
    kept = []
    try:
        yield
    finally:
        for place, was in zip(places, before, strict=True):
            for name in [name for name, value in place.items() if value is not was.get(name)]:
                leaves = pytree.tree_leaves(place[name])
                if any(isinstance(x, Tensor) and torch._is_functional_tensor(x) for x in leaves):
                    kept.append(name)
                    del place[name]
                    place.update({name: was[name]} if name in was else {})
    if kept:
        raise NotCaptured(f"it keeps a result in its attribute {kept[0]!r}")


def _snapshot(model: nn.Module) -> nn.Module:
    # deepcopy refuses a computed tensor, such as the weight that a pruning hook leaves.
    values = [value for module in model.modules() for value in vars(module).values()]
    computed = [value for value in values if isinstance(value, Tensor) and not value.is_leaf]
    with torch.inference_mode(False):
        return copy.deepcopy(model, {id(tensor): tensor.detach().clone() for tensor in computed})


def freeze(model: nn.Module, *example: Any, algorithm: str = "auto", **keywords: Any) -> Frozen:
    """A copy of the model for inference: folded, fused and packed, and called as the model is.

    It is planned now for `model(*example, **keywords)`, and later for each new shape.
    `algorithm="direct"` rules out Winograd's algorithm, which rounds more.
    """
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if algorithm not in _ALGORITHMS:
        raise InvalidArgument(f"algorithm is {algorithm!r}, but must be 'auto' or 'direct'")
    original = model._model[0] if isinstance(model, Frozen) else model
    frozen = Frozen(convert(_snapshot(original)).eval().requires_grad_(False), algorithm)
    if (example or keywords) and isinstance(frozen._plan_for(example, keywords)[0], str):
        # An example that the model refuses is better found now. Copies take any side effects.
        args, kwargs = pytree.tree_map_only(Tensor, Tensor.clone, (example, keywords))
        with torch.no_grad():
            _snapshot(*frozen._model)(*args, **kwargs)
    return frozen
