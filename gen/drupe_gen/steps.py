"""The steps of a standalone kernel's epilogue."""

import math
import re
import struct
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass
from itertools import groupby
from numbers import Real
from typing import Any, TypeAlias

from .eltwise import KINDS
from .errors import GenError


@dataclass(frozen=True)
class Eltwise:
    """A kind of drupe.Eltwise, with its alpha and beta built in. In a SPEC: "swish:1.702"."""

    kind: str
    alpha: float | None = None
    beta: float | None = None

    @property
    def parameters(self) -> tuple[float, float]:
        """Given or default, as f32."""
        if self.kind not in KINDS:
            raise GenError(f"no eltwise kind is called {self.kind!r}")
        declared = KINDS[self.kind]
        alpha = declared.alpha if self.alpha is None else self.alpha
        beta = declared.beta if self.beta is None else self.beta
        if alpha is None or beta is None:
            raise GenError(f"{self.kind} needs its alpha and beta, as in {self.kind}:2:3")
        alpha, beta = (as_f32(self.kind, value, self.kind == "clip") for value in (alpha, beta))
        if self.kind == "clip" and alpha > beta:
            raise GenError(f"clip's lower bound, {alpha}, is above its upper one, {beta}")
        if declared.divisor and alpha == 0:
            raise GenError(f"{self.kind} divides by alpha, which cannot be 0")
        if declared.divisor == "positive" and alpha < 0:
            raise GenError(f"{self.kind} needs a positive alpha, not {alpha}")
        return alpha, beta

    def __str__(self) -> str:
        if self.alpha is None and self.beta is None:
            return self.kind
        return ":".join(
            [self.kind, *(f"{value:.9g}".replace("+", "") for value in self.parameters)]
        )


@dataclass(frozen=True)
class Custom:
    """A step of your own. `emit(op, x)` changes the list of vector registers `x` in place.

    `formula` is the same function as a C expression in `double x`, which may call those of math.h.
    `drupe check` compares the two, and a kernel for any CPU runs it where there is no AVX2.
    """

    emit: Callable[[Any, list[Any]], None]
    formula: str | None = None

    def __str__(self) -> str:
        return "custom"


Step: TypeAlias = str | Eltwise | Custom  # a string names a part that arguments feed, such as bias


def as_f32(owner: str, value: object, may_be_infinite: bool = False) -> float:
    if isinstance(value, Real) and not isinstance(value, int):  # such as NumPy's scalars
        value = float(value)
    size = abs(value) if isinstance(value, int | float) else math.nan
    if size <= 3.4028234e38 or (may_be_infinite and size == math.inf):
        return float(struct.unpack("f", struct.pack("f", value))[0])
    raise GenError(f"{owner} takes a finite number that f32 holds, not {value!r}")


def split_steps(text: str) -> tuple[str, ...]:
    words = [word.strip() for word in re.split(r"(?<!\de)\+", text.lower())]
    return () if words in ([""], ["none"]) else tuple(words)


def checked_steps(
    given: object, parts: Sequence[str], owner: str, has_eltwise: bool = True
) -> tuple[Step, ...]:
    """In the order that they run. Parts that stand together take the order of `parts`."""
    if isinstance(given, str) or not isinstance(given, Collection):
        raise GenError(f"epilogue must be a collection such as ('bias',), not {given!r}")
    steps = [_step(step, parts, owner, has_eltwise) for step in given]
    if isinstance(given, Set):
        if sum(not isinstance(step, str) for step in steps) > 1:
            raise GenError("epilogue must be a list or a tuple: a set gives its steps no order")
        steps.sort(key=lambda step: 2 if step == "clip" else not isinstance(step, str))
    ordered: list[Step] = []
    for is_part, run in groupby(steps, lambda step: isinstance(step, str)):
        together = list(run)
        ordered += [part for part in parts if part in together] if is_part else together
    return tuple(ordered)


def _step(step: object, parts: Sequence[str], owner: str, has_eltwise: bool) -> Step:
    if isinstance(step, str) and step in parts:
        return step
    if has_eltwise and isinstance(step, str) and step.partition(":")[0].strip() in KINDS:
        kind, *numbers = (word.strip() for word in step.split(":"))
        try:
            step = Eltwise(kind, *map(float, numbers))
        except (ValueError, TypeError):
            raise GenError(f"{step!r} should be KIND, KIND:ALPHA or KIND:ALPHA:BETA") from None
    if has_eltwise and isinstance(step, Eltwise):
        _ = step.parameters
        return step
    if has_eltwise and isinstance(step, Custom):
        return step
    if has_eltwise and callable(step):
        return Custom(step)
    offered = ", ".join(parts) or "no steps"
    offered += f" and the eltwise kinds ({', '.join(KINDS)})" * has_eltwise
    raise GenError(f"{owner} has {offered}, not {step!r}")
