"""Makes any name from a model safe to print in C."""

import json
import re
import textwrap
from collections.abc import Container


def quoted(name: str) -> str:
    """In ASCII, on one line."""
    return json.dumps(name)


def comment(text: str) -> str:
    """For ASCII text: nothing in it ends a comment, starts one, or is a trigraph."""
    return re.sub(r"\*(?=/)|(?<=/)\*|(?<=\?)\?", lambda found: f"\\u{ord(found[0]):04x}", text)


def string(name: str) -> str:
    """A literal."""
    data = name.encode(errors="replace")
    plain = (32 <= byte < 127 and byte not in b'"\\?' for byte in data)
    return (
        '"'
        + "".join(chr(b) if ok else f"\\{b:03o}" for b, ok in zip(data, plain, strict=True))
        + '"'
    )


def identifier(name: str, taken: Container[str], otherwise: str) -> str:
    """Letters, digits and single underscores. `taken` holds those in use, in upper case."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:48].rstrip("_") or otherwise
    found, count = stem, 1
    while found.upper() in taken:
        count += 1
        found = f"{stem}_{count}"
    return found


def wrapped(code: str, indent: int) -> str:
    """Broken after commas. The code must hold no string with a comma and a space in it."""
    glued = re.sub(r"\b(ARG|AT)\([^()]*\)|(?<!,) ", lambda found: found[0].replace(" ", "\0"), code)
    lines = textwrap.wrap(glued, 100 - indent, break_long_words=False, break_on_hyphens=False)
    return f"\n{' ' * indent}".join(lines).replace("\0", " ")
