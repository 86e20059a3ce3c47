# mypy: allow-untyped-calls
"""Swaps a model's layers for Drupe's, and back."""

from typing import TypeVar

from torch import nn
from torch.nn.utils import parametrize

from ..errors import InvalidArgument
from ..primitives.arguments import check_training_algorithm
from ._layers import LSTM, REPLACEMENTS, Conv1d, Conv2d, Conv3d

_Model = TypeVar("_Model", bound=nn.Module)
_Classes = dict[type[nn.Module], type[nn.Module]]
_ORIGINALS: _Classes = {ours: theirs for theirs, ours in REPLACEMENTS.items()}
_CHOICES: dict[str, _Classes] = {
    "default": {_ORIGINALS[ours]: ours for ours in (Conv1d, Conv2d, Conv3d, LSTM)},
    "all": REPLACEMENTS,
}


def check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InvalidArgument(f"model must be a torch.nn.Module, not {type(model).__name__}")


def convert(model: _Model, layers: str = "default", algorithm: str = "direct") -> _Model:
    """Makes the model's Conv1d, Conv2d, Conv3d and LSTM layers Drupe's, in place, and returns it.

    With `layers="all"`, also Linear, GRU, the transposed convolutions and the batch norms. Each
    layer stays the same object, with its parameters and hooks. Subclasses are left alone.

    With `algorithm="training"`, each pass of a convolution takes Winograd's algorithm where that is
    faster. It rounds more.
    """
    if not (isinstance(layers, str) and layers in _CHOICES):
        raise InvalidArgument(f"layers is {layers!r}, but must be 'default' or 'all'")
    check_training_algorithm(algorithm)
    check_module(model)
    return _set_algorithm(_swap(model, _CHOICES[layers]), algorithm)


def revert(model: _Model) -> _Model:
    """Undoes `convert`, in place, for tools that know a layer by its exact class."""
    check_module(model)
    return _swap(_set_algorithm(model, "direct"), _ORIGINALS)


def _set_algorithm(model: _Model, algorithm: str) -> _Model:
    for layer in model.modules():
        if isinstance(layer, Conv1d | Conv2d | Conv3d):
            vars(layer).pop("algorithm", None)  # the class has the default
            if algorithm != layer.algorithm:
                layer.algorithm = algorithm
    return model


def _swap(model: _Model, classes: _Classes) -> _Model:
    for layer in model.modules():
        old = type(layer)
        if old in classes:
            layer.__class__ = classes[old]
        elif parametrize.is_parametrized(layer) and old.__base__ in classes:
            # weight_norm and its kin give each layer a subclass of its own.
            layer.__class__ = type(old.__name__, (classes[old.__base__],), dict(vars(old)))
    return model
