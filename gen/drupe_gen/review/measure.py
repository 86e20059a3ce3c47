"""Runs changed kernels on both sides: compares their results, then times them in turn.

This is the only module that executes what another revision holds.
"""

import ctypes
import faulthandler
import json
import multiprocessing
import re
import signal
import statistics
import struct
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..errors import GenError
from ..library import run_compiler
from .compare import Change, Measurement, Report
from .listing import Routine
from .machine_code import assemble
from .sources import Snapshot, run_generator
from .workloads import CASES, WORKLOADS, Addresses, Arguments, Case, Scratch

_ROUNDS = 101
_BLOCK_NS = 150_000  # short, so that both blocks of a round meet the same disturbances
_PATIENCE_S = 10
_MARGIN = 256  # bytes around each buffer, in which a stray store shows
_FEATURES = {"avx2": {"avx2", "fma", "bmi2"}, "avx512": {"avx512f", "avx512dq", "avx512vl"}}
_PACKING = {"float": "<f", "int32_t": "<i", "uint32_t": "<I"}

# Each side is called as its own generator declares, since fields may have moved.
_DESCRIBE = """\
import json
from drupe_gen.catalog import FAMILIES
from drupe_gen.isa import ISAS
print(json.dumps({
    kernel.name: {
        "family": family.name, "isa": isa.name, "lanes": isa.lanes,
        "index": dict(zip(family.table, kernel.index)),
        "fields": [[f.name, f.ctype, family.args.locate(f.name)[0]] for f in family.args.fields],
    }
    for family in FAMILIES for isa in ISAS for kernel in family.kernels(isa)
}))
"""

# int repeat(kernel, args, count) flushes denormals, as the driver does, and calls the kernel
# `count` times. It returns 0 if the registers that a function must keep were kept.
_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
_REPEAT = "\n".join(
    [
        ".text; .p2align 6; .globl repeat; repeat:",
        *(f"push {name}; mov {name}, {0x5AFE0 + i}" for i, name in enumerate(_SAVED)),
        "push rdi; push rsi; push rdx; sub rsp, 16",
        "stmxcsr [rsp]; mov dword ptr [rsp + 4], 0x9fc0; ldmxcsr [rsp + 4]",
        "1: mov rdi, [rsp + 24]; call [rsp + 32]; dec qword ptr [rsp + 16]; jnz 1b",
        "ldmxcsr [rsp]; add rsp, 40; xor eax, eax",
        *(f"xor {name}, {0x5AFE0 + i}; or rax, {name}" for i, name in enumerate(_SAVED)),
        *(f"pop {name}" for name in reversed(_SAVED)),
        "test rax, rax; setnz al; movzx eax, al; ret",
    ]
)


@dataclass(frozen=True)
class _Declaration:
    family: str
    isa: str
    lanes: int
    index: dict[str, int]
    fields: list[tuple[str, str, int]]  # name, C type and offset


@dataclass(frozen=True)
class _Side:
    library: Path
    symbol: str
    declaration: _Declaration


def measure(report: Report) -> None:
    """Gives each kernel that is not merely renamed its `measurement`."""
    changes = [change for change in report.changes if change.status != "cosmetic"]
    if not changes:
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        olds, news = _declare(report.old, folder / "old"), _declare(report.new, folder / "new")
        features, runnable = _cpu_features(), []
        for change in changes:
            obstacle = _obstacle(change, olds.get(change.name), news.get(change.name), features)
            change.measurement = Measurement(detail=obstacle)
            runnable += [] if obstacle else [change]
        if not runnable:
            return
        old = _build([c.old.routine for c in runnable if c.old], olds, folder / "old.so")
        new = _build([c.new.routine for c in runnable if c.new], news, folder / "new.so")
        progress = tqdm(runnable, "measuring", unit="kernel", leave=False, disable=None)
        for change, *sides in zip(progress, old, new, strict=True):
            change.measurement = _in_child(sides)


def _declare(snapshot: Snapshot, folder: Path) -> dict[str, _Declaration]:
    """A bare folder of listings is taken to have this generator's arguments."""
    sources = snapshot.generator()
    folder.mkdir()
    for name, text in sources.items():
        path = folder / "drupe_gen" / name
        if path.resolve().is_relative_to(folder.resolve()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    done = run_generator(folder if sources else Path(__file__).parents[2], _DESCRIBE, folder)
    try:
        return {name: _Declaration(**fields) for name, fields in json.loads(done.stdout).items()}
    except ValueError:
        reason = (done.stderr.strip().splitlines() or ["it printed something else"])[-1]
        raise GenError(f"cannot load the generator of {snapshot.name}: {reason}") from None


def _cpu_features() -> set[str]:
    flags = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return set(flags[1].split()) if flags else set()


def _obstacle(
    change: Change, old: _Declaration | None, new: _Declaration | None, features: set[str]
) -> str:
    if change.old is None or change.new is None:
        return "only one side has it"
    if change.old.routine.undefined or change.new.routine.undefined:
        return "it refers to a name that it does not define"
    if old is None or new is None:
        return "no family declares it, so its arguments are unknown"
    if new.family not in WORKLOADS:
        return f"review/workloads.py has no workload for {new.family}"
    return "" if _FEATURES.get(new.isa, set()) <= features else f"this CPU has no {new.isa}"


def _build(
    routines: Sequence[Routine], declarations: dict[str, _Declaration], library: Path
) -> list[_Side]:
    assemble(routines, "", library.with_suffix(".o"), _REPEAT)
    run_compiler("-shared", library.with_suffix(".o"), "-o", library)
    return [_Side(library, f"kernel{i}", declarations[r.name]) for i, r in enumerate(routines)]


def _in_child(sides: Sequence[_Side]) -> Measurement:
    """A wrong kernel may crash or never return, so each pair gets a process of its own."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(sides, writer))
    child.start()
    writer.close()
    side = "old"
    try:
        while reader.poll(_PATIENCE_S):
            if isinstance(message := reader.recv(), Measurement):
                return message
            side = message
        fate = f"did not return within {_PATIENCE_S} s"
    except EOFError:
        child.join()
        fate = f"crashed ({signal.strsignal(abs(child.exitcode or signal.SIGABRT))})"
    finally:
        child.kill()
        child.join()
        reader.close()
    return Measurement(False if side == "new" else None, f"the {side} kernel {fate}")


def _child(sides: Sequence[_Side], parent: Connection) -> None:
    faulthandler.disable()
    declaration = sides[1].declaration

    def arguments(number: int) -> Arguments:
        case = Case(number, declaration.lanes, np.random.default_rng(number))
        values = WORKLOADS[declaration.family](case, **declaration.index)
        return {k: _aligned(v) if isinstance(v, np.ndarray) else v for k, v in values.items()}

    try:
        cases = [(arguments(number), arguments(number)) for number in range(CASES)]
    except TypeError:
        parent.send(Measurement(detail=f"the workload does not fit {declaration.family}'s table"))
        return
    for old, new in cases:
        parent.send("old")
        _Call(sides[0], old).run(1)
        parent.send("new")
        is_polite = _Call(sides[1], new).run(1)
        fault = _difference(old, new) if is_polite else "clobbers a callee-saved register"
        if fault:
            parent.send(Measurement(False, fault))
            return
    shared = arguments(0)  # so that neither side has the better addresses
    parent.send(_time(*(_Call(side, shared) for side in sides)))


def _aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy between two margins, which starts on a cache line."""
    storage = np.zeros(array.nbytes + 2 * _MARGIN + 64, np.uint8)
    start = -storage.ctypes.data % 64
    padded = storage[start : start + array.nbytes + 2 * _MARGIN].view(array.dtype)
    padded[_MARGIN // array.itemsize :][: array.size] = array
    return padded


def _plain(value: object) -> Any:
    """What the struct holds: of an array, the address past its margin."""
    return value.ctypes.data + _MARGIN if isinstance(value, np.ndarray) else value


class _Call:
    def __init__(self, side: _Side, values: Arguments) -> None:
        library = ctypes.CDLL(str(side.library))
        self._repeat, self._kernel = library.repeat, library[side.symbol]
        self._values = dict(values)  # keeps the buffers alive
        for name, made in values.items():
            if isinstance(made, Scratch):
                self._values[name] = _aligned(np.zeros(made.size, np.uint8))
            elif isinstance(made, Addresses):
                self._values[name] = _aligned(np.array(made.offsets) + _plain(values[made.array]))
        fields = side.declaration.fields
        self._args = ctypes.create_string_buffer(fields[-1][2] + 8)
        for name, ctype, offset in fields:
            value = _plain(self._values.get(name, 0))
            struct.pack_into(_PACKING.get(ctype, "<q"), self._args, offset, value)

    def run(self, count: int) -> bool:
        """Whether the callee-saved registers were kept."""
        return not self._repeat(self._kernel, self._args, ctypes.c_int64(count))

    def nanoseconds(self, count: int) -> float:
        start = time.perf_counter_ns()
        self.run(count)
        return (time.perf_counter_ns() - start) / count


def _difference(old: Arguments, new: Arguments) -> str:
    """Rounding may differ by some ten units in the last place, as after a new polynomial."""
    for name, a in old.items():
        b = new[name]
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            is_real = a.dtype == np.float32
            is_near = np.isclose(a, b, rtol=4e-6, atol=1e-6, equal_nan=True) if is_real else a == b
            if not is_near.all():
                at = int(np.argmin(is_near))
                place = f"{name}[{at - _MARGIN // a.itemsize}]"
                return f"results differ: {place} was {a[at]:.7g}, and is {b[at]:.7g}"
    return ""


def _time(old: _Call, new: _Call) -> Measurement:
    count = max(round(_BLOCK_NS / min(old.nanoseconds(50) for _ in range(5))), 1)
    rounds = []
    for i in range(-2, _ROUNDS):  # the first two warm up
        times = {call: call.nanoseconds(count) for call in ((old, new) if i % 2 else (new, old))}
        rounds += [(times[old], times[new])] if i >= 0 else []
    low, ratio, high = statistics.quantiles([after / before for before, after in rounds])
    before, after = (statistics.median(times) for times in zip(*rounds, strict=True))
    return Measurement(True, "", before, after, ratio, (high - low) / 2)
