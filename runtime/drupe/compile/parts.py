"""Which of the driver and of the kernels a model can need, on any CPU."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from drupe_gen import api, checkout, emit, listings, render
from drupe_gen.catalog import FAMILIES
from drupe_gen.isa import ISAS
from drupe_gen.model import Family, Kernel

from .needs import Needs
from .pruning import Driver

_TABLES = "target/kernels"
_UNWINDING = ".cfi_sections .debug_frame\n"  # for debuggers only, so that stripping removes it
_LEFT_OUT = "compiled/left_out_kernels.h"
# The driver tests these tables for NULL, and then does without. Others get a trap in its place.
_OPTIONAL = ("convert", "f32_depthwise")
_MACRO_ARGUMENT = re.compile(r"\b[A-Z_]+\((\w+)")  # which the macro may use as a member's name
_KINDS = {"f32_eltwise": api.ELTWISE, "f32_binary": api.BINARY, "f32_ternary": api.TERNARY}
# The driver may choose a kind itself. One that it only tests for needs no kernel.
_CHOSEN_KIND = re.compile(r"(?<![=!]= )(?<!case )\bDRUPE_(?:ELTWISE|BINARY|TERNARY)_\w+")


def select(needs: Needs, own: Mapping[str, str], roots: Iterable[str]) -> dict[str, str]:
    """The files of driver/ and kernels/. `own` is C to add, and `roots` are the functions used."""
    root, roots = checkout.shipped_root(), list(roots)
    driver = Driver({**_rendered(root), **own})
    driver.stub(needs.stub_for)
    reached = driver.reached(roots)
    words = {word for part in reached for word in part.words}
    words |= {f"->{word}" for part in reached for word in _MACRO_ARGUMENT.findall(part.text)}
    kinds = {
        kind
        for part in reached
        for kind in _CHOSEN_KIND.findall(part.text)
        if part.path.endswith(".c")
    }
    families = [_narrowed(family, needs, words, kinds | set(roots)) for family in FAMILIES]
    for path in (f"{_TABLES}.c", f"{_TABLES}.h"):
        template = render.environment(root / "templates").get_template(f"{path}.j2")
        driver.replace(path, template.render(families=families, isas=ISAS))
    template = render.environment(Path(__file__).with_name("templates")).get_template(
        "left_out_kernels.h.j2"
    )
    driver.replace(_LEFT_OUT, template.render(left_out=_left_out(families)))
    files = driver.pruned(driver.reached(roots))
    return {f"driver/{path}": text for path, text in files.items()} | _listings(root, families)


@cache
def _rendered(root: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        paths = render.render(root / "templates", Path(folder), lambda name: _TABLES not in name)
        files = {str(p.relative_to(folder)): p.read_text(encoding="utf-8") for p in paths}
    # The model's own functions are all that its library exports.
    header = files.pop("include/drupe.h")
    return files | {"drupe.h": re.sub(r"(?m)^(#define DRUPE_API) .*", r"\1", header)}


def _narrowed(family: Family, needs: Needs, words: set[str], kinds: set[str]) -> Family:
    is_named = not words.isdisjoint((f"->{family.name}", f".{family.name}"))
    kept: dict[str, list[Kernel]] = {
        isa.name: [
            kernel
            for kernel in family.kernels(isa)
            if is_named and needs.may_call(family, kernel) and _kind(family, kernel) <= kinds
        ]
        for isa in ISAS
    }
    return replace(family, kernels=lambda isa: kept[isa.name])


def _left_out(kept: Iterable[Family]) -> list[tuple[int, str, tuple[int, ...]]]:
    """The lanes, family and index of each kernel that needs a trap."""
    return [
        (isa.lanes, whole.name, kernel.index)
        for whole, narrowed in zip(FAMILIES, kept, strict=True)
        for isa in ISAS
        for kernel in whole.kernels(isa)
        if whole.name not in _OPTIONAL and kernel not in narrowed.kernels(isa)
    ]


def _kind(family: Family, kernel: Kernel) -> set[str]:
    """The constant that stands for it, if it is one of the elementwise functions."""
    enum = _KINDS.get(family.name)
    return {enum.constant(enum.members[kernel.index[0]])} if enum else set()


def _listings(root: Path, families: Iterable[Family]) -> dict[str, str]:
    files = {}
    for family in families:
        for isa in ISAS:
            if kernels := family.kernels(isa):
                name = f"{family.name}_{isa.name}.S"
                listing = (root / "build" / name).read_text(encoding="utf-8")
                texts = (listings.kernel_text(listing, kernel.name) for kernel in kernels)
                files[f"kernels/{name}"] = emit.assembly_file([_UNWINDING, *texts])
    return files
