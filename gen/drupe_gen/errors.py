"""The generator's one error type."""


class GenError(Exception):
    """A request cannot be met. The message says why and what to do."""


class OutOfRegisters(GenError):
    """An emitter asked for more vector registers than are free."""
