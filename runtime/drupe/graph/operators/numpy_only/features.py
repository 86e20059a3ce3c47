"""The operators of ai.onnx.ml that prepare features, or turn labels into others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import Array
from ..record import Trait, computes

_KINDS = {"string": (object, "_Unused"), "int64": (np.int64, -1), "float": (np.float32, -0.0)}


@computes("ai.onnx.ml.ArrayFeatureExtractor", Trait.DECIDES)
def extract(x: Array, columns: Array) -> Any:
    return np.atleast_2d(x)[..., columns.ravel()]


@computes("ai.onnx.ml.Binarizer", Trait.DECIDES)
def binarise(x: Array, *, threshold: float = 0.0) -> Any:
    return x > threshold


@computes("ai.onnx.ml.Scaler", Trait.DECIDES)
def scale(x: Array, *, offset: Any = 0.0, scale: Any = 1.0) -> Any:
    return (x - np.float32(offset)) * np.float32(scale)


@computes("ai.onnx.ml.Normalizer", Trait.DECIDES)
def normalise(x: Array, *, norm: str = "MAX") -> Any:
    x = x.astype(np.float32)
    if norm == "MAX":
        size = x.max(-1, keepdims=True)
    else:
        size = np.linalg.norm(x, {"L1": 1, "L2": 2}[norm], -1, keepdims=True)
    return x / np.where(size == 0, 1, size)


@computes("ai.onnx.ml.Imputer", Trait.DECIDES)
def impute(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Any:
    old = replaced_value_float if imputed_value_floats else replaced_value_int64
    new = np.array(imputed_value_floats or imputed_value_int64s, x.dtype)
    return np.where(np.isnan(x) if np.isnan(old) else x == old, new, x)


@computes("ai.onnx.ml.FeatureVectorizer", Trait.DECIDES)
def join(*parts: Array, inputdimensions: Sequence[int]) -> Any:
    """Each part is cut or padded to its width."""
    y = np.zeros((len(np.atleast_2d(parts[0])), sum(inputdimensions)), np.float32)
    targets = np.split(y, np.cumsum(inputdimensions)[:-1], 1)
    for target, part in zip(targets, parts, strict=True):
        kept = part.reshape(len(y), -1)[:, : target.shape[1]]
        target[:, : kept.shape[1]] = kept
    return y


@computes("ai.onnx.ml.OneHotEncoder", Trait.DECIDES)
def one_hot(x: Array, *, cats_int64s: Any = (), cats_strings: Any = (), zeros: int = 1) -> Any:
    known = np.array(cats_strings, object) if cats_strings else np.array(cats_int64s)
    hits = x.astype(known.dtype)[..., None] == known
    if not (zeros or hits.any(-1).all()):
        raise ValueError("a value is in none of its categories")
    return hits


def _looked_up(x: Array, keys: Any, values: Any, default: Any, dtype: Any) -> Array:
    def key(value: Any) -> Any:
        return value if value == value else None  # NaN may be a key

    table = dict(zip(map(key, keys), values, strict=True))
    found = [table.get(key(each), default) for each in x.ravel().tolist()]
    return np.array(found, dtype).reshape(x.shape)


@computes("ai.onnx.ml.CategoryMapper", Trait.DECIDES)
def map_categories(
    x: Array,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Any:
    if x.dtype.kind == "i":
        return _looked_up(x, cats_int64s, cats_strings, default_string, object)
    return _looked_up(x, cats_strings, cats_int64s, default_int64, np.int64)


@computes("ai.onnx.ml.LabelEncoder", Trait.DECIDES)
def encode(x: Array, *, classes_strings: Sequence[str] = (), **given: Any) -> Any:
    if classes_strings:  # its first form
        numbers = range(len(classes_strings))
        return map_categories(x, cats_int64s=numbers, cats_strings=classes_strings, **given)

    def listed(side: str) -> Array:
        for kind, (dtype, _) in _KINDS.items():
            if f"{side}_{kind}s" in given:
                return np.array(given[f"{side}_{kind}s"], dtype)
        return np.asarray(given[f"{side}_tensor"])

    keys, values = listed("keys"), listed("values")
    kind = {"O": "string", "i": "int64", "f": "float"}[values.dtype.kind]
    default = given.get("default_tensor", given.get(f"default_{kind}", _KINDS[kind][1]))
    return _looked_up(x, keys.tolist(), values.tolist(), np.asarray(default).item(), values.dtype)


@computes("ai.onnx.ml.DictVectorizer", Trait.DECIDES)
def vectorise(
    items: Mapping[Any, Any], *, int64_vocabulary: Any = (), string_vocabulary: Any = ()
) -> Any:
    missing = "" if any(isinstance(value, str) for value in items.values()) else 0
    return np.array(
        [[items.get(k, missing) for k in int64_vocabulary or string_vocabulary]], object
    )


@computes("ai.onnx.ml.ZipMap", Trait.DECIDES)
def zip_map(x: Array, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Any:
    labels = classlabels_int64s or classlabels_strings
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()]
