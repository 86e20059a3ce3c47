"""The backward passes of the operators between a network's convolutions.

Each is planned from its forward primitive, in f32. A gradient has the descriptor of its tensor.
"""

from ..._library import lib
from ..._public import public
from ..primitive import Primitive, create_backward
from .elementwise import Elementwise
from .images import Pooling
from .statistics import Softmax


@public
class ElementwiseBackward(Primitive):
    """diff_src from src and diff_dst, for an activation: one step of one operand.

    diff_src may be either of them.
    """

    def __init__(self, fwd: Elementwise) -> None:
        super().__init__(create_backward(lib.drupe_elementwise_backward_create, fwd, [Elementwise]))


@public
class PoolingBackward(Primitive):
    """diff_src from diff_dst and, for a max, from src."""

    def __init__(self, fwd: Pooling) -> None:
        super().__init__(create_backward(lib.drupe_pooling_backward_create, fwd, [Pooling]))


@public
class SoftmaxBackward(Primitive):
    """diff_src from dst, the forward's result, and diff_dst."""

    def __init__(self, fwd: Softmax) -> None:
        super().__init__(create_backward(lib.drupe_softmax_backward_create, fwd, [Softmax]))
