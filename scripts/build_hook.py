"""Builds the library while pip or hatchling makes a wheel."""

import os
import re
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]


class BuildLibrary(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path.insert(0, str(ROOT / "gen"))
        from drupe_gen import checkout
        from drupe_gen.compiler import Objects
        from drupe_gen.errors import GenError
        from drupe_gen.library import build_library

        try:
            for name in checkout.refresh(ROOT):
                print(f"drupe: build/{name} was not the generator's, and now is", file=sys.stderr)
            if version == "editable":
                checkout.build(ROOT)
                return
            # Built aside, so that making a wheel leaves the checkout's own library alone.
            self._folder = tempfile.TemporaryDirectory()  # removed when the hook is
            work = Path(self._folder.name)
            # Every object is made afresh, unless a cache was named on purpose.
            objects = None if os.environ.get("DRUPE_CACHE") else Objects(work / "obj")
            library = build_library(ROOT, work, work / "native", objects=objects)
        except GenError as error:
            sys.exit(f"drupe: {error}")

        # The listings and templates are for `drupe kernels`, `check`, `compile` and the like.
        shipped = [ROOT / "templates", ROOT / "build/manifest.json", *ROOT.glob("build/*.S")]
        included = build_data["force_include"]
        included[str(work / "native")] = "drupe/_native"
        for path in shipped:
            included[str(path)] = f"drupe/_native/{path.relative_to(ROOT)}"

        # cffi loads the library by its C interface, so one wheel serves every Python.
        build_data.update(pure_python=False, tag=f"py3-none-{_platform(library)}")


def _platform(library: Path) -> str:
    """The library needs only glibc, so it is manylinux from the newest version that it names."""
    plain = sysconfig.get_platform().replace("-", "_").replace(".", "_")
    minors = [int(minor) for minor in re.findall(rb"\0GLIBC_2\.(\d+)", library.read_bytes())]
    return plain.replace("linux", f"manylinux_2_{max(17, *minors)}") if minors else plain
