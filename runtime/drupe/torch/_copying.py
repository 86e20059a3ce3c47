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
from ._convert import convert
from ._recording.ownership import Ownership, reachable_objects
from ._recording.reach import SERVICES
from ._recording.state import State, equal


class _Detaching(TorchFunctionMode):
    """Lets deepcopy take what it refuses: a lazy buffer, or a computed tensor as pruning leaves."""

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and nn.parameter.is_lazy(args[0]):
            kind: Any = type(args[0])
            return kind(device=args[0].device, dtype=args[0].dtype)
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def own_copy_of(model: nn.Module) -> tuple[nn.Module, Ownership]:
    """The converted copy that a frozen model runs, and which objects are the copy's alone."""
    originals = reachable_objects(model)
    copied = _copy_of(model, originals)
    _settle_parametrizations(copied)
    return convert(copied), Ownership(copied, originals)


def _copy_of(model: nn.Module, originals: dict[int, Any]) -> nn.Module:
    """A deep copy, in eval mode and with no need of gradients. It shares locks, files and such."""
    kept = {key: x for key, x in originals.items() if isinstance(x, (*SERVICES, GeneratorType))}

    def shares_layers(copied: nn.Module) -> bool:
        return any(id(x) in originals for x in (*copied.modules(), *copied.parameters()))

    try:
        with torch.inference_mode(False), torch.no_grad(), _Detaching():
            copied = copy.deepcopy(model, dict(kept))
            if shares_layers(copied):
                copied = _copy_by_attributes(model, kept)
    except (TypeError, copy.Error) as error:
        raise InvalidArgument(f"model cannot be copied: {error}") from error
    if shares_layers(copied):
        raise InvalidArgument("model cannot be copied: a copy shares its layers or parameters")
    copied.eval()
    for parameter in copied.parameters():
        parameter.requires_grad = False
    return copied


def _copy_by_attributes(model: nn.Module, memo: dict[int, Any]) -> nn.Module:
    """A deep copy that bypasses each layer's `__deepcopy__`, which may return the layer itself."""
    layers = [x for x in model.modules() if not isinstance(x, torch.jit.ScriptModule)]
    layers = [x for x in layers if hasattr(type(x), "__deepcopy__")]
    memo |= {id(layer): object.__new__(type(layer)) for layer in layers}
    for layer in layers:
        vars(memo[id(layer)]).update(copy.deepcopy(vars(layer), memo))
    return copy.deepcopy(model, memo)


def cloned(nest: Any) -> Any:
    return pytree.tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), nest)


def _settle_parametrizations(model: nn.Module) -> None:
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


def trial_call(model: nn.Module, args: Any, kwargs: Any) -> str | None:
    """Calls a copy of the model, and names something shared that changed meanwhile.

    In the model itself, only lazy layers change: they get shapes.
    """
    originals = reachable_objects(model)
    trial = _copy_of(model, originals)
    state = State(trial, "model", Ownership(trial, originals).ids())
    for name in lazy_layers(model):
        hook = partial(_initialise, model.get_submodule(name))
        trial.get_submodule(name).register_forward_pre_hook(hook, with_kwargs=True)
    with torch.inference_mode(False), torch.no_grad():
        args, kwargs = cloned((args, kwargs))
        trial(*args, **kwargs)
    return state.shared_change()


def _initialise(layer: Any, twin: nn.Module, args: Any, kwargs: Any) -> None:
    if "_initialize_hook" in vars(layer):
        layer._infer_parameters(layer, args, kwargs)
