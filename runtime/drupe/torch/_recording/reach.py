"""Finds all that a model can reach, and says how to read and write each thing that can change."""

import array
import dis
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

Path: TypeAlias = tuple[Any, object]  # the holder's path or None, and a name or a key in it
MISSING = object()

_ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device])
# These serve a model, but are no part of it. They are neither watched nor copied.
SERVICES = (
    *(ModuleType, io.IOBase, logging.Logger, Executor, threading.Thread, threading.Condition),
    *(type(threading.Lock()), type(threading.RLock())),
)


class Place(NamedTuple):
    """Something that can change, other than a tensor."""

    holder: object
    path: Path
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None  # None where it is always shared
    has_objects: bool = True  # `read` gives a list or a dict of them. If not, it gives a copy


def path_name(path: Path | None) -> str:
    """A path as Python would spell it, such as `model.head.grids[0]`."""
    text = ""
    while path:
        path, key = path
        if key not in ("", "_modules", "_buffers", "_parameters"):
            text = (f".{key}" if isinstance(key, str) else f"[{key!r}]") + text
    return text.removeprefix(".")


def reachable(
    root: object, name: str, counts: Callable[[Any], bool] | None = None
) -> Iterator[tuple[Any, Path]]:
    """Yields each object once, with a shortest path to it through objects that `counts` accepts."""
    seen: dict[int, object] = {}
    queue: deque[tuple[Any, Path]] = deque([(root, (None, name))])
    while queue:
        thing, path = queue.popleft()
        if id(thing) not in seen and (counts is None or counts(thing)):
            seen[id(thing)] = thing
            yield thing, path
            queue += [(x, (path, key)) for key, x in _held(thing) if type(x) not in _ATOMS]


def _held(thing: Any) -> Iterable[tuple[object, Any]]:
    if type(thing) in (dict, OrderedDict):
        return list(thing.items())
    if isinstance(thing, Tensor):
        return list(vars(thing).items())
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
    name = getattr(thing, "__name__" if isinstance(thing, ModuleType) else "__module__", "")
    return str(name).partition(".")[0]


def _is_framework(thing: Any) -> bool:
    package = _package(thing)
    return package in ("torch", "numpy", "drupe") or package in sys.stdlib_module_names


def _is_installed(thing: Any) -> bool:
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    file = getattr(module, "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def places(thing: Any, path: Path) -> Iterator[Place]:
    """Where the object itself can change. Its `__dict__` is another object."""
    place, copied = partial(Place, thing, path), partial(Place, thing, path, has_objects=False)
    if isinstance(thing, dict):
        yield place(lambda: dict(thing.items()), partial(_write_dict, thing))
    elif isinstance(thing, list | deque | set):
        yield place(partial(list, thing), partial(_write_collection, thing))
    elif isinstance(thing, bytearray | array.array):
        yield copied(partial(list, thing), partial(_write_collection, thing))
    elif isinstance(thing, np.ndarray) and thing.flags.writeable:
        yield copied(thing.copy, partial(np.copyto, thing))
    elif isinstance(thing, CellType):
        yield place(partial(_read_cell, thing))
    elif isinstance(thing, FunctionType) and not _is_framework(thing):
        yield place(partial(_read_globals, thing))
    elif isinstance(thing, type) and not _is_framework(thing):
        yield place(partial(_read_class, thing))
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
        yield Place(thing, (path, slot.__name__), read, write)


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
def _names(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """The globals that the code names, each with the attributes that it goes on to name."""
    names: list[tuple[str, ...]] = []
    name: tuple[str, ...] = ()
    for step in dis.get_instructions(code):
        if step.opname.endswith(("_GLOBAL", "_NAME")):
            names.append(name := (step.argval,))
        elif name and step.opname.endswith(("_ATTR", "_METHOD")):
            names.append(name := (*name, step.argval))
        elif step.opname not in ("COPY", "EXTENDED_ARG"):
            name = ()
    names += [name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x)]
    return tuple(dict.fromkeys(names))


def _read_globals(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, with those of the user's modules: `config.calls`."""
    spaces: dict[tuple[str, ...], dict[str, Any]] = {(): function.__globals__}
    found = {}
    for name in _names(function.__code__):
        if (value := spaces.get(name[:-1], {}).get(name[-1], MISSING)) is not MISSING:
            found[".".join(name)] = value
            if isinstance(value, ModuleType) and not (_is_framework(value) or _is_installed(value)):
                spaces[name] = vars(value)
    return found


def _read_class(kind: type) -> dict[str, Any]:
    members = vars(kind).copy().items()
    return {name: x for name, x in members if name[:2] != "__" or name == "__call__"}


def _read_script(module: Any) -> dict[str, Any]:
    """TorchScript keeps a module's attributes in C++. Its submodules are reached from Python."""
    found = torch._C._jit_debug_module_iterators(module)["named_attributes"]  # type: ignore[attr-defined]
    return {name: x for name, x in found if not isinstance(x, torch._C.ScriptObject)}


def _write_script(module: Any, values: dict[str, Any]) -> None:
    for name, value in values.items():
        module.setattr(name, value)
