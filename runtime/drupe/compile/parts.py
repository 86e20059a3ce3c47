"""Selects the driver's code and the kernels that a model can need, on any CPU."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from drupe_gen import api, checkout, emit, listings, render
from drupe_gen.catalog import FAMILIES
from drupe_gen.families.operators import FOLD
from drupe_gen.isa import ISAS
from drupe_gen.model import Family, Kernel

from .needs import Needs
from .pruning import Driver, switched

_TABLES = "target/kernels"
_UNWINDING = ".cfi_sections .debug_frame\n"  # for debuggers only, so that stripping removes it
# The families that have a kernel for each member of an enum.
_KINDS = {"f32_eltwise": api.ELTWISE, "f32_binary": api.BINARY, "f32_ternary": api.TERNARY}
_KINDS |= {"f32_fold": FOLD, "f32_row_fold": FOLD}


def select(needs: Needs, own: Mapping[str, str], roots: Iterable[str]) -> dict[str, str]:
    """The files of driver/ and kernels/. `own` is C to add, and `roots` are the functions used."""
    root, roots = checkout.shipped_root(), list(roots)
    files = {**_rendered(root), **own}
    driver = Driver({path: switched(text, needs.switches) for path, text in files.items()})
    template = render.environment(Path(__file__).with_name("templates")).get_template(
        "left_out.h.j2"
    )
    left_out = template.render(algorithms=needs.algorithms_left_out, weights=needs.weights_left_out)
    driver.replace("base/left_out.h", left_out)

    # Only families that the reached code names are tabled, so a missed one is a compile error.
    reached = driver.reached(roots)
    words = {word for part in reached for word in part.words}
    named = [each for each in FAMILIES if not words.isdisjoint((f"->{each.name}", f".{each.name}"))]
    # The driver may choose a kind itself, besides those that the steps name.
    kinds = {
        *roots,
        *(word for part in reached if part.path.endswith(".c") for word in part.values),
    }
    families = [_narrowed(family, needs, kinds) for family in named]
    for path in (f"{_TABLES}.c", f"{_TABLES}.h"):
        template = render.environment(root / "templates").get_template(f"{path}.j2")
        driver.replace(path, template.render(families=FAMILIES, tabled=families, isas=ISAS))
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


def _narrowed(family: Family, needs: Needs, kinds: set[str]) -> Family:
    kept: dict[str, list[Kernel]] = {
        isa.name: [
            kernel
            for kernel in family.kernels(isa)
            if needs.may_call(family, kernel) and _kind(family, kernel) <= kinds
        ]
        for isa in ISAS
    }
    return replace(family, kernels=lambda isa: kept[isa.name])


def _kind(family: Family, kernel: Kernel) -> set[str]:
    """The enum constant that selects the kernel, if its family has a kernel for each."""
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
