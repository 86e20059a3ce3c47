"""The Bochs emulator, which runs the kernels that this CPU cannot."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .. import debian
from ..cache import cache_folder, installing
from ..errors import GenError

_RELEASE = "trixie"  # Debian 13, whose Bochs 3.0 is the first with BF16 and AVX-VNNI
_PACKAGES = ("bochs", "bochs-term", "bochsbios", "vgabios")
_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_CYLINDER = 16 * 63 * 512  # bytes; Bochs takes a disk of whole cylinders
_SETTINGS = """\
megs: 128
ata0-master: type=disk, path=disk, mode=flat
boot: disk
display_library: term
port_e9_hack: enabled=1
speaker: enabled=0
sound: driver=dummy
panic: action=fatal
log: log
"""
# Bochs 3.0 gets the upper half of this instruction's result wrong.
_TWO_ROUNDINGS = re.compile(r"vcvtne2ps2bf16 zmm(\d+), (zmm\d+), (zmm\d+)$", re.MULTILINE)
_BY_HALVES = r"""vmovups [rip + .Lhalves], \2
    vcvtneps2bf16 ymm\1, \3
    vmovups [rip + .Lhalves + 64], ymm\1
    vcvtneps2bf16 ymm\1, zmmword ptr [rip + .Lhalves]
    vmovups [rip + .Lhalves + 96], ymm\1
    vmovups zmm\1, [rip + .Lhalves + 64]"""


def for_emulation(listing: str) -> str:
    """The listing, with equivalents in place of what Bochs would run wrongly."""
    listing, count = _TWO_ROUNDINGS.subn(_BY_HALVES, listing)
    return f".lcomm .Lhalves, 128\n{listing}" if count else listing


def _home() -> Path:
    return cache_folder() / "bochs-3.0"


def fetch() -> Path:
    """Unpacks Bochs into the user's cache, with the libraries that it was built for."""
    if not _home().is_dir():
        with installing(_home()) as root:
            debian.unpack(_RELEASE, _PACKAGES, root)
    return _home()


def is_at_hand(*, needs_features: bool) -> bool:
    """Whether Bochs is there. The system's own may be old, and is used for plain AVX-512 only."""
    return _home().is_dir() or (not needs_features and shutil.which("bochs") is not None)


@dataclass(frozen=True)
class Bochs:
    command: tuple[str, ...]
    settings: str
    environment: dict[str, str]

    @classmethod
    def find(cls, *, needs_features: bool) -> "Bochs":
        if _home().is_dir():
            return cls._unpacked(_home())
        if is_at_hand(needs_features=needs_features):
            cpu = "cpu: model=corei7_skylake_x, reset_on_triple_fault=0\n"
            return cls(("bochs", "-rc", "commands"), cpu, {})
        raise GenError(
            "this CPU cannot run some of these kernels, and Bochs 3.0 is needed to emulate them: "
            "run `drupe check --get-bochs`, which needs no root"
        )

    @classmethod
    def _unpacked(cls, root: Path) -> "Bochs":
        libraries, share = root / _LIBRARIES, root / "usr/share"
        loader = (f"{libraries}/ld-linux-x86-64.so.2", "--library-path")
        return cls(
            (*loader, f"{libraries}:{libraries}/pulseaudio", f"{root}/usr/bin/bochs-bin"),
            "cpu: model=sapphire_rapids, reset_on_triple_fault=0\n"
            f'romimage: file="{share}/bochs/BIOS-bochs-latest", options=fastboot\n'
            f'vgaromimage: file="{share}/vgabios/vgabios.bin"\n',
            {"BXSHARE": f"{share}/bochs", "LTDL_LIBRARY_PATH": f"{libraries}/bochs/plugins"},
        )

    def boot(self, image: Path) -> str:
        """Boots a raw image, in its folder, and returns what it printed."""
        work = image.parent
        disk = image.rename(work / "disk")
        os.truncate(disk, (disk.stat().st_size // _CYLINDER + 1) * _CYLINDER)
        (work / "bochsrc").write_text(self.settings + _SETTINGS, encoding="utf-8")
        (work / "commands").write_text("continue\nquit\n")  # Bochs 2 starts in its debugger
        done = subprocess.run(
            [*self.command, "-q", "-unlock", "-f", "bochsrc"],
            cwd=work,
            env={**os.environ, **self.environment, "TERM": "dumb"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        return (done.stdout + done.stderr).decode(errors="replace")
