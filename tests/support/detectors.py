"""Small models whose results have sizes that depend on values."""

import numpy as np

from .onnx_support import model, noise


def masking():
    """As PyTorch exports `y[~inside] = x[~inside]` and then `y[inside] = exp(x[inside])`."""
    return model(
        """(float[b, n] x) => (float[b, n] y, float[] kept, int64[] where) {
            inside = Greater(x, zero)  outside = Not(inside)
            where = NonZero(outside)  others = Transpose(where)  old = GatherND(x, others)
            found = NonZero(inside)  places = Transpose(found)  picked = GatherND(x, places)
            new = Exp(picked)
            negated = Neg(x)  half = ScatterND(negated, others, old)
            shape = Shape(half)  mask = Expand(inside, shape)
            again = NonZero(mask)  same = Transpose(again)
            y = ScatterND<reduction = "add">(half, same, new)
            first = Gather(inside, row)  kept = Compress<axis = -1>(y, first)
        }""",
        zero=np.float32(0),
        row=np.int64(0),
    )


def masked_inputs():
    for shape in (1, 1), (1, 2), (3, 1), (2, 37):
        x = noise(*shape)
        yield from (x, abs(x), -abs(x), np.where(x == x.max(), abs(x), -abs(x)))
