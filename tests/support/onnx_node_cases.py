"""The onnx package's own test cases for single operators."""

import importlib
import pkgutil
import warnings
from collections import defaultdict
from unittest import mock

import numpy as np
import onnx
from onnx.backend.test.case import base
from onnx.backend.test.case import node as generators

import drupe

from .onnx_support import assert_same

# Cases that expect what Drupe does not give, with the reason.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts taps beyond the padding, as neither ONNX Runtime nor PyTorch does"
    ),
    **dict.fromkeys(
        ("test_bernoulli", "test_bernoulli_double", "test_bernoulli_seed"),
        "it expects the numbers of one random generator",
    ),
    **{
        f"test_flexattention_{name}": "a preview operator's subgraphs are not read"
        for name in ("causal_mask", "prob_mod", "relative_positional", "score_mod", "soft_cap")
    },
}
_GENERATORS = {"range": "rangeop"}


def cases_of(ops=None):
    """By operator. Only their generators are imported, as all together take many seconds."""
    wanted = ops and {_GENERATORS.get(op.lower(), op.lower()) for op in ops}
    no_snippets = mock.patch.object(base, "process_snippet", lambda *given: None)  # for its docs
    with no_snippets, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        for found in pkgutil.iter_modules(generators.__path__):
            name = found.name.replace("_", "")
            if not wanted or name in wanted or name.removesuffix("equal") + "orequal" in wanted:
                importlib.import_module(f"{generators.__name__}.{found.name}")
    by_op = defaultdict(list)
    for case in generators._NodeTestCases:
        op = case.model.graph.node[0].op_type
        if "_expanded" not in case.name and (not ops or op in ops):
            by_op[op].append(case)
    return by_op


def is_f32(case):
    """Whether its floats, if it has any, are all f32."""
    ports = *case.model.graph.input, *case.model.graph.output
    names = {onnx.TensorProto.DataType.Name(port.type.tensor_type.elem_type) for port in ports}
    return not any("FLOAT" in name[1:] or name[:-1].startswith("FLOAT") for name in names) and (
        "DOUBLE" not in names
    )


def _array(given):
    return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given


def check(case, stored=False):
    """Returns the model and its feeds. With `stored`, all inputs but the first are constants."""
    inputs, expected = ([*map(_array, each)] for each in case.data_sets[0])
    made = onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = dict(zip((port.name for port in made.graph.input), inputs, strict=True))
    for port in list(made.graph.input)[1:] if stored else ():
        if port.type.HasField("tensor_type"):
            array = np.asarray(feeds.pop(port.name))
            made.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
            made.graph.input.remove(port)
    model = drupe.load(made.SerializeToString())
    rtol = case.rtol if is_f32(case) else max(case.rtol, 2e-2)
    assert_same([*model.run(feeds).values()], expected, rtol, max(case.atol, 1e-6))
    return model, feeds
