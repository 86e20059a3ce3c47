# mypy: allow-untyped-calls
"""What PyTorch is doing around a call, and so whether Drupe can take it.

PyTorch has no public way to ask most of this, so its private calls are gathered here.
"""

import os
import sys
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

_C: Any = torch._C
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_EXACT_HOOKS = ("torch.utils.checkpoint", "torch.autograd.graph")  # the latter has save_on_cpu


def unusual_tensor(tensor: Any) -> str | None:
    """Why the argument is not an ordinary strided tensor on the CPU, or None if it is one."""
    if type(tensor) not in _PLAIN_TYPES:
        return f"an argument is a {type(tensor).__name__}"
    if not tensor.is_cpu:
        return f"a tensor is on {tensor.device}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "a tensor is not strided"
    return None


def unusual_mode() -> str | None:
    """The mode that needs PyTorch's own operations, if one is on."""
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    if is_exported():
        return "the model is being exported, and should run where Drupe is not installed"
    if forward_ad._current_level >= 0:
        return "forward-mode differentiation is on"
    if _C._are_functorch_transforms_active():
        return "a torch.func transform is on"
    return None


def is_exported() -> bool:
    return bool(torch.jit.is_tracing() or torch.compiler.is_exporting())  # type: ignore[attr-defined]


class RecordingMode(TorchDispatchMode):
    """A dispatch mode of `freeze`'s. Under it, Drupe's layers call PyTorch's own operators."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it never runs under the compiler, which takes seconds to import

    # The base class also sets global flags, which two threads would leave wrong.
    def __enter__(self) -> "RecordingMode":
        _C._push_on_torch_dispatch_stack(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._pop_torch_dispatch_stack(None)


def is_recorded() -> bool:
    """Whether `freeze` is recording this thread's operators."""
    if torch.compiler.is_compiling() or not (depth := _C._len_torch_dispatch_stack()):
        return False
    return isinstance(_C._get_dispatch_stack_at(depth - 1), RecordingMode)


def refusal(*tensors: Tensor | None) -> str | None:
    """Why a layer must be left to PyTorch, or None if Drupe can run it on these tensors."""
    for tensor in tensors:
        if tensor is None:
            continue
        if reason := unusual_tensor(tensor):
            return reason
        if tensor.dtype is not torch.float32:
            return f"a tensor is {tensor.dtype}, and not float32"
    return unusual_mode()


def gradient_refusal(*gradients: Tensor | None) -> str | None:
    """As `refusal`, for a backward pass, which a compiler runs on tensors of its own classes."""
    if any(g is not None and _C._functorch.is_legacy_batchedtensor(g) for g in gradients):
        return "its gradients are batched"
    if _C._len_torch_dispatch_stack() and not _C._are_functorch_transforms_active():
        return None
    return refusal(*gradients)


def is_watched() -> bool:
    """Whether a compiler, a transform or a mode needs to see each operation."""
    return bool(
        torch.compiler.is_compiling()
        or _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
    )


def may_alter_saved_tensors() -> bool:
    """Whether hooks are on that may round what is saved for the backward pass."""
    hooks = _C._autograd._top_saved_tensors_default_hooks(True)
    return bool(hooks) and getattr(hooks[0], "__module__", None) not in _EXACT_HOOKS


def convolution_layout(src: Tensor, weights: Tensor, *options: Any) -> bool:
    """Whether torch.convolution would give channels-last. That depends on the back end it picks."""
    if src.dim() == 3 or src.dim() != weights.dim() or not src.numel():
        return False
    back_end = _C._select_conv_backend(src, weights, None, *options)
    layout = _C._conv_determine_backend_memory_format(src, weights, back_end)
    return layout is not torch.contiguous_format


def is_profiled() -> bool:
    return bool(_C._autograd._profiler_enabled())


def sync_thread_count() -> None:
    """PyTorch passes its thread count on to a new thread's OpenMP only when it is first asked."""
    torch.get_num_threads()


def note_fallback(what: str, reason: str) -> None:
    if os.environ.get("DRUPE_VERBOSE", "").strip() not in ("", "0"):
        print(f"drupe: {what} falls back to PyTorch: {reason}", file=sys.stderr)
