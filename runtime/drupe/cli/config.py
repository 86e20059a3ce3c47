"""`drupe config`."""

import argparse
import os
import shlex
import shutil
from pathlib import Path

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
        help="copy drupe.h, libdrupe.so and drupe.pc under PREFIX; other options then describe it",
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
    )


def _install(prefix: Path) -> None:
    for source in (PREFIX / "include/drupe.h", LIBRARY):
        target = prefix / source.relative_to(PREFIX)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Copied aside and renamed, as a running program may have the old library mapped.
        os.replace(shutil.copy(source, target.with_suffix(".new")), target)
    (prefix / "lib/pkgconfig").mkdir(exist_ok=True)
    (prefix / "lib/pkgconfig/drupe.pc").write_text(_pkg_config(prefix), encoding="utf-8")


def run(args: argparse.Namespace) -> int:
    if not (args.cflags or args.libs or args.pkg_config or args.install):
        raise InvalidArgument("config needs --cflags, --libs, --pkg-config or --install PREFIX")
    prefix = PREFIX.resolve()
    if args.install:
        prefix = args.install.expanduser().resolve()
        _install(prefix)

    flags = [f"-I{prefix}/include"] if args.cflags else []
    if args.libs:
        flags += [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ldrupe"]
    if flags:
        print(shlex.join(flags))
    elif args.install and not args.pkg_config:
        print(f"installed include/drupe.h, lib/libdrupe.so and lib/pkgconfig/drupe.pc in {prefix}")
    if args.pkg_config:
        print(_pkg_config(prefix), end="")
    return 0
