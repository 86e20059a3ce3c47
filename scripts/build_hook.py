"""Builds the library while pip or hatchling makes a wheel."""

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
        from drupe_gen.errors import GenError
        from drupe_gen.library import build_library

        try:
            checkout.refresh(ROOT)
            if version == "editable":
                checkout.build(ROOT)
                return
            # Built aside, so that making a wheel leaves the checkout's own library alone.
            self._folder = tempfile.TemporaryDirectory()  # removed when the hook is
            work = Path(self._folder.name)
            build_library(ROOT, work, work / "native")
        except GenError as error:
            sys.exit(f"drupe: {error}")

        # The listings and templates are for `drupe kernels`, `show` and `diff`.
        shipped = [ROOT / "templates", ROOT / "build/manifest.json", *ROOT.glob("build/*.S")]
        included = build_data["force_include"]
        included[str(work / "native")] = "drupe/_native"
        for path in shipped:
            included[str(path)] = f"drupe/_native/{path.relative_to(ROOT)}"

        # cffi loads the library by its C interface, so one wheel serves every Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
