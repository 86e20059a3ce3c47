"""The ensembles of decision trees of ai.onnx.ml. All rows walk all trees together."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir import Array
from ..record import Trait, computes
from .predictors import labels_of, transformed, two_classes

# In the order of the numbers that TreeEnsemble has for them.
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
_MEMBER = 6
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


class _Branches(NamedTuple):
    """A place is a branch's index, or else a leaf's with its bits inverted."""

    roots: Array
    features: Array
    modes: Array
    splits: Array
    children: Array  # (2, branches): where to go if the test fails, and if it holds
    tracks_missing: Array
    members: dict[int, Array]

    def leaves(self, x: Array) -> Array:
        """The leaf that each row reaches in each tree."""
        places = np.tile(self.roots, (len(x), 1))
        for _ in range(len(self.modes) + 1):
            rows, trees = np.nonzero(places >= 0)
            if not rows.size:
                return ~places
            at = places[rows, trees]
            values, modes = x[rows, self.features[at]], self.modes[at]
            holds = self.tracks_missing[at] & np.isnan(values)
            for mode in np.unique(modes[modes != _MEMBER]):
                holds |= (modes == mode) & _TESTS[mode](values, self.splits[at])
            for branch in np.unique(at[modes == _MEMBER]):
                holds |= (at == branch) & np.isin(values, self.members[branch])
            places[rows, trees] = self.children[holds.astype(int), at]
        raise ValueError("one of its trees has a cycle")


def _scores(leaves: Array, weights: Array, aggregate: str) -> Array:
    """`weights` has a row for each leaf, with NaN for a target that it says nothing of."""
    combine = {"MIN": np.fmin, "MAX": np.fmax}.get(aggregate)
    total = np.full((len(leaves), weights.shape[1]), np.nan)
    for reached in leaves.T:
        found = weights[reached]
        summed = np.where(np.isnan(total), found, total + np.where(np.isnan(found), 0, found))
        total = combine(total, found) if combine else summed
    return total / leaves.shape[1] if aggregate == "AVERAGE" else total


def _or_zero(scores: Array) -> Array:
    return np.where(np.isnan(scores), 0, scores)


def _tracks_missing(given: dict[str, Any], count: int) -> Array:
    return np.array(given.get("nodes_missing_value_tracks_true") or [0] * count, bool)


@computes("ai.onnx.ml.TreeEnsemble", Trait.DECIDES)
def ensemble(
    x: Array, *, aggregate_function: int = 1, post_transform: int = 0, **given: Any
) -> Any:
    modes, targets = given["nodes_modes"], given["leaf_targetids"]
    children = np.array([given[f"nodes_{side}nodeids"] for side in ("false", "true")])
    is_leaf = np.array([given[f"nodes_{side}leafs"] for side in ("false", "true")])
    listed = given.get("membership_values", np.empty(0))  # NaN ends each branch's
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)))
    branches = _Branches(
        np.array(given["tree_roots"]),
        np.array(given["nodes_featureids"]),
        modes,
        given["nodes_splits"],
        np.where(is_leaf, ~children, children),
        _tracks_missing(given, len(modes)),
        dict(zip(np.flatnonzero(modes == _MEMBER).tolist(), sets, strict=False)),
    )
    weights = np.full((len(targets), given.get("n_targets", 1)), np.nan)
    weights[np.arange(len(targets)), targets] = given["leaf_weights"]
    scores = _scores(branches.leaves(x), weights, _AGGREGATES[aggregate_function])
    return transformed(_or_zero(scores), _TRANSFORMS[post_transform])


def _floats(given: dict[str, Any], name: str) -> Array:
    return np.asarray(given.get(f"{name}_as_tensor", given.get(name, ())), float)


def _listed_scores(x: Array, given: dict[str, Any], prefix: str, count: int) -> Array:
    """For the older operators, which list leaves as nodes, and name a node by two numbers."""
    trees = given["nodes_treeids"]
    index = {key: n for n, key in enumerate(zip(trees, given["nodes_nodeids"], strict=True))}
    modes = np.array([-1 if m == "LEAF" else _MODES.index(m) for m in given["nodes_modes"]])

    def places(keys: Any) -> Array:
        found = np.array([index.get(key, 0) for key in keys], np.int64)
        return np.where(modes[found] < 0, ~found, found)

    sides = (given[f"nodes_{side}nodeids"] for side in ("false", "true"))
    first_of_trees = dict(reversed(index.keys())).items()
    branches = _Branches(
        places(first_of_trees),
        np.array(given["nodes_featureids"]),
        modes,
        _floats(given, "nodes_values"),
        np.array([places(zip(trees, side, strict=True)) for side in sides]),
        _tracks_missing(given, len(modes)),
        {},
    )
    voters = zip(given[f"{prefix}_treeids"], given[f"{prefix}_nodeids"], strict=True)
    votes = [index[key] for key in voters], list(given[f"{prefix}_ids"])
    weights = np.full((len(modes), count), np.nan)
    weights[votes] = 0
    np.add.at(weights, votes, _floats(given, f"{prefix}_weights"))
    aggregate = given.get("aggregate_function", "SUM")
    return _scores(branches.leaves(np.atleast_2d(x)), weights, aggregate)


@computes("ai.onnx.ml.TreeEnsembleRegressor", Trait.DECIDES)
def regressor(x: Array, *, n_targets: int = 1, post_transform: str = "NONE", **given: Any) -> Any:
    scores, base = _listed_scores(x, given, "target", n_targets), _floats(given, "base_values")
    return transformed(_or_zero(scores) + (base if base.size else 0), post_transform)


@computes("ai.onnx.ml.TreeEnsembleClassifier", Trait.DECIDES)
def classifier(
    x: Array,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **given: Any,
) -> Any:
    labels, base = labels_of(classlabels_int64s, classlabels_strings), _floats(given, "base_values")
    scores = _listed_scores(x, given, "class", len(labels))
    if len(labels) != 2 or len({*given["class_ids"]}) > 1:
        scores = _or_zero(scores) + base if base.size else scores
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(1)
        return labels[best], transformed(_or_zero(scores), post_transform)
    # Two classes with one score, which is the second's: a probability if no leaf is negative.
    if base.size > 1:
        raise NotImplementedError("two base values for a single score are not offered")
    score = _or_zero(scores).sum(1, keepdims=True) + base.sum()
    is_share = post_transform == "NONE" and _floats(given, "class_weights").min() >= 0
    winners = (score[:, 0] > 0.5 * is_share).astype(int)
    return labels[winners], two_classes(score, post_transform, is_share)
