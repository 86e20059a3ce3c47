"""Makes ONNX Runtime's own option classes show the calls that change a model's results.

They keep those in C++, where nothing can read them back, so a session would silently run the file
as it is. Each such method is wrapped to note its arguments, and works as before.
"""

import sys
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

_Options = TypeVar("_Options")
_Call = tuple[str, tuple[Any, ...]]  # a method's name, and its arguments
_METHODS = {
    "SessionOptions": (
        "add_initializer",
        "add_external_initializers",
        "add_external_initializers_from_files_in_memory",
        "add_free_dimension_override_by_name",
        "add_free_dimension_override_by_denotation",
    ),
    "RunOptions": ("add_active_adapter",),
}
_calls: WeakKeyDictionary[Any, list[_Call]] = WeakKeyDictionary()


def watch() -> None:
    """Does nothing until the program has imported ONNX Runtime."""
    for class_name, names in _METHODS.items():
        theirs = getattr(sys.modules.get("onnxruntime"), class_name, None)
        if getattr(theirs, "__module__", "").startswith("onnxruntime."):
            for name in names:
                with suppress(AttributeError):  # an older version lacks some
                    _note_calls(theirs, name)


def _note_calls(theirs: Any, name: str) -> None:
    original = getattr(theirs, name)

    def noted(self: Any, *arguments: Any) -> None:
        original(self, *arguments)
        _calls.setdefault(self, []).append((name, arguments))

    if original.__module__ != __name__:
        noted.__doc__ = original.__doc__
        setattr(theirs, name, noted)


def as_ours(options: Any, ours: type[_Options]) -> _Options:
    """Options of Drupe's class, on which the same calls have been made."""
    if isinstance(options, ours):
        return options
    twin = ours()
    calls: list[_Call] = []
    with suppress(TypeError):  # a stand-in that cannot be a key has made no such call
        calls = _calls.get(options, calls)
    for name, arguments in calls:
        getattr(twin, name)(*arguments)
    return twin
