"""Estimates loops' cycles with llvm-mca, where that is installed."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from ..checker.subjects import cpu_flags
from ..errors import GenError
from .figures import Profile
from .loops import Loop

# For what the host's model cannot rate. This one has both instruction sets, and VNNI.
FALLBACK_CPU = "icelake-server"

_SIMULATED_INSTRUCTIONS = 400  # enough for a loop to reach its steady state
_PEAK_FMAS = 14


def find_mca() -> str | None:
    """llvm-mca, or else the newest of Debian's llvm-mca-14 and its kin."""
    versioned = [path for folder in os.get_exec_path() for path in Path(folder).glob("llvm-mca-*")]
    return shutil.which("llvm-mca") or (str(max(versioned)) if versioned else None)


@cache
def host_cpu() -> str:
    """llvm-mca's model of this CPU; for a Zen that is newer than it, its newest of those."""
    done = subprocess.run([find_mca() or "llvm-mca", "--version"], capture_output=True, text=True)
    models = re.findall(r"Host CPU: (?!generic|x86-64)([\w-]+)", done.stdout)
    models += ["znver5", "znver4", "znver3"] if "AuthenticAMD" in cpu_flags() else []
    return next((model for model in models if _run(["nop"], 1, model)), FALLBACK_CPU)


def estimate(
    loops: Iterable[tuple[Profile, Loop | None]], cpu: str | None
) -> tuple[str | None, list[str]]:
    """Fills in those loops' cycles. Returns the CPU that was modelled, and notes on any gaps."""
    looped = list({(p, loop): 0 for p, loop in loops if loop and p.instructions(loop)})
    if find_mca() is None:
        if cpu is not None:
            raise GenError("--cpu needs llvm-mca, which was not found: install Debian's llvm")
        return None, ["llvm-mca was not found, so no cycles are estimated."] if looped else []
    if cpu is not None and not _run(["nop"], 1, cpu):
        raise GenError(f"llvm-mca has no model of the CPU {cpu!r}; try znver3 or {FALLBACK_CPU}")
    is_chosen, cpu, notes = cpu is not None, cpu or host_cpu(), []
    _fill_in(looped, cpu)
    # Both sides of a kernel move to the other model, or they could not be compared.
    unrated = {p.routine.name for p, loop in looped if loop not in p.cycles}
    if unrated and not is_chosen and cpu != FALLBACK_CPU:
        _fill_in([(p, loop) for p, loop in looped if p.routine.name in unrated], FALLBACK_CPU)
        notes.append(
            f"llvm-mca's model of this CPU, {cpu}, lacks instructions of {len(unrated)} of the "
            f"kernels. Their estimates are for {FALLBACK_CPU}."
        )
        cpu = cpu if any(p.cpu == cpu for p, _ in looped) else FALLBACK_CPU
    if missing := sum(loop not in p.cycles for p, loop in looped):
        notes.append(f"llvm-mca's model lacks instructions that {missing} of the loops use.")
    return cpu, notes


def _fill_in(looped: Sequence[tuple[Profile, Loop]], cpu: str) -> None:
    for profile, _ in looped:
        profile.cpu, profile.cycles, profile.fma_peak_shares = cpu, {}, {}
    peaks = {(p, loop): _peak_loop(p.width(loop)) for p, loop in looped}
    peak_cycles = _cycles([[loop] for loop in set(peaks.values())], cpu)
    bodies = {
        (p, loop): "\n".join(instruction.att for instruction in p.instructions(loop))
        for p, loop in looped
        if peaks[p, loop] in peak_cycles
    }
    batches: dict[int, list[str]] = {}
    for body in dict.fromkeys(bodies.values()):
        batches.setdefault(_iterations(body), []).append(body)
    cycles = _cycles(list(batches.values()), cpu)

    for (profile, loop), body in bodies.items():
        if cycles.get(body):
            profile.cycles[loop] = round(cycles[body], 1)
            if fmas := sum(instruction.is_fma for instruction in profile.instructions(loop)):
                least = fmas * peak_cycles[peaks[profile, loop]] / _PEAK_FMAS
                profile.fma_peak_shares[loop] = round(min(least / cycles[body], 1), 3)


def _peak_loop(width: str) -> str:
    return "\n".join(f"vfmadd231ps %{width}14,%{width}15,%{width}{i}" for i in range(_PEAK_FMAS))


def _iterations(body: str) -> int:
    """A power of two, so that loops of like length share a run of llvm-mca."""
    wanted = _SIMULATED_INSTRUCTIONS // (body.count("\n") + 1)
    return min(max(1 << max(wanted.bit_length() - 1, 0), 4), 16)


def _cycles(batches: Sequence[Sequence[str]], cpu: str) -> dict[str, float]:
    """Cycles per iteration. Taking one run from another twice as long removes the warm-up."""
    cycles = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [
            [pool.submit(_run, batch, times * _iterations(batch[0]), cpu) for times in (2, 1)]
            for batch in batches
        ]
        for long, short in ([run.result() for run in pair] for pair in runs):
            for body in long.keys() & short.keys():
                cycles[body] = (long[body] - short[body]) / _iterations(body)
    return cycles


def _run(bodies: Sequence[str], iterations: int, cpu: str) -> dict[str, int]:
    """Total cycles, for those of the loops that llvm-mca accepts."""
    command = [find_mca() or "llvm-mca", "-mtriple=x86_64-linux-gnu", f"-mcpu={cpu}"]
    command += [f"-iterations={iterations}", "-all-views=false", "-summary-view"]
    source = "".join(f"# LLVM-MCA-BEGIN\n{body}\n# LLVM-MCA-END\n" for body in bodies)
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    totals = re.findall(r"Total Cycles:\s+(\d+)", done.stdout)
    if len(totals) == len(bodies) and not re.search("error|not a recognized", done.stderr):
        return dict(zip(bodies, map(int, totals), strict=True))
    if len(bodies) == 1:
        return {}
    half = len(bodies) // 2
    return _run(bodies[:half], iterations, cpu) | _run(bodies[half:], iterations, cpu)
