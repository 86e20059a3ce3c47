"""The instruction set and the thread count."""

from typing import Any

from ._library import check, ffi, lib
from ._public import public
from .options import integer

generation = 0  # counts reloads, so that cached plans of another back end are not used


def machine_info() -> Any:
    """The C API's `drupe_info`. Fails if a DRUPE_* environment variable has a bad value."""
    info = ffi.new("drupe_info *")
    check(lib.drupe_get_info(info))
    return info


@public
def isa() -> str:
    """The instruction set in use: "portable", "avx2" or "avx512". DRUPE_ISA caps it."""
    return str(ffi.string(machine_info().isa).decode())


@public
def features() -> set[str]:
    """Which of "vnni" and "bf16" are in use. DRUPE_DISABLE lists those to turn off."""
    machine_info()
    bits = {"vnni": lib.DRUPE_FEATURE_VNNI, "bf16": lib.DRUPE_FEATURE_BF16}
    return {name for name, bit in bits.items() if lib.drupe_get_features() & bit}


@public
def get_num_threads() -> int:
    """The most threads that a call uses, the caller among them."""
    machine_info()
    return int(lib.drupe_get_num_threads())


@public
def set_num_threads(n: int) -> None:
    """Sets the most threads that a call uses. Results do not depend on it."""
    check(lib.drupe_set_num_threads(integer(n, "the thread count", bits=32)))


def reload() -> None:
    """Reads the DRUPE_* environment variables again. No other call may be running."""
    global generation
    generation += 1
    check(lib.drupe_reload_settings())
