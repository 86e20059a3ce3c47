"""Finds all that a model can reach, and says how to read and write each thing that can change."""

import array
import io
import logging
import random
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

Path: TypeAlias = tuple[Any, object]  # that of the holder or None, and a name or a key in it
MISSING = object()

_ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device])
# These serve a model, but are no part of it. They are neither watched nor copied.
SERVICES = (
    *(ModuleType, io.IOBase, logging.Logger, Executor, threading.Thread, threading.Condition),
    *(type(threading.Lock()), type(threading.RLock())),
)


class Place(NamedTuple):
    """Something that can change, other than a tensor."""

    path: Path
    read: Callable[[], Any]
    write: Callable[[Any], object]
    has_objects: bool = True  # `read` gives a list or a dict of them. If not, it gives a copy


def spell(path: Path | None) -> str:
    """Such as `model.head.grids[0]`."""
    text = ""
    while path:
        path, key = path
        if key not in ("", "_modules", "_buffers", "_parameters"):
            text = (f".{key}" if isinstance(key, str) else f"[{key!r}]") + text
    return text.removeprefix(".")


def reachable(root: object, name: str) -> Iterator[tuple[Any, Path]]:
    """Each object once, by a shortest path."""
    seen: dict[int, object] = {}
    queue: deque[tuple[Any, Path]] = deque([(root, (None, name))])
    while queue:
        thing, path = queue.popleft()
        if id(thing) not in seen:
            seen[id(thing)] = thing
            yield thing, path
            queue += [(x, (path, key)) for key, x in _held(thing) if type(x) not in _ATOMS]


def _held(thing: Any) -> Iterable[tuple[object, Any]]:
    if type(thing) in (dict, OrderedDict):
        return list(thing.items())
    if isinstance(thing, Tensor):
        return vars(thing).items()
    if isinstance(thing, SERVICES):
        return ()
    if isinstance(thing, type):
        return _held_by_class(thing)
    if isinstance(thing, FunctionType):
        return _held_by_function(thing)
    if isinstance(thing, CellType):
        return [("", x) for x in _read_cell(thing)]
    if isinstance(thing, MethodType):
        return [("", thing.__self__), ("", thing.__func__)]
    if isinstance(thing, partial):
        return [("func", thing.func), ("args", thing.args), ("keywords", thing.keywords)]
    if _package(type(thing)) == "drupe" and not isinstance(thing, nn.Module):
        return ()  # such as the plans of a frozen model
    held: list[tuple[object, Any]] = [("", type(thing))]
    if isinstance(thing, dict):
        held += dict.items(thing)
    elif isinstance(thing, list | tuple | deque | set | frozenset):
        held += enumerate(thing)
    elif isinstance(thing, np.random.Generator):
        held.append(("", thing.bit_generator))
    elif isinstance(thing, torch._C.ScriptModule):
        return _read_script(thing).items()
    if type(thing).__dictoffset__:
        held.append(("", object.__getattribute__(thing, "__dict__")))
    return held + [(s.__name__, x) for s in _slots(thing) for x in _read_slot(s, thing)]


def _held_by_class(kind: type) -> Iterable[tuple[object, Any]]:
    if _is_framework(kind):
        return ()
    held = [(name, getattr(x, "__func__", x)) for name, x in _read_class(kind).items()]
    if _is_installed(kind):  # its other members lead to the whole of its library
        held = [(name, x) for name, x in held if name == "forward"]
    return [*held, *(("", base) for base in kind.__bases__)]


def _held_by_function(function: FunctionType) -> Iterable[tuple[object, Any]]:
    if _is_framework(function):
        return [("", vars(function).get("__wrapped__"))]
    held: list[tuple[object, Any]] = [("", vars(function))]
    held += [("", function.__defaults__), ("", function.__kwdefaults__)]
    held += zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return held if _is_installed(function) else [*held, *_read_globals(function).items()]


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _is_framework(thing: Any) -> bool:
    package = _package(thing)
    return package in ("torch", "numpy", "drupe") or package in sys.stdlib_module_names


def _is_installed(thing: Any) -> bool:
    file = getattr(sys.modules.get(thing.__module__), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def places(thing: Any, path: Path) -> Iterator[Place]:
    """Where the object itself can change. Its `__dict__` is another object."""
    place, copied = partial(Place, path), partial(Place, path, has_objects=False)
    if isinstance(thing, dict):
        yield place(lambda: dict(thing.items()), partial(_write_dict, thing))
    elif isinstance(thing, list | deque | set):
        yield place(partial(list, thing), partial(_write_collection, thing))
    elif isinstance(thing, bytearray | array.array):
        yield copied(partial(list, thing), partial(_write_collection, thing))
    elif isinstance(thing, np.ndarray) and thing.flags.writeable:
        yield copied(thing.copy, partial(np.copyto, thing))
    elif isinstance(thing, CellType):
        yield place(partial(_read_cell, thing), partial(_write_cell, thing))
    elif isinstance(thing, FunctionType) and not _is_framework(thing):
        yield place(partial(_read_globals, thing), partial(_write_globals, thing))
    elif isinstance(thing, type) and not _is_framework(thing):
        yield place(partial(_read_class, thing), partial(_write_class, thing))
    elif isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
        yield copied(thing.getstate, thing.setstate)
    elif isinstance(thing, np.random.RandomState | torch.Generator):
        yield copied(thing.get_state, thing.set_state)
    elif isinstance(thing, np.random.BitGenerator):
        yield copied(lambda: thing.state, partial(setattr, thing, "state"))
    elif isinstance(thing, torch._C.ScriptModule):
        yield copied(partial(_read_script, thing), partial(_write_script, thing))
    for slot in _slots(thing):
        read, write = partial(_read_slot, slot, thing), partial(_write_slot, slot, thing)
        yield Place((path, slot.__name__), read, write)


def _write_dict(thing: dict[Any, Any], items: dict[Any, Any]) -> None:
    base: Any = OrderedDict if isinstance(thing, OrderedDict) else dict  # a subclass may forbid it
    base.clear(thing)
    for key, value in items.items():
        base.__setitem__(thing, key, value)


def _write_collection(thing: Any, items: list[Any]) -> None:
    while thing:
        thing.pop()
    (thing.update if isinstance(thing, set) else thing.extend)(items)


def _read_cell(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _write_cell(cell: CellType, values: list[Any]) -> None:
    if values:
        cell.cell_contents = values[0]
    else:
        del cell.cell_contents


def _slots(thing: Any) -> list[MemberDescriptorType]:
    kind: Any = type(thing)
    return _slots_of(kind)


@cache
def _slots_of(kind: type) -> list[MemberDescriptorType]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base) and not _is_framework(base)]
    return [x for base in bases for x in vars(base).values() if type(x) is MemberDescriptorType]


def _read_slot(slot: MemberDescriptorType, thing: object) -> list[Any]:
    try:
        return [slot.__get__(thing)]
    except AttributeError:
        return []


def _write_slot(slot: MemberDescriptorType, thing: object, values: list[Any]) -> None:
    if values:
        slot.__set__(thing, values[0])
    else:
        slot.__delete__(thing)


@cache
def _names(code: CodeType) -> tuple[str, ...]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each)]
    return (*code.co_names, *inner)


def _read_globals(function: FunctionType) -> dict[str, Any]:
    space = function.__globals__
    return {name: space[name] for name in _names(function.__code__) if name in space}


def _write_globals(function: FunctionType, values: dict[str, Any]) -> None:
    for name in _read_globals(function).keys() - values.keys():
        del function.__globals__[name]
    function.__globals__.update(values)


def _read_class(kind: type) -> dict[str, Any]:
    return {name: x for name, x in vars(kind).items() if name[:2] != "__" or name == "__call__"}


def _write_class(kind: type, values: dict[str, Any]) -> None:
    now = _read_class(kind)
    for name in now.keys() - values.keys():
        delattr(kind, name)
    for name, value in values.items():
        if now.get(name, MISSING) is not value:
            setattr(kind, name, value)


def _read_script(module: Any) -> dict[str, Any]:
    """TorchScript keeps a module's attributes in C++. Its submodules are reached from Python."""
    found = torch._C._jit_debug_module_iterators(module)["named_attributes"]  # type: ignore[attr-defined]
    return {name: x for name, x in found if not isinstance(x, torch._C.ScriptObject)}


def _write_script(module: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        module.setattr(name, value)
