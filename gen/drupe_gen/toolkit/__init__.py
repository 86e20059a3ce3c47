"""Kernels for other people's builds: one assembly file and one header, with no library behind them.

>>> from drupe_gen.toolkit import Gemm, generate
>>> generate(Gemm(rows=6, columns=16, isa="avx2", epilogue=("bias",))).write("kernels")
"""

import difflib
import hashlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from .. import listings
from ..catalog import FAMILIES
from ..errors import GenError
from ..isa import ISAS, Isa
from ..model import Enum, Family, Kernel, Struct
from ..render import environment
from ..review.registers import REGISTERS

__all__ = ["Epilogue", "Gemm", "GenError", "Standalone", "generate"]

Epilogue = Literal["bias", "sum", "clip"]

_EPILOGUE: tuple[Epilogue, ...] = get_args(Epilogue)
_MAX_UNROLL = 16
_GEMM_NAME = re.compile(r"(\w+)_gemm_(\d{1,9})x(\d{1,9})_(\w+)", re.ASCII)
# Intel syntax or C would take a symbol of such a name for something else.
_RESERVED = re.compile(
    r"(?:[xyz]mm|[dqftom])?word|t?byte|ptr|offset|short|near|far|flat|and|or|xor|not|mod|sh[lr]"
    r"|eq|ne|[lg][te]|[re]ip|[c-gs]s|st|(?:mm|[cd]r)\d+|int|long|char|float|double|void|const"
    r"|if|else|for|do|while|switch|case|default|return|static|struct|enum|union|args"
)


@dataclass(frozen=True, kw_only=True)
class Gemm:
    """A batch-reduce GEMM kernel for one tile of the result."""

    rows: int
    columns: int  # a whole number of vectors: 8 columns each with avx2, and 16 with avx512
    isa: Literal["avx2", "avx512"]
    dtype: Literal["f32", "i32"] = "f32"
    unroll: int | None = None  # reduction steps in the hot loop; None is the library's choice
    epilogue: Collection[Epilogue] | None = None  # None is all that the dtype has


@dataclass(frozen=True)
class Standalone:
    """The function `void name(const args *)`, for GNU as or clang, and its C and C++ header."""

    name: str
    assembly: str
    header: str

    def write(self, folder: str | os.PathLike[str]) -> tuple[Path, Path]:
        """Writes NAME.S and NAME.h, making `folder` if need be, and returns their paths."""
        assembly, header = Path(folder, f"{self.name}.S"), Path(folder, f"{self.name}.h")
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            assembly.write_text(self.assembly, encoding="utf-8")
            header.write_text(self.header, encoding="utf-8")
        except OSError as error:
            raise GenError(f"cannot write to {error.filename}: {error.strerror}") from None
        return assembly, header


@dataclass(frozen=True)
class _Renamed(Kernel):
    @property
    def name(self) -> str:
        return self.stem


def generate(spec: Gemm | str, *, name: str | None = None) -> Standalone:
    """Emits a kernel under the symbol `name`. Raises GenError if it cannot, and needs PeachPy.

    A string is the name of one of the library's kernels or of any other tile, with options after
    commas: "f32_gemm_4x24_avx2,unroll=2,epilogue=bias+clip,name=my_gemm".
    """
    if not isinstance(spec, Gemm | str):
        raise GenError(f"spec must be a Gemm or a string, not {type(spec).__name__}")
    wanted, named = _parse(spec) if isinstance(spec, str) else (spec, None)
    family, kernel = _gemm_kernel(wanted) if isinstance(wanted, Gemm) else _library_kernel(wanted)
    name = next(choice for choice in (name, named, kernel.name) if choice is not None)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise GenError(f"name must be a C identifier of at most 100 characters, not {name!r}")
    if name.lower() in REGISTERS or _RESERVED.fullmatch(name.lower()):
        raise GenError(f"name cannot be {name!r}, which the assembler or C reserves")
    kernel = _Renamed(name, kernel.isa, kernel.index, kernel.options)
    text = listings.assembly_file([listings.emit_kernel(family, kernel, hidden=False)])
    # `cc -c NAME.S` runs the preprocessor, which could take a comment for a directive.
    text = re.sub(r"^( *)# (.*)", r"\1/* \2 */", text, flags=re.MULTILINE)
    return Standalone(name, text, _header(family, kernel, wanted))


def _parse(spec: str) -> tuple[Gemm | str, str | None]:
    kernel, *parts = (part.strip() for part in spec.split(","))
    match = _GEMM_NAME.fullmatch(kernel.lower())
    keys = ("unroll", "epilogue", "name") if match else ("name",)
    options: dict[str, Any] = {}
    for part in filter(None, parts):
        key, equals, value = (word.strip() for word in part.partition("="))
        key = key.lower()
        if key not in keys or not equals:
            hint = "; join an epilogue's parts with +" if key in _EPILOGUE else ""
            raise GenError(f"{kernel} takes {'=, '.join(keys)}=, not {part!r}{hint}")
        if key in options:
            raise GenError(f"{key} is given twice in {spec!r}")
        options[key] = value
    name = options.pop("name", None)
    if match is None:
        return kernel.lower(), name
    if re.fullmatch("[0-9]{1,9}", options.get("unroll", "")):
        options["unroll"] = int(options["unroll"])
    if "epilogue" in options:
        steps = [step.strip() for step in options["epilogue"].lower().split("+")]
        options["epilogue"] = () if steps in ([""], ["none"]) else tuple(steps)
    options.update(dtype=match[1], rows=int(match[2]), columns=int(match[3]), isa=match[4])
    return Gemm(**options), name


def _library_kernel(name: str) -> tuple[Family, Kernel]:
    known = {k.name: (f, k) for f in FAMILIES for isa in ISAS for k in f.kernels(isa)}
    if name not in known:
        near = difflib.get_close_matches(name, known, 1) or ["f32_gemm_6x16_avx2"]
        raise GenError(f"no kernel is called {name!r}; try {near[0]}, or see `drupe kernels`")
    return known[name]


def _gemm_kernel(gemm: Gemm) -> tuple[Family, Kernel]:
    isas: dict[str, Isa] = {isa.name: isa for isa in ISAS}
    for key, choices in (("isa", tuple(isas)), ("dtype", ("f32", "i32"))):
        if getattr(gemm, key) not in choices:
            raise GenError(f"{key} must be {' or '.join(choices)}, not {getattr(gemm, key)!r}")
    isa = isas[gemm.isa]
    for key in ("rows", "columns"):
        if type(value := getattr(gemm, key)) is not int or value < 1:
            raise GenError(f"{key} must be a positive integer, not {value!r}")
    if gemm.columns % isa.lanes:
        raise GenError(
            f"columns must be a multiple of {isa.lanes} with {isa.name}, not {gemm.columns}: "
            "round up, and give the remainder in the argument last_lanes"
        )
    unroll = gemm.unroll
    if unroll is not None and (type(unroll) is not int or not 1 <= unroll <= _MAX_UNROLL):
        raise GenError(f"unroll must be an integer from 1 to {_MAX_UNROLL}, not {unroll!r}")

    family = next(family for family in FAMILIES if family.name == f"{gemm.dtype}_gemm")
    vectors = gemm.columns // isa.lanes
    options = {"rows": gemm.rows, "vectors": vectors, "dtype": gemm.dtype, "unroll": unroll}
    stem = f"{family.name}_{gemm.rows}x{gemm.columns}"
    return family, Kernel(stem, isa, (gemm.rows, vectors), {**options, "epilogue": _epilogue(gemm)})


def _epilogue(gemm: Gemm) -> tuple[Epilogue, ...]:
    offered = tuple(step for step in _EPILOGUE if step != "clip" or gemm.dtype == "f32")
    if gemm.epilogue is None:
        return offered
    if isinstance(gemm.epilogue, str) or not isinstance(gemm.epilogue, Collection):
        raise GenError(f"epilogue must be a collection such as ('bias',), not {gemm.epilogue!r}")
    for step in gemm.epilogue:
        if step not in offered:
            hint = "; ReLU is clip with a lower bound of 0" if str(step) == "relu" else ""
            raise GenError(f"an {gemm.dtype} epilogue has {', '.join(offered)}, not {step!r}{hint}")
    return tuple(step for step in offered if step in gemm.epilogue)


def _header(family: Family, kernel: Kernel, wanted: Gemm | str) -> str:
    def prefixed(text: str) -> str:
        for prefix in {enum.prefix for other in FAMILIES for enum in other.enums}:
            text = re.sub(rf"\b{prefix}_", f"DRUPE_{prefix}_", text)
        return text

    # A contract that says "as f32_gemm" needs that one beside it.
    cited = [
        f for f in FAMILIES if f is not family and re.search(rf"\b{f.name}\b", family.contract)
    ]
    template = environment(Path(__file__).parent).get_template("kernel.h.j2")
    gemm = wanted if isinstance(wanted, Gemm) else None
    return template.render(
        kernel=kernel,
        family=family,
        cited=cited,
        gemm=gemm,
        ignored=[step for step in _EPILOGUE if gemm and step not in _epilogue(gemm)],
        guard=_guard,
        prefixed=prefixed,
    )


def _guard(declaration: Struct | Enum) -> str:
    digest = hashlib.sha256(repr(declaration).encode()).hexdigest()[:8]
    return f"DRUPE_{declaration.name}_{digest}".upper()
