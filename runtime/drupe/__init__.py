"""Drupe: convolutional and recurrent networks on x86 CPUs."""

from typing import TYPE_CHECKING

from ._public import publish as _publish
from .errors import Error, InvalidArgument, Unsupported

__version__ = "0.1.0"

__all__ = [
    "GRU",
    "LSTM",
    "Binary",
    "BoundCall",
    "Conv",
    "ConvBackwardData",
    "ConvBackwardWeights",
    "ConvForward",
    "ConvTranspose",
    "Depthwise",
    "Elementwise",
    "Eltwise",
    "Error",
    "GRUBackward",
    "GRUForward",
    "Gather",
    "InvalidArgument",
    "LSTMBackward",
    "LSTMForward",
    "MatMul",
    "Memory",
    "MemoryDesc",
    "Model",
    "Normalization",
    "Pad",
    "Pooling",
    "Primitive",
    "Reduction",
    "Resize",
    "Softmax",
    "Step",
    "Sum",
    "Unsupported",
    "conv",
    "conv_backward",
    "conv_transpose",
    "conv_transpose_backward",
    "features",
    "get_num_threads",
    "isa",
    "load",
    "matmul",
    "pack",
    "reorder",
    "set_num_threads",
    "unpack",
]

try:
    from . import _released_names, onnx  # noqa: F401
    from .arrays.conv import Conv, conv, conv_backward, conv_transpose, conv_transpose_backward
    from .arrays.matmul import matmul
    from .arrays.packing import pack, unpack
    from .arrays.rnn import GRU, LSTM
    from .descriptor import MemoryDesc
    from .memory import Memory, reorder
    from .model import Model, load
    from .primitives.convolution import (
        ConvBackwardData,
        ConvBackwardWeights,
        ConvForward,
        ConvTranspose,
    )
    from .primitives.matmul import MatMul
    from .primitives.operators import (
        Elementwise,
        Gather,
        Normalization,
        Pad,
        Pooling,
        Reduction,
        Resize,
        Softmax,
        Step,
    )
    from .primitives.post_ops import Binary, Depthwise, Eltwise, Sum
    from .primitives.primitive import BoundCall, Primitive
    from .primitives.rnn import GRUBackward, GRUForward, LSTMBackward, LSTMForward
    from .settings import features, get_num_threads, isa, set_num_threads
except Error as error:
    # The library is missing or stale. `drupe gen`, which builds it, needs this package to import.
    _not_built = error

    if not TYPE_CHECKING:

        def __getattr__(name):
            if name in (*__all__, "onnx"):
                raise _not_built
            raise AttributeError(f"module 'drupe' has no attribute {name!r}")
else:
    _publish(__name__)
