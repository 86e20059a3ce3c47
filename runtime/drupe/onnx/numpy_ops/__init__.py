"""Operators for which onnx.reference is too slow at real sizes, or is wrong or incomplete.

Each takes a node's inputs by place and its attributes by name. It returns an array, a tuple of
them, or NotImplemented to leave the case to onnx.reference.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from . import indexing, noise, quantising, recurrent, sampling, windows

OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": windows.average_pool,
    "ConvTranspose": windows.conv_transpose,
    "DequantizeLinear": quantising.dequantize,
    "GRU": recurrent.gru,
    "GatherElements": indexing.gather_elements,
    "GatherND": indexing.gather_nd,
    "GridSample": sampling.grid_sample,
    "LRN": windows.local_response_normalization,
    "LSTM": recurrent.lstm,
    "MaxPool": windows.max_pool,
    "MaxRoiPool": windows.max_roi_pool,
    "Multinomial": noise.multinomial,
    "NonMaxSuppression": indexing.non_max_suppression,
    "OneHot": indexing.one_hot,
    "Optional": lambda x=None, type=None: x,
    "OptionalGetElement": indexing.optional_element,
    "OptionalHasElement": lambda x=None: x is not None,
    "QuantizeLinear": quantising.quantize,
    "RNN": recurrent.rnn,
    "RandomNormal": partial(noise.normal, None),
    "RandomNormalLike": noise.normal,
    "RandomUniform": partial(noise.uniform, None),
    "RandomUniformLike": noise.uniform,
    "Resize": sampling.resize,
    "ReverseSequence": indexing.reverse_sequence,
    "ScatterElements": indexing.scatter_elements,
    "ScatterND": indexing.scatter_nd,
    "TopK": indexing.top_k,
    "ai.onnx.ml.ZipMap": indexing.zip_map,
}
