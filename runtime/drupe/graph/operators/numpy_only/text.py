"""Operators on arrays of strings."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import Array
from ..record import add_forms, computes

add_forms(StringConcat=lambda a, b: a.astype(object) + b.astype(object))


@computes("RegexFullMatch")
def full_match(x: Array, *, pattern: str = "") -> Any:
    """The pattern is RE2's, in which \\w and the like are of ASCII."""
    if "[:" in pattern:
        raise NotImplementedError("classes such as [:alpha:] are not offered")
    matches = re.compile(pattern, re.ASCII).fullmatch
    return np.reshape([bool(matches(word)) for word in x.flat], x.shape)


@computes("StringSplit")
def split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> Any:
    def parts(text: str) -> list[str]:
        if not delimiter:
            return text.strip().split(None, maxsplit)
        return text.split(delimiter, maxsplit) if text else []

    rows = [parts(text) for text in x.flat]
    counts = [len(row) for row in rows]
    width = max(counts, default=0)
    table = np.array([row + [""] * (width - len(row)) for row in rows], object)
    return table.reshape(*x.shape, width), np.reshape(counts, x.shape)


@computes("StringNormalizer")
def normalise(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> Any:
    def by_letter(change: Any) -> Any:  # as C does it: a letter never becomes two
        return lambda word: "".join(c if len(new := change(c)) > 1 else new for c in word)

    changes = {"NONE": str, "LOWER": by_letter(str.lower), "UPPER": by_letter(str.upper)}
    key = changes["NONE" if is_case_sensitive else "LOWER"]
    dropped = {*map(key, stopwords)}
    kept = [changes[case_change_action](word) for word in x.flat if key(word) not in dropped]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


@computes("TfIdfVectorizer")
def count_grams(
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Any:
    pool = tuple(pool_int64s or pool_strings)
    if min_gram_length < 1 or not all(0 <= count <= len(pool) for count in ngram_counts):
        raise ValueError("min_gram_length must be positive, and ngram_counts within the pool")
    spans = enumerate(zip(ngram_counts, (*ngram_counts[1:], len(pool)), strict=True), 1)
    grams = [pool[at : at + n] for n, (start, end) in spans for at in range(start, end, n)]
    columns = dict(zip(grams, ngram_indexes, strict=True))
    rows = np.atleast_2d(x).tolist()
    y = np.zeros((len(rows), max(ngram_indexes) + 1), np.float32)
    for counts, row in zip(y, rows, strict=True):
        for n in range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1):
            for gap in range(1, min(max_skip_count, len(row)) + 2 if n > 1 else 2):
                for gram in zip(*(row[k * gap :] for k in range(n)), strict=False):
                    if gram in columns:
                        counts[columns[gram]] += 1
    if mode == "IDF":
        y = y.clip(0, 1)
    if weights and mode != "TF":
        y[:, ngram_indexes] *= weights
    return y.reshape(*x.shape[:-1], y.shape[1])
