"""Drupe: convolution and LSTM for x86 CPUs."""

from typing import TYPE_CHECKING

from .errors import Error, InvalidArgument, Unsupported

__version__ = "0.1.0"

__all__ = [
    "LSTM",
    "Binary",
    "BoundCall",
    "Conv",
    "ConvBackwardData",
    "ConvBackwardWeights",
    "ConvForward",
    "Depthwise",
    "Eltwise",
    "Error",
    "InvalidArgument",
    "LSTMBackward",
    "LSTMForward",
    "Memory",
    "MemoryDesc",
    "Primitive",
    "Sum",
    "Unsupported",
    "conv",
    "conv_backward",
    "get_num_threads",
    "isa",
    "pack",
    "reorder",
    "set_num_threads",
    "unpack",
]

try:
    from .convolution import ConvBackwardData, ConvBackwardWeights, ConvForward
    from .descriptor import MemoryDesc
    from .functional import Conv, conv, conv_backward
    from .lstm import LSTMBackward, LSTMForward
    from .lstm_module import LSTM
    from .memory import Memory, reorder
    from .packing import pack, unpack
    from .post_ops import Binary, Depthwise, Eltwise, Sum
    from .primitive import BoundCall, Primitive
    from .settings import get_num_threads, isa, set_num_threads
except Error as error:
    # The library is not built. `drupe gen`, which builds it, needs this package to import.
    _not_built = error

    if not TYPE_CHECKING:

        def __getattr__(name):
            if name in __all__:
                raise _not_built
            raise AttributeError(f"module 'drupe' has no attribute {name!r}")
