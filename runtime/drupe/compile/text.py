"""Makes any name from a model safe to print in C."""

import json
import re
import textwrap
from collections.abc import Container


def quoted(name: str) -> str:
    """The name in quotes, in ASCII and on one line."""
    return json.dumps(name)


def comment(text: str) -> str:
    """Escapes whatever in ASCII text would end a C comment, start one, or be a trigraph."""
    return re.sub(r"\*(?=/)|(?<=/)\*|(?<=\?)\?", lambda found: f"\\u{ord(found[0]):04x}", text)


def string(name: str) -> str:
    """The name as a C string literal."""
    data = name.encode(errors="replace")
    plain = (32 <= byte < 127 and byte not in b'"\\?' for byte in data)
    return (
        '"'
        + "".join(chr(b) if ok else f"\\{b:03o}" for b, ok in zip(data, plain, strict=True))
        + '"'
    )


def identifier(name: str, taken: Container[str], otherwise: str) -> str:
    """The name as letters, digits and single underscores. `taken` has used ones, in upper case."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", name))[:48].rstrip("_") or otherwise
    found, count = stem, 1
    while found.upper() in taken:
        count += 1
        found = f"{stem}_{count}"
    return found


def wrapped(code: str, indent: int) -> str:
    """Breaks C into lines after commas. It must hold no string with a comma and a space."""
    glued = re.sub(r"\b(ARG|AT)\([^()]*\)|(?<!,) ", lambda found: found[0].replace(" ", "\0"), code)
    lines = textwrap.wrap(glued, 100 - indent, break_long_words=False, break_on_hyphens=False)
    return f"\n{' ' * indent}".join(lines).replace("\0", " ")
