"""What a build system needs: custom steps from a file, and knowing when to generate again."""

import hashlib
import inspect
import os
import re
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..checkout import shipped_root
from ..emit import require_peachpy
from ..errors import GenError
from ..steps import Custom

_PACKAGE = Path(__file__).parents[1]
_MODULE = "drupe_custom_steps"


@contextmanager
def steps_in(file: Path) -> Iterator[dict[str, Custom]]:
    """Runs a Python file, and gives its `Custom`s and functions by name.

    Until the block ends it may import the modules beside it, and its faults become GenErrors.
    """
    if not file.is_file():
        raise GenError(f"there is no Python file {file}")
    require_peachpy("a custom step")
    folder = file.resolve().parent
    sys.path.insert(0, str(folder))
    # Cached bytecode would litter the user's sources, and miss a second edit in one second.
    was, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        names = runpy.run_path(str(folder / file.resolve().name), run_name=_MODULE)
        customs = {name: each for name, each in names.items() if isinstance(each, Custom)}
        # A function stands for the Custom that adds its formula.
        wrapped = {custom.emit: custom for custom in customs.values()}
        yield customs | {
            name: wrapped.get(each, Custom(each))
            for name, each in names.items()
            if inspect.isfunction(each) and not each.__module__.startswith("drupe_gen.")
        }
    except GenError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
        own = [frame for frame in own if not Path(frame.filename).is_relative_to(_PACKAGE)]
        place = f"{own[-1].filename}:{own[-1].lineno}" if own else file
        raise GenError(f"{place}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = was


def write_depfile(path: Path, target: Path, custom: Iterable[Path]) -> None:
    """A rule for Make or Ninja: `target` depends on those files and on every imported module."""
    files = {getattr(module, "__file__", None) for module in [*sys.modules.values()]}
    found = {os.path.abspath(file) for file in (*files, *custom) if file and os.path.isfile(file)}
    names = [_escaped(file) for file in sorted(found)]
    # Each is a target too, so that Make goes on if one has been deleted.
    rules = [f"{_escaped(str(target))}: {' '.join(names)}", *(f"{name}:" for name in names)]
    path.write_bytes(os.fsencode("\n".join([*rules, ""])))


def write_stamp(path: Path, version: str) -> None:
    """Writes a hash of all that kernels are generated from, unless the file has it already.

    It goes by contents, since an installer may give a new release's files an old date.
    """
    root, digest = shipped_root(), hashlib.sha256()
    for file in (
        *sorted(_PACKAGE.rglob("*.py")),
        *sorted(_PACKAGE.glob("toolkit/*.j2")),
        *sorted(root.glob("templates/twins/*")),
        *sorted(root.glob("templates/base/*")),
        root / "build/manifest.json",
    ):
        digest.update(file.read_bytes())
    text = f"drupe {version} {digest.hexdigest()}\n".encode()
    if not path.is_file() or path.read_bytes() != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)


def _escaped(name: str) -> str:
    return re.sub(r"([ #])", r"\\\1", name).replace("$", "$$")
