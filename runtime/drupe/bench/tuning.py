"""Searches for a convolution's fastest blocking, and writes the file that the driver reads."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import drupe

from .._library import check, ffi, lib, text_of
from ..errors import InvalidArgument
from ..primitives.primitive import Primitive
from .cases import Contender
from .harness import compare
from .kinds.layers import LayerCase, Task, own
from .runner import cpu_name
from .sides.own import bound
from .timing import race, speedup

LEAST_GAIN = 1.02  # below it, a win may be noise, and the planner's choice stays
CANDIDATES = {
    "vectors": (1, 2, 3, 4),
    "channels": (32, 64, 128, 256, 512, 1024, 2048),
    "pixels": (24, 48, 96, 192, 384, 768, 2048),
}

Sections = dict[str, dict[str, str]]  # for each CPU, the text after each key


@dataclass(frozen=True)
class Blocking:
    """0 leaves a choice to the planner."""

    vectors: int = 0
    pixels: int = 0
    channels: int = 0

    def __str__(self) -> str:
        return f"vectors {self.vectors}, pixels {self.pixels}, channels {self.channels}"


@dataclass(frozen=True)
class Outcome:
    key: str
    blocking: Blocking
    gain: float  # over the planner's choice
    tried: int


def passes(case: LayerCase) -> Iterator[tuple[str, str, Callable[[], Primitive]]]:
    """Those that have a blocking: the name, the output, and how to create it."""
    direct = replace(case, algorithm="direct")
    yield "forward", "dst", lambda: own.plan(direct)
    if case.task is Task.TRAINING:
        yield "backward data", "diff_src", lambda: drupe.ConvBackwardData(own.plan(direct))


def search(
    case: LayerCase, output: str, create: Callable[[], Primitive], seconds: float
) -> Outcome:
    """Varies one number at a time, then lets the winner meet the planner's choice afresh."""
    key, inputs = key_of(create()), case.inputs()
    memories: dict[str, drupe.Memory] = {}
    plans: dict[str, Contender] = {}
    blockings: dict[Contender, Blocking] = {}

    def contender(blocking: Blocking) -> Contender:
        """One for all the blockings that come to the same plan."""
        use(render({cpu_name(): {key: str(blocking)}}))
        primitive = create()
        plan = primitive.explain()
        if plan not in plans:
            plans[plan] = bound(case, inputs, [primitive], memories=memories)
            blockings[plans[plan]] = blocking
        return plans[plan]

    def result(runner: Contender) -> dict[str, Any]:
        memories[output].data[:] = float("nan")
        runner.run()
        return {output: memories[output].numpy().copy(order="K")}

    try:
        best = default = contender(Blocking())
        share = seconds / (len(CANDIDATES) + 1)
        for name, values in CANDIDATES.items():
            others = [contender(replace(blockings[best], **{name: value})) for value in values]
            best = race([list(dict.fromkeys([best, *others]))], share)[0].contender
    finally:
        use(None)
    if best is not default:
        compare(case, result(best), result(default), "its own default plan")
        gain, spread = speedup(*race([[best], [default]], share))
        if gain >= max(LEAST_GAIN, 1 + spread):
            return Outcome(key, blockings[best], gain, len(plans))
    return Outcome(key, Blocking(), 1.0, len(plans))


def key_of(primitive: Primitive) -> str:
    return text_of(lib.drupe_tuning_key, primitive._handle)


def use(text: str | None) -> None:
    """For the primitives that are created from now on."""
    check(lib.drupe_set_tuning(ffi.NULL if text is None else text.encode()))


def render(sections: Mapping[str, Mapping[str, str]]) -> str:
    lines = ["drupe-tuning 1"]
    for cpu, entries in sections.items():
        lines += ["", f"cpu {cpu}", *(f"{key}: {rest}" for key, rest in entries.items())]
    return "\n".join([*lines, "", "end", ""])


def read(path: Path) -> Sections:
    """What a file holds already. The driver's parser judges it, so this one can be lax."""
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
    if not text.strip():
        return {}
    try:
        use(text.replace("\0", "\x7f"))
    except drupe.Unsupported:  # it is whole, and holds other CPUs only
        pass
    except InvalidArgument as error:
        raise InvalidArgument(f"{path}: {error}; mend it, delete it or name another") from None
    finally:
        use(None)
    sections: Sections = {}
    for line in text.split("\n"):
        content = line.partition("#")[0].strip()
        if match := re.match(r"c\s*p\s*u\s*(.*)", content, re.IGNORECASE):
            entries = sections.setdefault(match[1], {})
        elif ":" in content:
            key = content.rpartition(":")[0]
            entries[key] = line.strip()[len(key) + 1 :].strip()
    return sections
