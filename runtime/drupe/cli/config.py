"""`drupe config`."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drupe_gen import SONAME

from .. import __version__
from .._library import LIBRARY, PREFIX
from ..errors import InvalidArgument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="print the compiler's flags")
    parser.add_argument("--libs", action="store_true", help="print the linker's, with a run path")
    parser.add_argument("--pkg-config", action="store_true", help="print a pkg-config file")
    parser.add_argument(
        "--install",
        metavar="PREFIX",
        type=Path,
        help="copy the header, both libraries and the pkg-config and CMake files under PREFIX; "
        "other options then describe it",
    )


def _pkg_config(prefix: Path) -> str:
    escaped = str(prefix).replace(" ", "\\ ")
    return (
        f"prefix={escaped}\n"
        "includedir=${prefix}/include\n"
        "libdir=${prefix}/lib\n\n"
        "Name: drupe\n"
        "Description: Convolution and LSTM for x86 CPUs\n"
        f"Version: {__version__}\n"
        "Cflags: -I${includedir}\n"
        "Libs: -L${libdir} -Wl,-rpath,${libdir} -ldrupe\n"
        "Libs.private: -pthread -lm -ldl\n"
    )


def _install(prefix: Path) -> None:
    names = ("include/drupe.h", "lib/libdrupe.a", f"lib/{SONAME}")
    files = {name: Path(PREFIX, name).read_bytes() for name in names}
    files["lib/pkgconfig/drupe.pc"] = os.fsencode(_pkg_config(prefix))
    for template in Path(__file__).with_name("cmake").iterdir():
        text = template.read_text(encoding="utf-8")
        for key, value in {
            "PYTHON": sys.executable,
            "SONAME": SONAME,
            "VERSION": __version__,
        }.items():
            text = text.replace(f"@{key}@", value)
        files[f"lib/cmake/drupe/{template.name}"] = os.fsencode(text)
    for name, content in files.items():
        with _replacing(prefix / name) as fresh:
            fresh.write_bytes(content)
    with _replacing(prefix / "lib" / Path(LIBRARY).name) as fresh:
        fresh.symlink_to(SONAME)


@contextmanager
def _replacing(target: Path) -> Iterator[Path]:
    """Made aside and renamed, as a running program may have the old library mapped."""
    target.parent.mkdir(parents=True, exist_ok=True)
    fresh = target.with_name(f"{target.name}.new")
    fresh.unlink(missing_ok=True)
    yield fresh
    fresh.replace(target)


def run(args: argparse.Namespace) -> int:
    if not (args.cflags or args.libs or args.pkg_config or args.install):
        raise InvalidArgument("config needs --cflags, --libs, --pkg-config or --install PREFIX")
    prefix = Path(PREFIX).resolve()
    if args.install:
        prefix = args.install.expanduser().resolve()
        _install(prefix)

    flags = [f"-I{prefix}/include"] if args.cflags else []
    if args.libs:
        flags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ldrupe"]
    if flags:
        print(shlex.join(flags))
    elif args.install and not args.pkg_config:
        print(f"installed drupe.h, both libraries, drupe.pc and the CMake package in {prefix}")
    if args.pkg_config:
        print(_pkg_config(prefix), end="")
    return 0
