"""Makes ONNX Runtime's own option classes show the calls that change a model's results.

They keep those in C++, where nothing can read them back, so a session would silently run the file
as it is. Each such method is wrapped to note its arguments, and works as before. Calls
that came before the wrapping cannot be repeated, so those that gave weights are found and refused.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import Unsupported

_Options = TypeVar("_Options")
_Call = tuple[str, tuple[Any, ...]]  # a method's name, and its arguments
_METHODS = {
    "SessionOptions": (
        "__init__",  # so that options whose whole life is known can be told from the others
        "add_initializer",
        "add_external_initializers",
        "add_external_initializers_from_files_in_memory",
        "add_free_dimension_override_by_name",
        "add_free_dimension_override_by_denotation",
    ),
    "RunOptions": ("add_active_adapter",),
}
_calls: WeakKeyDictionary[Any, list[_Call]] = WeakKeyDictionary()
# The model `t (float x) => (float x) {}`, of IR version 7 and opset 13.
_EMPTY_MODEL = bytes.fromhex(
    "0807 3a1d 120174 5a0b0a017812060a0408011200 620b0a017812060a0408011200 42040a00100d"
)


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


def refuse_unseen_weights(options: Any, names: Iterable[str]) -> None:
    """Raises if options that predate `watch` replace one of those initializers.

    ONNX Runtime refuses a name that is added twice, so each is tried on a copy of the options.
    """
    if not any(kind.__module__.startswith("onnxruntime.") for kind in type(options).__mro__):
        return
    if ("__init__", ()) in _calls.get(options, ()) or not (names := set(names)):
        return
    copy = _copy_of(options)
    value = sys.modules["onnxruntime"].OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32))
    for name in sorted(names):
        try:
            copy.add_initializer(name, value)
            copy.add_external_initializers([name], [value])
        except RuntimeError:
            raise Unsupported(
                f"the options replace {name!r}, but were filled in before drupe.onnx was first "
                "used, and cannot be read back. Use drupe.onnx.SessionOptions"
            ) from None


def _copy_of(options: Any) -> Any:
    """Only a session copies options. This one is never initialised, and makes no thread or file."""
    session_class = sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"].InferenceSession
    quiet = {"enable_profiling": False, "intra_op_num_threads": 1, "use_per_session_threads": True}
    before = {name: getattr(options, name) for name in quiet if hasattr(options, name)}
    try:
        for name in before:
            setattr(options, name, quiet[name])
        return session_class(options, _EMPTY_MODEL, False, False).session_options
    finally:
        for name, value in before.items():
            setattr(options, name, value)
