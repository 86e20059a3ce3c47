# mypy: allow-untyped-calls
"""Copies a model for `freeze`, whatever it holds."""

import copy
from functools import partial
from types import GeneratorType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ..errors import InvalidArgument
from ._recording.reach import SERVICES, reachable
from ._recording.state import State, equal


class _Detaching(TorchFunctionMode):
    """deepcopy refuses a computed tensor, such as a pruning hook leaves, and a lazy buffer."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and nn.parameter.is_lazy(args[0]):
            kind: Any = type(args[0])
            return kind(device=args[0].device, dtype=args[0].dtype)
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def copy_of(model: nn.Module) -> nn.Module:
    """In eval mode, and with no need of gradients."""
    things = (thing for thing, _ in reachable(model, "model"))
    shared = {id(x): x for x in things if isinstance(x, (*SERVICES, GeneratorType))}
    try:
        with torch.inference_mode(False), torch.no_grad(), _Detaching():
            copied = copy.deepcopy(model, shared)
    except (TypeError, copy.Error) as error:
        raise InvalidArgument(f"model cannot be copied: {error}") from error
    copied.eval()
    for parameter in copied.parameters():
        parameter.requires_grad = False
    return copied


def cloned(nest: Any) -> Any:
    return pytree.tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), nest)


def settle_parametrizations(model: nn.Module) -> None:
    """Makes plain parameters of parametrized ones, which PyTorch refuses to pickle.

    `remove_parametrizations` would change the class, which a copy shares with its original.
    """
    for layer in filter(parametrize.is_parametrized, list(model.modules())):
        recipes: Any = layer.parametrizations
        with torch.inference_mode(False), torch.no_grad():
            values, again = ({name: make() for name, make in recipes.items()} for _ in range(2))
        if not equal(values, again):
            continue
        layer.__class__ = type(layer).__bases__[0]
        del layer.parametrizations
        layer._load_state_dict_pre_hooks.clear()  # weight_norm's cannot be pickled
        for name, value in values.items():
            setattr(layer, name, nn.Parameter(value, requires_grad=False))


def lazy_layers(model: nn.Module) -> list[str]:
    layers = model.named_modules()
    return [name for name, layer in layers if "_initialize_hook" in vars(layer)]


def try_out(model: nn.Module, args: Any, kwargs: Any) -> None:
    """Calls a copy of the model. In the model itself, only lazy layers change: they get shapes."""
    trial = copy_of(model)
    state = State(trial, "model")  # it shares classes and closures with the model
    for name in lazy_layers(model):
        hook = partial(_initialise, model.get_submodule(name))
        trial.get_submodule(name).register_forward_pre_hook(hook, with_kwargs=True)
    with torch.inference_mode(False), torch.no_grad():
        args, kwargs = cloned((args, kwargs))
        try:
            trial(*args, **kwargs)
        finally:
            state.restore()


def _initialise(layer: Any, twin: nn.Module, args: Any, kwargs: Any) -> None:
    if "_initialize_hook" in vars(layer):
        layer._infer_parameters(layer, args, kwargs)
