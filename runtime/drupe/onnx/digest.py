"""Tells one model from another. Saved calibrations hold the result, so it must never change.

hashlib is imported late: that is slow, and only calibration needs it.
"""

from collections.abc import Iterable
from io import BufferedIOBase

from .._forks import no_fork
from ..graph.ir import Array


def of_file(file: BufferedIOBase) -> bytes:
    with no_fork:
        import hashlib

    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()


def of_model(file_digest: bytes, external_data: Iterable[Array]) -> str:
    """The file's SHA-256. With external data: that of it and of each tensor's, by place."""
    with no_fork:
        import hashlib

    more = b"".join(hashlib.sha256(each.data).digest() for each in external_data)
    return hashlib.sha256(file_digest + more).hexdigest() if more else file_digest.hex()
