# mypy: allow-untyped-calls
"""Finds the ReLU or clip that is about to take a layer's result, so that the layer can apply it.

It looks at the layer's caller, during each call. So the model holds no record of a fusion, which an
edit, a slice or a new hook could make wrong. `Clipped` then checks the forecast against the call.
"""

import os
from types import FrameType, ModuleType
from typing import Any

from torch import nn
from torch.nn import functional

from ._call_sites import Path, chained_calls
from ._clipped import CLIPS, NO_CLIP, RELU, Bounds
from ._context import may_alter_saved_tensors

# The frames between a forward and its caller. A module with hooks has a third, and is not fused.
_PLAIN_CALL = nn.Module._call_impl.__code__, nn.Module._wrapped_call_impl.__code__
_SEQUENCE = nn.Sequential.forward.__code__
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_MODULES = nn.ReLU, nn.ReLU6, nn.Hardtanh
# What those modules run, as the owner and the name of each function.
_IMPLEMENTATIONS = (
    *((module, "forward") for module in _MODULES),
    *((functional, name) for name in ("relu", "relu6", "hardtanh")),
)
_NN_FOLDER = os.path.dirname(functional.__file__) + os.sep


def clip_after(layer: nn.Module, forward: FrameType) -> Bounds:
    """The bounds of the activation that alone will see what the frame `forward` returns."""
    caller = forward.f_back
    for code in _PLAIN_CALL:
        if caller is None or caller.f_code is not code:
            return NO_CLIP
        caller = caller.f_back
    if caller is None or may_alter_saved_tensors():  # the backward pass clips the input again
        return NO_CLIP
    bounds = _bounds(_follower(layer, caller))
    if bounds == NO_CLIP or not all(_is_original(*each) for each in _IMPLEMENTATIONS):
        return NO_CLIP
    return bounds


def _is_original(owner: object, name: str) -> bool:
    """Whether a function is still PyTorch's. It may have been replaced before this was imported."""
    code = getattr(getattr(owner, name), "__code__", None)
    return code is not None and code.co_name == name and code.co_filename.startswith(_NN_FOLDER)


def _follower(layer: nn.Module, caller: FrameType) -> object:
    if caller.f_code is _SEQUENCE:
        sequence = caller.f_locals["self"]
        if type(sequence).__iter__ is not nn.Sequential.__iter__:
            return None
        layers = [*sequence, None]
        return layers[layers.index(layer) + 1] if layers.count(layer) == 1 else None
    paths = chained_calls(caller.f_code).get(caller.f_lasti)
    return _look_up(paths[1], caller) if paths and _look_up(paths[0], caller) is layer else None


def _look_up(path: Path, frame: FrameType) -> object:
    """Runs no property, whose value could differ the next time."""
    found = frame.f_locals.get(path[0], frame.f_globals.get(path[0]))
    for name in path[1:]:
        if not isinstance(found, nn.Module | ModuleType) or hasattr(type(found), name):
            return None
        found = getattr(found, name, None)
    return found


def _bounds(activation: Any) -> Bounds:
    kind = type(activation)
    if kind not in _MODULES:
        return next((bounds for f, bounds in CLIPS.items() if f is activation), NO_CLIP)
    # These may pass the result to an autograd.Function, which `Clipped` would not hear of.
    is_hooked = any(getattr(activation, hooks) for hooks in _HOOKS)
    is_replaced = "forward" in vars(activation) or activation._compiled_call_impl is not None
    if is_hooked or is_replaced:
        return NO_CLIP
    return RELU if kind is nn.ReLU else (float(activation.min_val), float(activation.max_val))
