"""Makes a primitive into an operation of PyTorch's, under torch.ops.drupe."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from .. import settings
from .._library import check, lib
from ..errors import InvalidArgument
from ..primitives.primitive import Primitive
from ._context import gradient_refusal, is_profiled, is_watched, note_fallback, sync_thread_count
from ._tensors import HUGE_PAGE, ask_for_huge_pages, describe, pointer

Gradients = tuple[Tensor | None, ...]
_CPU = torch.device("cpu")


class _Launch:
    """A primitive, ready for any tensors that have the layouts of those that it was made for."""

    def __init__(
        self,
        primitive: Primitive,
        inputs: dict[str, Tensor | None],
        outputs: dict[str, Tensor],
    ) -> None:
        self._primitive, self._input_count = primitive, len(inputs)
        self._outputs = [(tensor.shape, tensor.stride()) for tensor in outputs.values()]
        self._workspaces = [index for index, name in enumerate(outputs) if name == "workspace"]
        self._large = [i for i, tensor in enumerate(outputs.values()) if tensor.nbytes > HUGE_PAGE]
        self._buffers = []
        for index, (name, tensor) in enumerate((inputs | outputs).items()):
            if tensor is None or name not in primitive.args:
                continue
            md = primitive.query_md(name)
            if name in outputs and md.size and not tensor.numel():
                continue  # not wanted
            if tensor.numel() != math.prod(md.dims) or describe(tensor.view(md.dims), name) != md:
                raise InvalidArgument(
                    f"{name} has shape {tuple(tensor.shape)} and strides {tensor.stride()}, "
                    f"but must be {md!r}"
                )
            self._buffers.append((primitive._arg(name).id, md._handle, index))

    def __call__(self, *args: Any, repeatable: bool = False) -> Any:
        outputs = [
            torch.empty_strided(shape, strides, dtype=torch.float32, device=_CPU)
            for shape, strides in self._outputs
        ]
        for index in self._large:
            ask_for_huge_pages(outputs[index])
        for index in self._workspaces if repeatable else ():
            outputs[index].zero_()  # its gaps would differ between runs, which opcheck compares
        tensors = [*args[: self._input_count], *outputs]
        buffers = [(arg, md, pointer(tensors[index])) for arg, md, index in self._buffers]
        sync_thread_count()
        check(lib.drupe_execute(self._primitive._handle, len(buffers), buffers))
        return _results(outputs)


@lru_cache(maxsize=1024)
def _launch_slot(*key: object) -> list[_Launch]:
    """The cache of launches: a list that is empty until the key's launch has been made."""
    return []


class Operation:
    """Runs a primitive on tensors where they lie. It keeps nothing of their values.

    The schema's tensors come first. Each has the name of an argument of the primitive, and can be
    viewed with that argument's dims. `allocate` and `plan` take the schema's arguments; the first
    returns empty results, with no elements in those not wanted, and the second the primitive.
    """

    def __init__(
        self,
        schema: str,
        allocate: Callable[..., tuple[Tensor, ...]],
        plan: Callable[..., Primitive],
    ) -> None:
        name, bracket, signature = schema.partition("(")
        self._name, self._allocate, self._plan = f"drupe::{name}", allocate, plan
        torch.library.define(self._name, bracket + signature, tags=[torch.Tag.pt2_compliant_tag])
        torch.library.impl(self._name, "CPU", self._run_dispatched)
        torch.library.register_fake(self._name, lambda *args: _results(allocate(*args)))
        self.registered = getattr(torch.ops.drupe, name).default
        parsed = self.registered._schema
        self._inputs = [arg.name for arg in parsed.arguments if "Tensor" in str(arg.type)]
        self._outputs = [result.name for result in parsed.returns]
        self._with_autograd: Callable[..., Any] = self.registered

    def differentiate(self, save: Callable[..., None], backward: Callable[..., Gradients]) -> None:
        """Registers the gradient, from the two functions that torch.library's autograd takes."""
        torch.library.register_autograd(self._name, backward, setup_context=save)

        def forward(ctx: Any, *args: Any) -> Any:
            output = self._run(*args)
            save(ctx, args, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        title = self._name.replace("::", " ").title().replace(" ", "")
        function: Any = type(title, (torch.autograd.Function,), methods)
        self._with_autograd = function.apply

    def __call__(self, *args: Any) -> Any:
        """Skips PyTorch's dispatcher unless it is watched: it costs as much as a small layer."""
        if is_watched() or is_profiled():
            return self.registered(*args)
        tensors = [tensor for tensor in args[: len(self._inputs)] if tensor is not None]
        if any(map(Tensor.is_neg, tensors)):  # its memory does not hold its values
            return self.registered(*args)
        return self._with_autograd(*args) if needs_gradient(*tensors) else self._run(*args)

    def _run_dispatched(self, *args: Any) -> Any:
        return self._run(*(tuple(x) if isinstance(x, list) else x for x in args), repeatable=True)

    def _run(self, *args: Any, repeatable: bool = False) -> Any:
        tensors, options = args[: len(self._inputs)], args[len(self._inputs) :]
        layouts = [None if t is None else (t.shape, t.stride(), t.dtype) for t in tensors]
        slot = _launch_slot(self, settings.generation, options, *layouts)
        if not slot:
            primitive = self._plan(*args)
            inputs = dict(zip(self._inputs, tensors, strict=True))
            outputs = dict(zip(self._outputs, self._allocate(*args), strict=True))
            slot.append(_Launch(primitive, inputs, outputs))
        return slot[0](*tensors, repeatable=repeatable)


def _results(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def saved_floats(ctx: Any) -> list[Any]:
    """The saved tensors as float32, whatever a hook has made of them. It may change layouts too."""
    return [None if tensor is None else tensor.float() for tensor in ctx.saved_tensors]


def gradients_by_pytorch(
    ctx: Any,
    what: str,
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    gradients: Gradients,
) -> Gradients | None:
    """PyTorch's gradients of `function`, or None if Drupe can do this backward pass itself."""
    differentiable = torch.is_grad_enabled()
    reason = "it is to be differentiated again" if differentiable else gradient_refusal(*gradients)
    if not reason:
        return None
    note_fallback(f"the backward pass of {what}", reason)

    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Aliases, or an input that was computed from another would count twice.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        pairs = zip(function(*aliases), gradients, strict=True)
        outputs, given = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
    needs = ctx.needs_input_grad
    wanted: list[Any] = [alias for alias, need in zip(aliases, needs, strict=False) if need]
    found = iter(
        torch.autograd.grad(outputs, wanted, given, create_graph=differentiable, allow_unused=True)
    )
    return tuple(next(found) if need else None for need in needs)
