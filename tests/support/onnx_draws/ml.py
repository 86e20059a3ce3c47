"""Recipes for the operators of ai.onnx.ml."""

import numpy as np

from .draw import F32, I64, TEXT, is_float, mapping, recipe
from .peers import like, pytorch

_ML = "ai.onnx.ml"
_WORDS = ["a", "b", "Ab", "é"]
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_LAST_OLD_TREES = 3  # opset 5 deprecates them, and ONNX Runtime has dropped them there
_MODES = ["BRANCH_" + each for each in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def _rows(d, features, **how):
    return d.data([d.number(1, 6), features], **how)


@recipe("ArrayFeatureExtractor", _ML, cases=6)
def extractor(d):
    shape = d.shape(1, 3)
    return d.data(shape), d.indices(shape[-1], d.shape(1, 2), False)


@recipe("Binarizer", _ML)
def binarizer(d):
    d.maybe("threshold", 0.5)
    return [d.data(d.shape(1), ties=True)]


@recipe("Normalizer", _ML, cases=8)
def normalizer(d):
    d.set(norm="MAX"), d.option("norm", "MAX", "L1", "L2")
    return [d.data(d.shape(1, 2), ties=True)]


@recipe("Scaler", _ML)
def scaler(d):
    shape = d.shape(1, 2)
    count = d.pick(1, shape[-1])
    d.set(offset=d.reals(count), scale=d.reals(count))
    return [d.data(shape)]


@recipe("Imputer", _ML)
def imputer(d):
    d.vary("T", F32, I64)
    x = _rows(d, 3, ties=True, special=True)
    if is_float(x.dtype):
        d.set(imputed_value_floats=d.reals(d.pick(1, 3)))
        d.set(replaced_value_float=d.pick(0.0, 0.5, np.nan))
    else:
        d.set(imputed_value_int64s=d.numbers(10, 20, d.pick(1, 3)))
        d.set(replaced_value_int64=d.number(0, 2))
    return [x]


@recipe("FeatureVectorizer", _ML, cases=5)
def features(d):
    widths = d.numbers(1, 4, d.number(1, 3))
    d.set(inputdimensions=[max(width + d.pick(0, 0, 1, -1), 1) for width in widths])
    rows = d.pick([], [3])
    return [d.data([*rows, width]) for width in widths]


@recipe("OneHotEncoder", _ML)
def one_hot(d):
    d.vary("T", F32, TEXT)
    x = d.data(d.shape(1, 2), ties=True)
    d.set(**{"cats_strings": _WORDS} if x.dtype == TEXT else {"cats_int64s": [1, -1, 0, 5]})
    if not d.option("zeros", 1, 0):
        x = d.rng.choice(next(v for k, v in d.attributes.items() if "cats" in k), x.shape)
    return [x]


def _other_way(d):
    """For the operators that turn text to integers, or integers to text."""
    if d.focus == "T2":
        d.types["T1"] = I64 if d.types["T2"] == TEXT else TEXT
    d.maybe("default_int64", 77), d.maybe("default_string", "none")
    return [d.data(d.shape(1, 2))]


@recipe("CategoryMapper", _ML)
def mapper(d):
    d.set(cats_strings=_WORDS, cats_int64s=[3, -1, 0, 5])
    return _other_way(d)


@recipe("LabelEncoder", _ML, cases=8)
def encoder(d):
    if d.version == 1:
        d.set(classes_strings=_WORDS)
        return _other_way(d)
    lists = {TEXT: "string", I64: "int64", F32: "float"}
    for variable in ("T1", "T2"):
        d.vary(variable, *[TEXT] if d.focus and d.types[d.focus] not in lists else lists)
    keys, values = (
        np.array(_WORDS if d.types[each] == TEXT else [2, -1, 0, 1], d.types[each])
        for each in ("T1", "T2")
    )
    if is_float(keys.dtype) and d.version >= 4 and d.chance():
        keys[0] = np.nan
    for side, array in (("keys", keys), ("values", values[::-1])):
        if array.dtype in lists and (d.version < 4 or d.chance(0.7)):
            d.set(**{f"{side}_{lists[array.dtype]}s": array.tolist()})
        else:
            d.set(**{f"{side}_tensor": array})
    default = np.array(["none" if values.dtype == TEXT else 77], values.dtype)
    if "values_tensor" in d.attributes:
        d.set(default_tensor=default)
    else:
        d.maybe(f"default_{lists[values.dtype]}", default.item())
    x = d.data(d.shape(1, 2), ties=True, special=True)
    if keys.dtype not in lists and keys.dtype.kind == "i":  # ONNX Runtime has no such keys
        d.results = like(d, [x], types={"T1": I64}, keys_tensor=keys.astype(I64))
    elif values.dtype not in lists and values.dtype.kind == "i":
        wide = {"values_tensor": values[::-1].astype(I64), "default_tensor": default.astype(I64)}
        d.results = [like(d, [x], **wide)[0].astype(values.dtype)]
    return [x]


@recipe("DictVectorizer", _ML)
def vectorizer(d):
    d.tie("T1", "T2")
    values = d.data([3]).tolist()
    has_words = d.dtype() == I64 or (d.dtype() != TEXT and d.chance())
    d.set(**{"string_vocabulary": _WORDS} if has_words else {"int64_vocabulary": [7, 3, 0, 5]})
    items = dict(zip(["b", "é", "a"] if has_words else [5, 7, 3], values, strict=True))
    d.asked.add("T2")
    key = TEXT if has_words else I64
    if d.dtype() != F32:  # from Python, ONNX Runtime takes only maps to f32
        places = mapping(dict(zip(items, [1.0, 2.0, 3.0], strict=True)), key, F32)
        (found,) = like(d, [places], types={"T1": F32, "T2": F32})
        d.results = [np.array(["" if d.dtype() == TEXT else 0, *values])[found.astype(int)]]
    return [mapping(items, key, d.dtype())]


def _labels(d, count, integers="classlabels_ints"):
    is_text = d.types.get("T2") == TEXT if d.focus == "T2" else d.chance()
    numbers = d.pick([0, 1, 2, 3], [7, 3, -1, 5])
    d.set(**{"classlabels_strings": _WORDS[:count]} if is_text else {integers: numbers[:count]})


@recipe("ZipMap", _ML)
def zip_map(d):
    d.asked.add("T")
    _labels(d, 3, "classlabels_int64s")
    return [d.data(d.pick([3], [2, 3]))]


def _transform(d, names=_TRANSFORMS):
    """The range for weights: PROBIT is for scores from 0 to 1."""
    if d.option("post_transform", *names) not in ("PROBIT", 4):
        return -1, 1
    d.tolerance = 5e-3  # ONNX Runtime's is a short approximation
    return 0.02, 0.1


def _of_one_score(d, inputs, **changes):
    """ONNX Runtime skips most transforms of a single score, so PyTorch applies them."""
    name = d.attributes.get("post_transform", 0)
    name = _TRANSFORMS[name] if isinstance(name, int) else name
    is_classifier = d.op.endswith("Classifier")
    d.refused = name.startswith("SOFTMAX") or (is_classifier and name == "PROBIT")
    if name != "NONE" and not d.refused:
        *labels, scores = like(d, inputs, post_transform=None, **changes)
        scores = np.hstack([-scores[:, 1:], scores[:, 1:]]) if is_classifier else scores
        function = {"LOGISTIC": "expit", "PROBIT": "ndtri"}[name]
        d.results = labels + pytorch(lambda torch, x: getattr(torch.special, function)(x))(scores)
        d.results[-1] = d.results[-1].astype(scores.dtype)
    return inputs


def _scored(d, low):
    x = _rows(d, 3)
    return [abs(x.astype(F32)).clip(0, 2) if low > 0 else x]


@recipe("LinearRegressor", _ML, cases=10)
def linear_regressor(d):
    targets, bounds = d.maybe("targets", d.number(1, 3), 1), _transform(d)
    d.set(targets=targets, coefficients=d.reals(3 * targets, *bounds))
    d.maybe("intercepts", d.reals(targets, *bounds))
    inputs = _scored(d, bounds[0])
    return _of_one_score(d, inputs) if targets == 1 else inputs


@recipe("LinearClassifier", _ML, cases=14)
def linear_classifier(d):
    rows, bounds = d.number(1, 4), _transform(d)
    _labels(d, max(rows, 2)), d.flags("multi_class")
    d.set(coefficients=d.reals(3 * rows, *bounds), intercepts=d.reals(rows, *bounds))
    inputs = _scored(d, bounds[0])
    return _of_one_score(d, inputs) if rows == 1 else inputs


def _kernel(d, vectors):
    d.option("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    d.set(kernel_params=[d.real(0.05, 0.2), d.real(0, 1), float(d.number(2, 3))])
    if vectors:
        d.set(support_vectors=d.reals(3 * vectors))


@recipe("SVMRegressor", _ML, cases=10)
def svm_regressor(d):
    vectors = d.pick(0, 2, 5)
    _kernel(d, vectors), d.flags("one_class"), _transform(d)
    d.set(n_supports=vectors, coefficients=d.reals(vectors or 3), rho=d.reals(1))
    return _of_one_score(d, [_rows(d, 3)])


@recipe("SVMClassifier", _ML, cases=24)
def svm_classifier(d):
    classes = d.number(2, 4)
    counts, pairs = d.numbers(1, 3, classes), classes * (classes - 1) // 2
    _labels(d, classes), _transform(d, _TRANSFORMS[:4])
    d.tolerance = 1e-4
    if d.chance(0.2):
        _kernel(d, 0), d.set(coefficients=d.reals(3 * classes), rho=d.reals(1))
        d.refused = classes == 2
        return [_rows(d, 3)]
    _kernel(d, sum(counts))
    d.set(vectors_per_class=counts, rho=d.reals(pairs))
    d.set(coefficients=d.reals((classes - 1) * sum(counts), d.pick(-1, -1, 0), 1))
    if d.chance():
        d.set(prob_a=d.reals(pairs, -2, -0.5), prob_b=d.reals(pairs, -0.5, 0.5))
    elif classes == 2:
        return _of_one_score(d, [_rows(d, 3)])
    return [_rows(d, 3)]


def _forest(d):
    """Each node's tree, its number, and its two children, which a leaf lacks."""
    nodes = []
    for tree in range(d.number(1, 3)):
        children = [None]
        for _ in range(d.number(1, 4)):
            leaf = d.pick(*[n for n, each in enumerate(children) if each is None])
            children[leaf] = len(children), len(children) + 1
            children += [None, None]
        nodes += [(tree, n, each) for n, each in enumerate(children)]
    return nodes


def _floats(d, name, values):
    if d.has(f"{name}_as_tensor") and d.dtype().char == "d":
        d.set(**{f"{name}_as_tensor": np.array(values)})
    else:
        d.set(**{name: values})


def _old_trees(d, prefix, targets_of_leaf, bounds):
    nodes = _forest(d)
    trees, numbers, children = map(list, zip(*nodes, strict=True))
    modes = d.pick(_MODES, _MODES[:1])
    d.set(nodes_treeids=trees, nodes_nodeids=numbers, nodes_featureids=d.numbers(0, 2, len(nodes)))
    d.set(nodes_modes=[d.pick(*modes) if each else "LEAF" for each in children])
    for side, name in enumerate(("nodes_truenodeids", "nodes_falsenodeids")):
        d.set(**{name: [each[side] if each else 0 for each in children]})
    _floats(d, "nodes_values", [n / 2 for n in d.numbers(-2, 2, len(nodes))])
    if d.chance():
        _floats(d, "nodes_hitrates", [1.0] * len(nodes))
    d.maybe("nodes_missing_value_tracks_true", d.numbers(0, 1, len(nodes)))
    votes = [(tree, n, k) for tree, n, each in nodes if not each for k in targets_of_leaf()]
    for name, column in zip(("treeids", "nodeids", "ids"), zip(*votes, strict=True), strict=True):
        d.set(**{f"{prefix}_{name}": list(column)})
    _floats(d, f"{prefix}_weights", d.reals(len(votes), *bounds))
    return [_rows(d, 3, ties=True, special=d.chance())]


@recipe("TreeEnsembleRegressor", _ML, cases=10)
def tree_regressor(d):
    d.vary("T", F32, np.dtype(float))
    targets, bounds = d.number(1, 3), _transform(d)
    d.set(n_targets=targets), d.option("aggregate_function", "SUM", "AVERAGE", "MIN", "MAX")
    is_dense = bounds[0] > 0 or d.chance(0.7)
    if is_dense and d.chance():  # ONNX Runtime drops the base of a target that no tree votes for
        _floats(d, "base_values", d.reals(targets, *bounds))
    chosen = (lambda: range(targets)) if is_dense else lambda: [d.number(0, targets - 1)]
    inputs, version = _old_trees(d, "target", chosen, bounds), min(d.version, _LAST_OLD_TREES)
    d.results = like(d, inputs, version=version)
    return _of_one_score(d, inputs, version=version) if targets == 1 else inputs


@recipe("TreeEnsembleClassifier", _ML, cases=20)
def tree_classifier(d):
    d.vary("T1", F32, np.dtype(float))
    classes, bounds = d.pick(2, 2, 3, 4), _transform(d)
    _labels(d, classes, "classlabels_int64s")
    columns = d.pick(1, 1, 2) if classes == 2 else classes
    if bounds[0] < 0 and d.chance(0.3):  # as in a forest, whose leaves are shares of 1
        bounds = 0, 0.4
    bases = d.pick(0, 0, columns, columns, classes)
    if bases:
        _floats(d, "base_values", d.reals(bases, *bounds))
    sparse = classes > 2 and bounds[0] < 0 and d.chance()
    chosen = (lambda: [d.number(0, classes - 1)]) if sparse else lambda: range(columns)
    inputs, version = _old_trees(d, "class", chosen, bounds), min(d.version, _LAST_OLD_TREES)
    d.results = like(d, inputs, version=version)
    if columns == 1:
        d.refused = bases > 1 or d.attributes.get("post_transform", "NONE") not in (
            "NONE",
            "LOGISTIC",
        )
        if d.attributes.get("post_transform") == "LOGISTIC":
            # If no leaf is negative, ONNX Runtime's label is not that of the greater score.
            names = next(value for name, value in d.attributes.items() if "labels" in name)
            d.results[0] = np.array(names, d.results[0].dtype)[d.results[1].argmax(1)]
    elif columns == 2:  # ONNX Runtime takes these for one score, unless there is a third class
        third = {
            name: [*value, value[0]] for name, value in d.attributes.items() if "labels" in name
        }
        for name in d.attributes.keys() & {"base_values", "base_values_as_tensor"}:
            third[name] = np.append(d.attributes[name], -100)
            third[name] = third[name] if "tensor" in name else third[name].tolist()
        labels, scores = like(d, inputs, version=version, **third)
        if not bases and d.attributes.get("post_transform") == "SOFTMAX":
            scores /= scores[:, :2].sum(1, keepdims=True)
        d.results = [labels, scores[:, :2]]
    return inputs


@recipe("TreeEnsemble", _ML, cases=14)
def trees(d):
    nodes, targets, bounds = _forest(d), d.number(1, 3), _transform(d, range(5))
    targets = 1 if bounds[0] > 0 else targets
    d.set(n_targets=targets), d.option("aggregate_function", 1, 0, 2, 3)
    branches = [(tree, n) for tree, n, children in nodes if children]
    leaves = [(tree, n) for tree, n, children in nodes if not children]
    for side, name in enumerate(("true", "false")):
        ends = [(tree, children[side]) for tree, _, children in nodes if children]
        d.set(**{f"nodes_{name}leafs": [int(end in leaves) for end in ends]})
        places = [(leaves if end in leaves else branches).index(end) for end in ends]
        d.set(**{f"nodes_{name}nodeids": places})
    count, dtype = len(branches), d.dtype()
    modes = d.numbers(0, 6, count)
    d.set(nodes_modes=np.uint8(modes), nodes_featureids=d.numbers(0, 2, count))
    d.set(tree_roots=[place for place, (_, n) in enumerate(branches) if not n])
    d.set(leaf_targetids=d.numbers(0, targets - 1, len(leaves)))
    d.maybe("nodes_missing_value_tracks_true", d.numbers(0, 1, count))
    tensors = {"nodes_splits": np.array(d.numbers(-2, 2, count)) / 2}
    tensors["leaf_weights"] = np.array(d.reals(len(leaves), *bounds))
    if d.chance():
        tensors["nodes_hitrates"] = np.ones(count)
    if sets := [x for _ in range(modes.count(6)) for x in (*d.numbers(-1, 2, 2), np.nan)]:
        tensors["membership_values"] = np.array(sets)
    d.set(**{name: array.astype(dtype) for name, array in tensors.items()})
    x = _rows(d, 3, ties=True, special=d.chance())
    inputs = [x.round() if {4, 6} & {*modes} else x]  # ONNX Runtime truncates for a test of a set
    wide = {name: d.attributes[name].astype(F32) for name in tensors if dtype.itemsize == 2}
    # ONNX Runtime has the numbers of SOFTMAX and LOGISTIC the other way round.
    swapped = {1: 2, 2: 1}.get(number := d.attributes.get("post_transform"), number)
    d.results = like(d, inputs, post_transform=swapped, **wide)
    return _of_one_score(d, inputs, **wide) if targets == 1 else inputs
