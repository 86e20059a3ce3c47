"""Downloads Debian's packages without root, and without touching the system's package lists."""

import getpass
import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import urllib.request
from collections.abc import Iterator, Sequence
from http.client import HTTPException
from pathlib import Path

from .errors import GenError

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_AR_HEADER, _LARGEST = 60, 16 << 20  # bytes


def _run(*command: str | Path) -> str:
    if shutil.which(command[0]) is None:
        raise GenError(f"fetching it needs Debian's {command[0]}, which was not found")
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise GenError(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout


def mirror() -> str:
    """The address of Debian's archive: DRUPE_DEBIAN_MIRROR, or the one that apt uses."""
    if named := os.environ.get("DRUPE_DEBIAN_MIRROR"):
        return named.rstrip("/")
    sources = _run("apt-get", "update", "--print-uris") if shutil.which("apt-get") else ""
    if found := re.search(r"^'(\S+/debian)/dists/", sources, re.MULTILINE):
        return found[1]
    raise GenError(
        "this system names no Debian mirror: put the address of one, "
        "which ends in /debian, in DRUPE_DEBIAN_MIRROR"
    )


def unpack(release: str, packages: Sequence[str], root: Path) -> None:
    """Unpacks the packages under `root`, with all that they need. apt checks the signatures."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for folder in ("lists/partial", "cache/archives/partial", "parts"):
            (work / folder).mkdir(parents=True)
        (work / "status").touch()
        source = f"deb [arch=amd64 signed-by={_KEYRING}] {mirror()} {release} main\n"
        (work / "sources.list").write_text(source, encoding="utf-8")
        settings = {
            "Dir::State::Lists": work / "lists",
            "Dir::State::status": work / "status",
            "Dir::Cache": work / "cache",
            "Dir::Etc::SourceList": work / "sources.list",
            "Dir::Etc::SourceParts": work / "parts",
            "Debug::NoLocking": 1,
            "APT::Sandbox::User": getpass.getuser(),
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        _run(*apt, "update", "--error-on=any")
        _run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
        for package in sorted(work.glob("cache/archives/*.deb")):
            _run("dpkg", "-x", package, root)


def download(place: str, checksum: str) -> bytes:
    """One file of the archive. Any mirror will do, since the checksum vouches for it."""
    address = f"{mirror()}/{place}"
    try:
        with urllib.request.urlopen(address, timeout=60) as response:
            content: bytes = response.read(_LARGEST)
    except (OSError, ValueError, HTTPException) as error:
        raise GenError(f"cannot download {address}: {error}") from None
    if hashlib.sha256(content).hexdigest() != checksum:
        raise GenError(f"{address} does not have the checksum that it should, and was not used")
    return content


def files_of(package: bytes) -> Iterator[tuple[str, bytes]]:
    """The paths and contents of a package's files. Its last `ar` member is a tar file of them."""
    start = package.index(b"data.tar") + _AR_HEADER
    with tarfile.open(fileobj=io.BytesIO(package[start:])) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name, file.read()
