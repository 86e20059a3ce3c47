"""How kernels are declared. Nothing here needs PeachPy, so a build from the listings can use it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from .errors import GenError
from .isa import Isa

_SIZES = {"float": 4, "double": 8}
_SIZES |= {f"{sign}int{8 * size}_t": size for size in (1, 2, 4, 8) for sign in ("", "u")}


@dataclass(frozen=True)
class Field:
    ctype: str
    name: str
    doc: str
    is_stride: bool = False

    @classmethod
    def stride(cls, name: str, doc: str) -> "Field":
        """A distance in bytes, of any sign and size. The checker takes it past 4 GB either way."""
        return cls("int64_t", name, doc, is_stride=True)

    @property
    def is_table(self) -> bool:
        """Of offsets in bytes, or of addresses. The checker treats its entries as strides."""
        return self.ctype == "const int64_t *" or self.ctype.count("*") == 2

    @property
    def size(self) -> int:
        if self.ctype.endswith("*"):
            return 8
        if self.ctype not in _SIZES:
            raise GenError(
                f"the field {self.name} has the type {self.ctype!r}, whose size is not known: "
                f"use a pointer, or one of {', '.join(_SIZES)}"
            )
        return _SIZES[self.ctype]


@dataclass(frozen=True)
class Struct:
    """A kernel's one argument. The C struct and the assembly's offsets both come from it."""

    name: str
    fields: tuple[Field, ...]

    def locate(self, name: str) -> tuple[int, int]:
        """The offset and size of a field."""
        offset = 0
        for member in self.fields:
            offset += -offset % member.size
            if member.name == name:
                return offset, member.size
            offset += member.size
        raise KeyError(f"{self.name} has no field {name}")


@dataclass(frozen=True)
class Enum:
    """C constants named PREFIX_MEMBER. Members count from 0, or are single bits if `flags`."""

    name: str
    prefix: str
    members: tuple[str, ...]
    flags: bool = False

    def value(self, member: str) -> int:
        index = self.members.index(member)
        return 1 << index if self.flags else index

    def constant(self, member: str) -> str:
        return f"{self.prefix}_{member.upper()}"


@dataclass(frozen=True)
class Kernel:
    """One function, `void name(const args *)`."""

    stem: str  # its name without the instruction set
    isa: Isa
    index: tuple[int, ...]  # its place in the family's table; its twin gets these numbers too
    options: Mapping[str, object] = field(default_factory=dict)  # keywords for the emitter
    features: tuple[str, ...] = ()  # of isa.FEATURES, that the CPU needs beside `isa`

    @property
    def name(self) -> str:
        return f"{self.stem}_{self.isa.name}"


@dataclass(frozen=True)
class Turns:
    """How often a loop can turn, for each turn of the loop around it, or for each call."""

    least: int = 0
    most: int = 3  # 3 stands for any number

    @property
    def required(self) -> range:
        """The counts that the checker must see it run."""
        return range(self.least, min(self.most, 3) + 1)


AT_LEAST_ONCE = Turns(least=1)
FIXED = Turns(least=1, most=0)  # the count is built into the kernel, so no argument can vary it

LoopTurns = Mapping[str, Turns]  # by label, as given to `asm.loop`; * in one matches anything


def at_least_once(*loops: str) -> dict[str, Turns]:
    return dict.fromkeys(loops, AT_LEAST_ONCE)


@dataclass(frozen=True)
class Family:
    """Kernels that share a contract, an emitter, a listing per instruction set and a twin.

    The driver finds a kernel at `backend->NAME[index...]`. The portable twin is the C function
    `NAME_twin(args, lanes, index...)` in `templates/twins/`.
    """

    name: str
    contract: str
    args: Struct
    emitter: str  # "module.function" under emit/kernels/, called as function(asm, **options)
    table: Mapping[str, int]  # the name and extent of each index
    kernels: Callable[[Isa], Iterable[Kernel]]
    enums: tuple[Enum, ...] = ()
    constants: Mapping[str, int] = field(default_factory=dict)  # that the driver needs too
    # The loops that the contract does not let run each of 0, 1, 2 and 3 turns.
    turns: LoopTurns | Callable[[Kernel], LoopTurns] = field(default_factory=dict)
