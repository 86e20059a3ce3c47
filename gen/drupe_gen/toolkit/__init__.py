"""Kernels for other people's builds: assembly and a header, with no library behind them.

>>> from drupe_gen.toolkit import Gemm, generate
>>> generate(Gemm(rows=6, columns=16, isa="avx2", epilogue=("bias",))).write("kernels")
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from .. import listings
from ..checkout import shipped_root
from ..emit import assembly_file, emit_kernel, require_peachpy
from ..errors import GenError
from ..model import Kernel
from ..review.registers import REGISTERS
from ..specs import Gemm, MatMul
from ..steps import Custom, Eltwise
from . import dispatch
from .headers import header
from .recipes import Recipe, recipe_for
from .spelling import parse, record

__all__ = ["Custom", "Eltwise", "Epilogue", "Gemm", "GenError", "MatMul", "Standalone", "generate"]

Epilogue = Literal["bias", "sum", "clip"]

# Intel syntax or C would take a symbol of such a name for something else.
_RESERVED = re.compile(
    r"(?:[xyz]mm|[dqftom])?word|t?byte|ptr|offset|short|near|far|flat|and|or|xor|not|mod|sh[lr]"
    r"|eq|ne|[lg][te]|[re]ip|[c-gs]s|st|(?:mm|[cd]r)\d+|int|long|char|float|double|void|const"
    r"|if|else|for|do|while|switch|case|default|return|static|struct|enum|union|args"
)


@dataclass(frozen=True)
class Standalone:
    """The function `void name(const args *)`, for GNU as or clang, and its C and C++ header."""

    name: str
    assembly: str
    header: str
    source: str = ""  # for any CPU: the C that chooses among the assembly's functions and its own

    def write(self, folder: str | os.PathLike[str]) -> tuple[Path, ...]:
        """Writes NAME.S, NAME.h and any NAME_dispatch.c, and returns their paths in that order."""
        texts = {".S": self.assembly, ".h": self.header, "_dispatch.c": self.source}
        files = {Path(folder, self.name + end): text for end, text in texts.items() if text}
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            for path, text in files.items():
                path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise GenError(f"cannot write to {error.filename}: {error.strerror}") from None
        return tuple(files)


@dataclass(frozen=True)
class _Renamed(Kernel):
    @property
    def name(self) -> str:
        return self.stem


def generate(
    spec: Gemm | MatMul | str,
    *,
    name: str | None = None,
    custom: Mapping[str, Custom] | None = None,
) -> Standalone:
    """A kernel under the symbol `name`, or a GenError. Only the library's own need no PeachPy.

    A string is the name of one of the library's kernels, of any other tile or of a whole product,
    with options after commas: "f32_gemm_4x24_avx2,unroll=2,epilogue=bias+clip,name=my_gemm".
    Its epilogue may name the steps of `custom`.
    """
    if not isinstance(spec, Gemm | MatMul | str):
        raise GenError(f"spec must be a Gemm, a MatMul or a string, not {type(spec).__name__}")
    wanted, named = parse(spec, custom) if isinstance(spec, str) else (spec, None)
    recipe = recipe_for(wanted)
    name = next(choice for choice in (name, named, recipe.kernel.name) if choice is not None)
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise GenError(f"name must be a C identifier of at most 100 characters, not {name!r}")
    if name.lower() in REGISTERS or _RESERVED.fullmatch(name.lower()):
        raise GenError(f"name cannot be {name!r}, which the assembler or C reserves")
    source = dispatch.source(recipe, name) if recipe.variants else ""
    kernels = {f"{name}_{suffix}": each for suffix, each in recipe.variants.items()}
    text = assembly_file(
        _shipped(each, symbol, bool(kernels)) or _emitted(each, symbol, bool(kernels))
        for symbol, each in (kernels or {name: recipe}).items()
    )
    # `cc -c NAME.S` runs the preprocessor, which could take a comment for a directive.
    text = re.sub(r"^( *)# (.*)", r"\1/* \2 */", text, flags=re.MULTILINE)
    text = text.replace("\n", f"\n{record(recipe.spec)}\n", 1)
    return Standalone(name, text, header(recipe, name), source)


def _shipped(recipe: Recipe, name: str, hidden: bool) -> str:
    """A kernel of the catalogue, from its listing; nothing if that is not up to date."""
    if not recipe.is_in_catalog:
        return ""
    known, file = recipe.kernel.name, f"{recipe.family.name}_{recipe.kernel.isa.name}.S"
    listing = listings.up_to_date(shipped_root() / "build", [file]).get(file, "")
    text = listings.kernel_text(listing, known)
    return (text if hidden else text.replace(f".hidden {known}\n", "")).replace(known, name)


def _emitted(recipe: Recipe, name: str, hidden: bool) -> str:
    require_peachpy("a kernel that is not one of `drupe kernels`")
    kernel = replace(_Renamed(**vars(recipe.kernel)), stem=name)
    return emit_kernel(recipe.family, kernel, hidden=hidden)
