"""The exceptions that Drupe raises. A failed allocation is Python's own MemoryError."""


class Error(Exception):
    """The base of Drupe's errors."""

    __module__ = "drupe"


class InvalidArgument(Error, ValueError):
    """The request is wrong."""

    __module__ = "drupe"


class Unsupported(Error, NotImplementedError):
    """The request is valid, and not offered."""

    __module__ = "drupe"


class FallbackWarning(UserWarning):
    """A model spends most of a call on operators that run outside the library."""

    __module__ = "drupe"
