"""Renders the C driver from `templates/`."""

from pathlib import Path

import jinja2

from . import api
from .catalog import FAMILIES
from .isa import ISAS
from .winograd import TRANSFORMS


def environment(templates: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(templates),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def render(templates: Path, out: Path) -> list[Path]:
    """Renders every `NAME.j2` to `out/NAME`. A file that would not change keeps its date."""
    driver = environment(templates)
    driver.globals.update(api=api, families=FAMILIES, isas=ISAS, winograd_transforms=TRANSFORMS)
    rendered = []
    for name in driver.list_templates(extensions=["j2"]):
        path = out / name.removesuffix(".j2")
        text = driver.get_template(name).render()
        if not path.is_file() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        rendered.append(path)
    return rendered
