"""Describes the interface of whichever Drupe is imported. Run on a release, it writes its pins:

RELEASE/.venv/bin/python tests/released/interface.py > tests/released/VERSION/interface.json
"""

import argparse
import importlib
import inspect
import json
import re
from pathlib import Path

import drupe
from drupe import cli
from drupe._library import PREFIX, ffi, lib


def _parameters(function):
    """Each as its name, its kind and, if it has one, its default."""
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])]
        for p in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    """Those that Drupe defines, and not PyTorch or Python."""
    names = {name for base in kind.__mro__ if "drupe" in base.__module__ for name in vars(base)}
    return sorted(name for name in names if name[0] != "_" or name in ("__init__", "__call__"))


def python(module_name):
    """The parameters of each public name, or None for what is not a function."""
    module, found = importlib.import_module(module_name), {}
    for name in module.__all__:
        found[name] = value = getattr(module, name)
        if inspect.isclass(value):
            found |= {f"{name}.{member}": getattr(value, member) for member in _members(value)}
    return {n: _parameters(v) if inspect.isroutine(v) else None for n, v in found.items()}


def c():
    """The value of each constant, the type of each function, and the layout of each struct."""
    found = {name: getattr(lib, name) for name in dir(lib)}
    found = {n: v if isinstance(v, int) else ffi.typeof(v).cname for n, v in found.items()}
    for name in re.findall(r"^} (\w+);", Path(PREFIX, "include/drupe.h").read_text(), re.M):
        kind = ffi.typeof(name)
        if kind.kind == "struct":
            fields = [f"{f.offset}: {f.type.cname} {field}" for field, f in kind.fields]
            found[name] = [*fields, f"{ffi.sizeof(kind)} bytes"]
    return found


def command(name):
    """The choices of each flag, or None for one that takes no value."""
    parser = argparse.ArgumentParser()
    importlib.import_module(f"drupe.cli.{name}").add_arguments(parser)
    return {
        flag: None if action.nargs == 0 else sorted(map(str, action.choices or ()))
        for action in parser._actions
        for flag in action.option_strings
    }


if __name__ == "__main__":
    parts = {name: python(name) for name in (drupe.__name__, "drupe.torch")}
    parts |= {"c": c()} | {f"drupe {name}": command(name) for name in cli.COMMANDS}
    lines = [
        json.dumps(part)
        + ": {\n"
        + ",\n".join(f" {json.dumps(n)}: {json.dumps(v)}" for n, v in found.items())
        + "\n}"
        for part, found in parts.items()
    ]
    print("{" + ",\n".join(lines) + "}")
