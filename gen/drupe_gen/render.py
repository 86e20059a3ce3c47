"""Renders the C driver from `templates/`."""

from collections.abc import Callable
from pathlib import Path

import jinja2

from . import api
from .catalog import FAMILIES
from .dtypes import DTYPES
from .eltwise import KINDS, Kind
from .errors import GenError
from .gradients import gradient_in_c
from .isa import ISAS
from .winograd import LINE_TRANSFORMS, TRANSFORMS

_SOURCES = (".c", ".h", ".c.j2", ".h.j2")


def environment(templates: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(templates),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def driver_environment(templates: Path) -> jinja2.Environment:
    """With the tables that the driver's templates read."""
    driver = environment(templates)
    public = driver.list_templates(filter_func=lambda name: Path(name).name == "public.h")
    driver.globals.update(
        api=api,
        dtypes=DTYPES,
        eltwise_kinds=_eltwise_kinds(),
        gradient_in_c=gradient_in_c,
        families=FAMILIES,
        tabled=FAMILIES,  # those in the kernel tables, of which a compiled model has fewer
        isas=ISAS,
        public_parts=sorted(public, key=lambda name: not name.startswith("ops/")),
        winograd_transforms=TRANSFORMS,
        winograd_line_transforms=LINE_TRANSFORMS,
    )
    return driver


def render(templates: Path, out: Path, wanted: Callable[[str], bool] = bool) -> list[Path]:
    """Writes the `wanted` files under `out`: each `NAME.j2` rendered, and plain C as it is.

    A folder's `public.h` is its part of drupe.h. A file that would not change keeps its date.
    """
    driver = driver_environment(templates)
    names = driver.list_templates(filter_func=lambda name: name.endswith(_SOURCES))
    rendered = []
    for name in names:
        if Path(name).name == "public.h" or not wanted(name):
            continue
        path = out / name.removesuffix(".j2")
        if name.endswith(".j2"):
            text = driver.get_template(name).render()
        else:
            text = (templates / name).read_text(encoding="utf-8")
        if not path.is_file() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        rendered.append(path)
    for left_over in {*out.rglob("*.[ch]")} - {*rendered}:
        left_over.unlink()
    return rendered


def _eltwise_kinds() -> list[Kind]:
    for kind in KINDS.values():
        if not kind.twin:
            raise GenError(
                f"the eltwise kind {kind.name} has no portable twin. Give its Kind in "
                'gen/drupe_gen/eltwise.py a C expression in x, alpha and beta: twin="x * alpha"'
            )
    return list(KINDS.values())
