"""Makes the files of a compiled model, and writes them to its folder."""

import filecmp
import json
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import jinja2

from drupe_gen.library import C_FLAGS

from ..errors import InvalidArgument
from ..model.compiled import FORMAT, ONE_PROGRAM, VERSION
from ..model.model import Port
from . import parts, text
from .coverage import Coverage
from .inputs import Range
from .layout import ALIGNMENT, CompiledPort, Layout
from .needs import Needs
from .source import Source
from .specialize import Specializer

Files = dict[str, list[bytes]]  # each as its pieces, since the weights are large

_TEMPLATES = Path(__file__).with_name("templates")
_RECORD = ".drupe-files"  # lists what was written, which is all that a later run may replace
_RECORD_VERSION = 1
_EXPORTS = (
    *("model", "tensor", "observer", "create", "destroy", "call", "begin", "finish", "watch"),
    *("run", "run_list", "seed", "set_num_threads", "get_num_threads", "last_error", "description"),
)
# C's headers, and those that libc's include. A model's header of such a name would hide one.
_LIBC_HEADERS = (
    "alloca assert complex ctype endian errno features fenv float inttypes iso646 limits locale "
    "math memory pthread sched setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio "
    "stdlib stdnoreturn string strings tgmath threads time uchar unistd wchar wctype"
)
_FLAGS = (
    *(flag for flag in C_FLAGS if not flag.startswith(("-W", "-O", "-fcf"))),
    *("-ffunction-sections", "-fdata-sections", "-fno-asynchronous-unwind-tables"),
    *("-fno-align-jumps", "-fno-align-functions"),  # loops stay aligned
)
_LINK_FLAGS = ("-Wl,--gc-sections,-z,noexecstack,-z,nodelete",)
# Compiled with -Os: files that create and plan, files that a step enters once, the portable twins.
_SELDOM_RUN = re.compile(
    r"driver/(base|twins|target|primitive|window|compiled|ops/attention)/|driver/model/(?!runner|sequence)"
    r"|.*/(conv/forward|matmul|elementwise|operator|reduce|reorder|primitive)\.c"
    r"|.*(create|problem|choice|permissions|plan|views|windows|transposed|/(md|tags|equality|overlap|handles|chain))\.c"
)


def default_name(path: Path) -> str:
    name = text.identifier(path.stem, ("DRUPE", "COMPILED", "SPECIALIZED"), "model")
    return f"model_{name}" if name[0].isdecimal() or name in _LIBC_HEADERS.split() else name


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise InvalidArgument(
            f"the name {name!r} must be an identifier in C: a letter, then letters, digits or _"
        )
    if name in ("drupe", "compiled", "specialized"):
        raise InvalidArgument(f"the name {name!r} is taken by Drupe's own functions")


def files_of(
    name: str, coverage: Coverage, outputs: Sequence[Port], specialize: bool = False
) -> tuple[Files, Layout]:
    specializer = Specializer()
    if specialize:
        specializer.apply(each for found in coverage.attempts.values() for each in found)
    layout = Layout(coverage, outputs)
    source, head = Source(name, layout), _description(name, layout)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {
        f.__name__: f for f in (text.quoted, text.comment, text.string, text.wrapped)
    }
    templates.globals |= {"name": name, "flags": _FLAGS, "link_flags": _LINK_FLAGS}
    templates.globals |= {"source": source, "layout": layout, "weights_at": len(head)}

    def render(template: str, **more: object) -> str:
        return templates.get_template(f"{template}.j2").render(more)

    texts = {
        f"{name}.h": render("model.h"),
        f"{name}.c": render("model.c", stems=[*specializer.stems.values()]),
    }
    texts |= specializer.listings()
    own = {f"compiled/{p.name}": p.read_text(encoding="utf-8") for p in _TEMPLATES.glob("*.[ch]")}
    code = re.sub(r'/\*.*?\*/|"[^"]*"', "", texts[f"{name}.c"])
    roots = re.findall(r"\b(?:drupe|compiled|make|DRUPE)_\w+", code)
    clashes = re.compile(rf"\b{name}_({'|'.join(_EXPORTS)})\b")
    for path, content in parts.select(Needs(layout.steps), own, roots).items():
        texts[path] = clashes.sub(r"\g<0>_in_driver", content)
    texts["driver/compiled/weights.c"] = render("weights.c")
    lists = {
        kind: sorted(p for p in texts if p.endswith(end))
        for kind, end in (("sources", ".c"), ("listings", ".S"))
    }
    lists["for_size"] = [p for p in lists["sources"] if _SELDOM_RUN.match(p) or "/" not in p]
    lists["sources"] = [path for path in lists["sources"] if path not in lists["for_size"]]
    texts |= {path: render(path, **lists) for path in ("Makefile", "CMakeLists.txt")}
    texts[".gitignore"] = f"/objects/\n/lib{name}.so\n/lib{name}.a\n"
    files = {path: [content.encode()] for path, content in texts.items()}
    return files | {f"{name}.weights": [head, *layout.weights.blocks()]}, layout


def _description(name: str, layout: Layout) -> bytes:
    """The JSON that heads the weights' file, in the oldest version that can describe the model."""

    def listed(port: CompiledPort) -> list[object]:
        dims = port.dims and [dim[:2] if isinstance(dim, Range) else dim for dim in port.dims]
        return [port.name, port.dtype.name, dims]

    described = {
        "format": FORMAT,
        "version": ONE_PROGRAM if layout.is_fixed and len(layout.programs) == 1 else VERSION,
        "name": name,
        "inputs": [*map(listed, layout.inputs)],
        "outputs": [*map(listed, layout.outputs)],
        "steps": [[e.name, e.ops, e.kind, e.tensors, e.flops] for e in layout.events],
    }
    data = json.dumps(described).encode()
    return data + bytes(ALIGNMENT - len(data) % ALIGNMENT)


def check_target(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InvalidArgument(f"{out} is not a folder")


def write(files: Files, out: Path) -> None:
    """Replaces an earlier compiled model, and nothing else. An unchanged file keeps its date."""
    earlier = _recorded(out)
    for path in sorted(files.keys() - earlier - {".gitignore"}):
        if (out / path).exists():
            raise InvalidArgument(
                f"{out / path} is in the way, and is no compiled model's: name another folder"
            )
    if ".gitignore" not in earlier and (out / ".gitignore").exists():
        files = {path: pieces for path, pieces in files.items() if path != ".gitignore"}
    files = {**files, _RECORD: [_record(files)]}
    is_new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=out) as aside:  # so that a full disk spoils nothing
            _move_in(_written(files, Path(aside)), out)
    except BaseException:
        if is_new:
            shutil.rmtree(out, ignore_errors=True)
        raise
    for path in earlier - files.keys():
        _remove(out, path)


def _record(paths: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in (f"{FORMAT} {_RECORD_VERSION}", *sorted(paths))).encode()


def _recorded(out: Path) -> set[str]:
    """The paths that an earlier run wrote. A line that could lead out of the folder is ignored."""
    record = out / _RECORD
    lines = record.read_text(errors="replace").splitlines()[1:] if record.is_file() else []
    return {line for line in lines if re.fullmatch(r"(\w+/)*\w*(\.\w+)?", line) and line}


def _written(files: Files, aside: Path) -> dict[str, Path]:
    written = {path: aside / str(index) for index, path in enumerate(files)}
    for path, pieces in files.items():
        with written[path].open("wb") as file:
            file.writelines(pieces)
    return written


def _move_in(written: Mapping[str, Path], out: Path) -> None:
    for path, fresh in written.items():
        target = out / path
        if not (target.is_file() and filecmp.cmp(fresh, target, shallow=False)):
            target.parent.mkdir(parents=True, exist_ok=True)
            fresh.replace(target)


def _remove(out: Path, path: str) -> None:
    with suppress(OSError):
        (out / path).unlink()
        for folder in Path(path).parents[:-1]:
            (out / folder).rmdir()  # if that has left it empty
