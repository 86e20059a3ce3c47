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


def two_stage():
    """Proposes boxes, pools them, and warps and enlarges what it has pooled."""
    return model(
        """(float[1, 8, h, w] x, float[1, n, 4] boxes, float[1, 1, n] scores, float[1] least)
        => (float[] best, float[] y) {
            chosen = NonMaxSuppression(boxes, scores, most, overlap, least)
            found = GatherND(scores, chosen)
            count = Shape(found)  k = Min(count, three)
            best, order = TopK(found, k)
            rows = Gather(chosen, order)
            which = Gather<axis = 1>(rows, two)  images = Gather<axis = 1>(rows, zero)
            all = Gather(boxes, zero)  regions = Gather(all, which)
            pooled = RoiAlign<output_height = 3, output_width = 2>(x, regions, images)
            planes = Gather<axis = 1>(pooled, pair)  grid = Transpose<perm = [0, 2, 3, 1]>(planes)
            warped = GridSample(pooled, grid)
            y = Resize<mode = "cubic">(warped, "", scales)
        }""",
        most=np.int64([2**63 - 1]),
        overlap=np.float32([0.3]),
        three=np.int64([3]),
        two=np.int64(2),
        zero=np.int64(0),
        pair=np.int64([0, 1]),
        scales=np.float32([1, 1, 2, 1.5]),
    )


def proposals():
    """Of which none, one, a few or most pass the threshold."""
    for height, width, count in (9, 12, 30), (1, 1, 1), (4, 20, 2):
        corners = np.sort(6 * abs(noise(1, count, 2, 2)), 2).reshape(1, count, 4)
        given = {"x": noise(1, 8, height, width), "boxes": corners, "scores": noise(1, 1, count)}
        for least in (9, given["scores"].max() - 1e-3, 1, -9):
            yield given | {"least": np.float32([least])}
