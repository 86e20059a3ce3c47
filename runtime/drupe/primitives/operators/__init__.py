"""The operators between a network's convolutions.

All take strided tensors of any dtype. Their `dst_md` is optional: dst is otherwise dense, with its
axes in the order of src's.
"""

from .elementwise import Elementwise, Step
from .images import Pooling, Resize
from .moves import Gather, Pad
from .statistics import Normalization, Reduction, Softmax

__all__ = [
    "Elementwise",
    "Gather",
    "Normalization",
    "Pad",
    "Pooling",
    "Reduction",
    "Resize",
    "Softmax",
    "Step",
]
