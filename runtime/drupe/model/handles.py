"""The executor's objects, freed with the Python objects that stand for them."""

from collections.abc import Sequence
from typing import Any

from .. import settings
from .._library import check, ffi, last_error, lib
from ..program.records import Program


def new_point(number: int) -> Any:
    return ffi.gc(ffi.new("drupe_point *", [number]), lib.drupe_point_clear)


def new_runner(binding_bytes: int) -> Any:
    out = ffi.new("drupe_runner **")
    check(lib.drupe_runner_create(out, binding_bytes))
    return ffi.gc(out[0], lib.drupe_runner_destroy)


def described(program: Program, number: int, onward: Any = ffi.NULL) -> tuple[Any, ...]:
    """A drupe_program, and then the arrays that it points to."""
    words = ffi.from_buffer("drupe_word[]", program.words())
    constants = ffi.new("drupe_constant *[]", [held.handle for held in program.constants])
    fields = number, len(words), words, lib.drupe_makers(), constants, onward
    return ffi.new("drupe_program *", fields), words, constants


def refusal() -> str:
    """Why the library has just refused a step. A bad setting is no such reason, and is raised."""
    reason = last_error()
    settings.machine_info()
    return reason


def bind_only(
    program: Program, sizes: Sequence[Any] = (), slots: Sequence[Any] = ()
) -> tuple[int, str] | None:
    """Packs its weights, and runs nothing. Returns any step that the library refuses, and why."""
    given = described(program, 0)
    with new_point(0) as point, new_runner(0) as runner:
        check(lib.drupe_point_add(point, given[0]))
        runner.binding_only = True
        pause = lib.drupe_runner_enter(runner, point, len(sizes), sizes, len(slots), slots)
        return (runner.step, refusal()) if pause == lib.DRUPE_PAUSE_REFUSED else None
