"""The operators between a network's convolutions.

Most take strided tensors of any dtype. Their `dst_md` is optional: dst is otherwise dense, with its
axes in the order of src's.
"""

from .elementwise import Elementwise, Step
from .images import Pooling, Resize
from .moves import Gather, Pad, Scatter
from .sampling import GridSample, RoiAlign
from .searches import NonMaxSuppression, NonZero, TopK
from .signals import DFT, STFT, Random
from .statistics import CumSum, Normalization, Reduction, Softmax

__all__ = [
    "DFT",
    "STFT",
    "CumSum",
    "Elementwise",
    "Gather",
    "GridSample",
    "NonMaxSuppression",
    "NonZero",
    "Normalization",
    "Pad",
    "Pooling",
    "Random",
    "Reduction",
    "Resize",
    "RoiAlign",
    "Scatter",
    "Softmax",
    "Step",
    "TopK",
]
