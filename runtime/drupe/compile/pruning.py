"""Cuts the driver's C down to the definitions that some functions can reach.

`switched` takes out what the model's switches turn off. The rest does not parse C. It splits a file
at its top level, and takes each word of a definition for a use of whatever has that name. So it may
keep too much, but not too little.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

_TOKEN = re.compile(
    r"""/\*.*?\*/ | //[^\n]* | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'
      | ^[ ]*\#(?:\\\n|/\*.*?\*/|[^\n])* | (?:->|\.)?\w+ | \S""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_REST_OF_LINE = re.compile(r"[ ]*(/\*.*?\*/)?[ ]*\n?", re.DOTALL)
_SWITCH = re.compile(r"^#ifndef WITHOUT_(\w+)\n([^#]*)(?:#else\n([^#]*))?#endif\n", re.MULTILINE)
_EXPLAINER = re.compile(r"(?<!#define )\bEXPLAINER\(\w+\)")
_TESTS = (["=", "="], ["!", "="])
_ANNOTATIONS = ("__attribute__", "_Alignas", "PRINTF_LIKE")
_STATIC = frozenset(("static", "INLINED"))
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


@dataclass(eq=False)
class Part:
    """A definition, a declaration or a directive, with the comment before it."""

    path: str
    text: str
    words: frozenset[str] = frozenset()  # a member's name keeps its "." or "->"
    values: frozenset[str] = frozenset()  # the words that it uses, not only compares with
    names: tuple[str, ...] = ()  # that it defines
    is_optional: bool = False  # whether it is dropped if nothing uses it
    is_always_used: bool = False  # whether it is kept whenever its file is
    body_at: int | None = None  # where a function's body starts, in `text`

    @property
    def is_local(self) -> bool:
        is_static = not _STATIC.isdisjoint(self.words)  # quicker than the test that settles it
        is_static = is_static and not _STATIC.isdisjoint(_tokens(self.text[: self.body_at]))
        return self.path.endswith(".c") and (is_static or "#define" in self.words)


def switched(text: str, is_kept: Mapping[str, bool]) -> str:
    """Resolves each `#ifndef WITHOUT_X` block. Such a block may hold no other directive."""
    text = text if is_kept["EXPLAIN"] else _EXPLAINER.sub("NULL", text)
    return _SWITCH.sub(lambda found: found[2] if is_kept[found[1]] else found[3] or "", text)


@lru_cache(maxsize=512)
def split(path: str, text: str) -> list[Part]:
    """A file's top-level parts, whose texts add up to the file."""
    parts, start, depth = [], 0, 0
    tokens: list[str] = []
    top: list[str] = []  # the tokens outside all brackets, and the outermost brackets
    body_at = None
    for match in _TOKEN.finditer(text):
        token = match[0].lstrip()
        if token.startswith(("/*", "//")):
            continue
        if token.startswith("#") and tokens:
            tokens += _tokens(token[1:])
            continue
        tokens.append(token)
        if depth == 0 and token == "{" and top[-1:] == [")"] and "=" not in top:
            body_at = match.start() - start
        was, depth = depth, depth + _DEPTH.get(token, 0)
        if 0 in (was, depth):
            top.append(token)
        is_macro_call = top[1:] == ["(", ")"] and top[0].isupper() and top[0] not in _ANNOTATIONS
        is_macro_call = is_macro_call and text[match.end()] in "\n;"
        if depth == 0 and (token[0] in "#;" or is_macro_call or (body_at and token == "}")):
            end = _REST_OF_LINE.match(text, match.end()).end()  # type: ignore[union-attr]
            part = Part(path, text[start:end], frozenset(tokens), _values(tokens), body_at=body_at)
            parts.append(_classified(part, tokens, top, text))
            start, tokens, top, body_at = end, [], [], None
    return [*parts, Part(path, text[start:])]


def _values(tokens: list[str]) -> frozenset[str]:
    triples = zip(["", "", *tokens], ["", *tokens], tokens, strict=False)
    return frozenset(
        word for *before, word in triples if before not in _TESTS and before[1] != "case"
    )


def _tokens(text: str) -> list[str]:
    return [token for token in _TOKEN.findall(text) if not token.startswith("/*")]


def _classified(part: Part, tokens: list[str], top: list[str], file: str) -> Part:
    if macro := re.match(r"#\s*define\s+(\w+)(.*)", top[0], re.DOTALL):
        part.names, part.words = (macro[1],), frozenset(["#define", *_tokens(macro[2])])
        part.values = part.words
    elif top[1:] == ["(", ")"]:  # a macro that defines functions, named after its first argument
        part.names = tuple(tokens[2] + end for end in ["", *re.findall(r"##\s*(\w+)", file)])
        part.is_always_used = True
    elif part.body_at or "=" in top:
        declarator = top[: top.index("=" if "=" in top else "{")]
        names = [word for word in declarator if word.isidentifier() and word not in _ANNOTATIONS]
        part.names = (names[-1],)
        part.is_always_used = "constructor" in part.words or "," in top
        part.is_optional = part.path.endswith(".c")
    return part


class Driver:
    """Rendered C, by path."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.files = {path: [*split(path, text)] for path, text in files.items()}

    def replace(self, path: str, text: str) -> None:
        self.files[path] = [*split(path, text)]

    def reached(self, roots: Iterable[str]) -> set[Part]:
        defined: dict[tuple[str, str], list[Part]] = defaultdict(list)
        for part in (part for parts in self.files.values() for part in parts):
            for name in part.names:
                defined[part.path if part.is_local else "", name].append(part)
        found: set[Part] = set()
        opened: set[str] = set()
        pending = [part for name in roots for part in defined["", name]]
        while pending:
            part = pending.pop()
            if part in found:
                continue
            found.add(part)
            for word in part.words:
                pending += defined.get((part.path, word)) or defined.get(("", word), ())
            if part.path not in opened:
                opened.add(part.path)
                pending += (each for each in self.files[part.path] if each.is_always_used)
        return found

    def pruned(self, reached: set[Part]) -> dict[str, str]:
        """The files that hold those parts, with what they include."""
        kept = {}
        pending = [part.path for part in reached if part.path.endswith(".c")]
        while pending:
            if (path := pending.pop()) not in kept:
                parts = (p for p in self.files[path] if p in reached or not p.is_optional)
                kept[path] = re.sub(r"\n{3,}", "\n\n", "".join(part.text for part in parts))
                pending += self._included(kept[path])
        return dict(sorted(kept.items()))

    def _included(self, text: str) -> Iterator[str]:
        return (name for name in re.findall(r'#include "(.+)"', text) if name in self.files)
