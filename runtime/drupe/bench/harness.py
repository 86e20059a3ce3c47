"""Measures one case: builds the contenders, checks their results, then times them."""

import gc
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Error
from . import sides
from .cases import Case, Contender
from .placement import keep_workers_apart
from .records import Result
from .timing import race, speedup


class WrongResult(Error):
    """Two sides disagree, so their times would mean nothing."""


def measure(case: Case, peer: str | None, threads: int, seconds: float) -> Result:
    inputs = case.inputs()
    own = sides.contenders("own", case, inputs, threads)
    rivals = sides.contenders(peer, case, inputs, threads) if peer else []
    witnesses = [] if peer in sides.BASELINES else rivals
    if case.witness and (not witnesses or peer in sides.OWN_WAYS):
        witnesses = [*witnesses, sides.contenders(case.witness, case, inputs, threads)[0]]
    keep_workers_apart()
    check(case, own, witnesses, inputs)

    gc.disable()
    try:
        ours, *theirs = race([own, rivals] if rivals else [own], seconds)
    finally:
        gc.enable()
    work = (case.name, str(case.shape), case.flops, case.bytes)
    result = Result(*work, ours.seconds, ours.contender.label)
    if theirs:
        result.peer_seconds, result.peer_impl = theirs[0].seconds, theirs[0].contender.label
        result.ratio, result.spread = speedup(ours, theirs[0])
    if case.measures_memory:
        result.memory, result.peer_memory = result.seconds, result.peer_seconds
        result.seconds, result.peer_seconds = 0, None
    return result


def check(
    case: Case, own: Sequence[Contender], witnesses: Sequence[Contender], inputs: Mapping[str, Any]
) -> None:
    """Raises WrongResult unless all agree with each other and, with no witness, with NumPy."""
    ours = own[0].results()
    for witness in (*witnesses, *own[1:]):
        compare(case, ours, witness.results(), witness.label)
    if not witnesses:
        compare(case, ours, case.expected(inputs), "NumPy")


def compare(
    case: Case, ours: Mapping[str, NDArray[Any]], theirs: Mapping[str, NDArray[Any]], source: str
) -> None:
    where = f"{case.name} ({case.shape}): Drupe and {source} disagree on"
    if ours.keys() != theirs.keys():
        raise WrongResult(f"{where} the outputs: {sorted(ours)} and {sorted(theirs)}")
    for name, want in theirs.items():
        if ours[name].shape != want.shape:
            raise WrongResult(f"{where} the shape of {name}: {ours[name].shape} and {want.shape}")
        wide = np.promote_types(want.dtype, np.float32)  # narrow types would wrap or round
        want = want.astype(wide, copy=False)
        error, scale = _largest(ours[name].astype(wide, copy=False) - want), _largest(want)
        if not error <= case.tolerance(name) * scale < np.inf:
            raise WrongResult(f"{where} {name}, by {error:.3g} in values up to {scale:.3g}")


def _largest(array: NDArray[Any]) -> float:
    """The greatest magnitude, or NaN if there is one."""
    return float(np.maximum(array.max(), -array.min()))
