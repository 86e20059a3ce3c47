"""`drupe gen --get-peachpy`: unpacks Debian's build of PeachPy into the user's cache."""

from pathlib import Path

from . import debian
from .cache import installing, peachpy_folder

_PACKAGES = {  # by their places in Debian's archive, with their SHA-256
    "pool/main/p/python-peachpy/python3-peachpy_0.0~git20211013.257881e-1.1_amd64.deb": (
        "cbe72d5556a693db991beb6b4829551a4f35ab9c45c24f90d942984944af3b10"
    ),
    "pool/main/s/six/python3-six_1.16.0-4_all.deb": (
        "fd189e9cecbcf17a1fc20aec30055c8afa9c1eec00cd6e7ab385087a2ab3b0d3"
    ),
}
_MODULES = "./usr/lib/python3/dist-packages/"


def fetch() -> Path:
    if not peachpy_folder().is_dir():
        with installing(peachpy_folder()) as folder:
            for place, checksum in _PACKAGES.items():
                for name, content in debian.files_of(debian.download(place, checksum)):
                    if name.startswith(_MODULES) and name.endswith(".py"):
                        path = folder / name.removeprefix(_MODULES)
                        path.parent.mkdir(parents=True, exist_ok=True)
                        path.write_bytes(content)
    return peachpy_folder()
