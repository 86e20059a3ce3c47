"""The `drupe` program. A command is a module here with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from drupe_gen.errors import GenError

from .. import __version__
from ..errors import Error, InvalidArgument

COMMANDS = {
    "gen": "regenerate the kernel listings and build the library, or emit one kernel",
    "kernels": "list the kernels, with their sizes and hot loops",
    "show": "print one kernel, with its hot loop marked",
    "diff": "show what a change did to the kernels' machine code",
    "check": "run kernels against their portable twins",
    "run": "run a model on arrays from files",
    "compile": "write a model as a C library that needs nothing else",
    "explain": "print the plan for a shape or a model",
    "bench": "time suites, shapes or models, alone or beside their peers",
    "tune": "time candidate blockings, and write the winners to a file for DRUPE_TUNING",
    "info": "print the CPU, caches, instruction set, threads and kernel count",
    "config": "print the flags that a C program needs, or install the library",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidArgument(f"{message} (see {self.prog} --help)")


def _run(argv: Sequence[str]) -> int:
    parser = _Parser(prog="drupe", description="Convolutional and recurrent networks on x86 CPUs.")
    parser.add_argument("--version", action="version", version=f"drupe {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:  # the others' imports may be slow, or not installed
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    status: int = args.run(args)
    sys.stdout.flush()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for a wrong call or bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # UTF-8 in any locale: users' names may have any letter, and a diff's page declares it.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:  # as in `drupe kernels | head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, GenError, OSError, ImportError, MemoryError) as error:
        print(f"drupe: {str(error) or 'out of memory'}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
