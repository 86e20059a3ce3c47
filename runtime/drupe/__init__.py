"""Drupe: convolutional and recurrent networks on x86 CPUs."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._collector import importing as _importing
from ._forks import no_fork as _no_fork
from .errors import Error, FallbackWarning, InvalidArgument, Unsupported

__version__ = "0.2.0"

__all__ = [
    "DFT",
    "GRU",
    "LSTM",
    "STFT",
    "Attention",
    "BatchNormBackward",
    "BatchNormForward",
    "Binary",
    "BoundCall",
    "Conv",
    "ConvBackwardData",
    "ConvBackwardWeights",
    "ConvForward",
    "ConvTranspose",
    "CumSum",
    "Depthwise",
    "Elementwise",
    "ElementwiseBackward",
    "Eltwise",
    "Error",
    "FallbackWarning",
    "GRUBackward",
    "GRUForward",
    "Gather",
    "GridSample",
    "InvalidArgument",
    "LSTMBackward",
    "LSTMForward",
    "MatMul",
    "MatMulBackwardData",
    "MatMulBackwardWeights",
    "Memory",
    "MemoryDesc",
    "Model",
    "NonMaxSuppression",
    "NonZero",
    "Normalization",
    "Pad",
    "Pooling",
    "PoolingBackward",
    "Primitive",
    "Random",
    "Reduction",
    "Resize",
    "RoiAlign",
    "Scatter",
    "Softmax",
    "SoftmaxBackward",
    "Step",
    "Sum",
    "TopK",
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

# These are imported at their first use, since a model needs none of them.
_LAZY = {
    ".arrays.conv": "Conv conv conv_backward conv_transpose conv_transpose_backward",
    ".arrays.matmul": "matmul",
    ".arrays.packing": "pack unpack",
    ".arrays.rnn": "GRU LSTM",
    ".primitives.attention": "Attention",
    ".primitives.batch_norm": "BatchNormBackward BatchNormForward",
    ".primitives.convolution": "ConvBackwardData ConvBackwardWeights ConvForward ConvTranspose",
    ".primitives.matmul": "MatMul MatMulBackwardData MatMulBackwardWeights",
    ".primitives.operators": """Elementwise Gather Normalization Pad Pooling Reduction Resize
        Scatter Softmax Step""",
    ".primitives.operators.backward": "ElementwiseBackward PoolingBackward SoftmaxBackward",
    ".primitives.operators.signals": "DFT STFT Random",
    ".primitives.operators.statistics": "CumSum",
    ".primitives.operators.sampling": "GridSample RoiAlign",
    ".primitives.operators.searches": "NonMaxSuppression NonZero TopK",
    ".primitives.post_ops": "Binary Depthwise Eltwise Sum",
    ".primitives.primitive": "BoundCall Primitive",
    ".primitives.rnn": "GRUBackward GRUForward LSTMBackward LSTMForward",
}

if TYPE_CHECKING:
    from .arrays.conv import Conv, conv, conv_backward, conv_transpose, conv_transpose_backward
    from .arrays.matmul import matmul
    from .arrays.packing import pack, unpack
    from .arrays.rnn import GRU, LSTM
    from .primitives.attention import Attention
    from .primitives.batch_norm import BatchNormBackward, BatchNormForward
    from .primitives.convolution import (
        ConvBackwardData,
        ConvBackwardWeights,
        ConvForward,
        ConvTranspose,
    )
    from .primitives.matmul import MatMul, MatMulBackwardData, MatMulBackwardWeights
    from .primitives.operators import (
        Elementwise,
        Gather,
        GridSample,
        NonMaxSuppression,
        NonZero,
        Normalization,
        Pad,
        Pooling,
        Reduction,
        Resize,
        RoiAlign,
        Scatter,
        Softmax,
        Step,
        TopK,
    )
    from .primitives.operators.backward import ElementwiseBackward, PoolingBackward, SoftmaxBackward
    from .primitives.operators.signals import DFT, STFT, Random
    from .primitives.operators.statistics import CumSum
    from .primitives.post_ops import Binary, Depthwise, Eltwise, Sum
    from .primitives.primitive import BoundCall, Primitive
    from .primitives.rnn import GRUBackward, GRUForward, LSTMBackward, LSTMForward
else:

    def __getattr__(name):
        if _not_built and name in (*__all__, "onnx"):
            raise _not_built
        for module, names in _LAZY.items():
            if name in names.split():
                with _no_fork:
                    return globals().setdefault(
                        name, getattr(_import_module(module, __name__), name)
                    )
        raise AttributeError(f"module 'drupe' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *([] if _not_built else __all__)})


_not_built = None
try:
    with _importing():
        from . import _released_names, onnx  # noqa: F401
        from .descriptor import MemoryDesc
        from .memory import Memory, reorder
        from .model import Model, load
        from .settings import features, get_num_threads, isa, set_num_threads
except Error as error:
    # The library is missing or stale. `drupe gen`, which builds it, needs this package to import.
    _not_built = error
