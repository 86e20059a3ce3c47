"""The library words its errors for C. This puts Python's names in place of C's."""

import re
from collections.abc import Callable

_NUMPY = {"i32": ".astype(np.int32)", "f32": ".astype(np.float32)"}
_PHRASES: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"(?:the )?\b(sum|binary|depthwise) post-op(?! was left out)": lambda m: m[1].capitalize(),
    r"the eltwise kind ": "Eltwise ",
    r"DRUPE_(?:ALGORITHM|PRECISION)_([A-Z0-9]+)": lambda m: repr(m[1].lower()),
    r"^forward\b": "fwd",
    r"output_size(\[\d\]) of the resize": r"size\1",
    r"the padding of axis (\d+)": r"padding[\1]",
    r"to ([if]32(?: or f32)?) with drupe_cast_create": lambda m: (
        "with " + " or ".join(_NUMPY[dtype] for dtype in m[1].split(" or "))
    ),
    r"copy (\w+) with drupe_reorder to the layout that drupe_query_md gives": (
        r'pass drupe.reorder(\1, primitive.query_md("\1"))'
    ),
    r"\bdrupe_query_md\b": "query_md",
}


def in_python(message: bytes) -> str:
    text = message.decode(errors="replace")
    for phrase, replacement in _PHRASES.items():
        text = re.sub(phrase, replacement, text)
    return text
