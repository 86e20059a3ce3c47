"""Tells where a constant came from, so that graphs made of the same arrays can share its copies."""

from collections.abc import Hashable

from .ir import Array, Value


class Identity:
    """Equal for two views of the same elements. It keeps them alive, so no others come there."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self._key = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


def origin_of(value: Value) -> Hashable:
    assert value.data is not None
    return Identity(value.data) if value.origin is None else value.origin
