# mypy: allow-untyped-calls
"""A layer's result to which the next activation has been applied ahead of its call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

Bounds = tuple[float | None, float | None]  # a clip's low and high; None where it has none
NO_CLIP: Bounds = None, None
RELU: Bounds = 0.0, None
_BUILT_IN: Any = torch._C._VariableFunctions  # torch.relu as it is before anyone replaces it
CLIPS: dict[Callable[..., Tensor], Bounds] = {
    functional.relu: RELU,
    _BUILT_IN.relu: RELU,
    _BUILT_IN.relu_: RELU,
    functional.relu6: (0.0, 6.0),
}


class Clipped(Tensor):
    """Stands for the unclipped result. The expected activation gets the clipped one as its own
    result. Any other use computes the unclipped one after all, so a wrong forecast costs only time.
    """

    _result: Tensor  # the clipped values, as a plain tensor
    _bounds: Bounds | None  # None after the first use
    _compute: Callable[[], Tensor]  # runs the layer again, without the clip
    _value: Tensor | None  # what any later use gets, once that is known

    @staticmethod
    def of(result: Tensor, bounds: Bounds, compute_unclipped: Callable[[], Tensor]) -> Tensor:
        self = result.as_subclass(Clipped)
        self._result, self._bounds, self._value = result, bounds, None
        self._compute = compute_unclipped
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if len(args) == 1 and type(self := args[0]) is cls and self._expects(func, options):
            self._bounds = None
            if func is _BUILT_IN.relu_ or options.get("inplace"):
                self._value = self._result
            return self._result
        args, options = tree_map_only(cls, cls._plain, (args, options))
        return func(*args, **options)

    def _expects(self, func: Any, options: dict[str, Any]) -> bool:
        if func is functional.hardtanh:
            return self._bounds == (options["min_val"], options["max_val"])
        return self._bounds == CLIPS.get(func, NO_CLIP)

    def _plain(self) -> Tensor:
        if self._value is None:
            with torch.set_grad_enabled(self._result.requires_grad):
                self._bounds, self._value = None, self._compute()
        return self._value
