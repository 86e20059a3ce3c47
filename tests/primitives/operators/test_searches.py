"""TopK, NonZero, non-maximum suppression and the scatters, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

from drupe import InvalidArgument, MemoryDesc, NonMaxSuppression, NonZero, Scatter, TopK
from drupe.descriptor import NUMPY_DTYPES
from support.onnx_support import onnxruntime_session, single
from support.views import (
    assert_same_on_any_threads,
    integers,
    md_of,
    random_bits,
    random_dims,
    random_view,
)

SPECIAL = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, -1e-45])


def used_rows(results):
    return results["dst"].numpy()[: results["dst_count"].numpy().item()]


@pytest.mark.parametrize("dtype", ["f32", "i32", "i64", "i8", "u8"])
def test_top_k_is_a_stable_sort(dtype):
    rng = np.random.default_rng(0)
    for turn in range(200 if dtype == "f32" else 40):
        dims = random_dims(rng, rng.integers(1, 4)) if turn % 4 else (2, 3001)
        x = (random_bits if turn % 3 else integers)(rng, dims, dtype).copy()
        if dtype == "f32":
            x = np.where(
                rng.random(dims) < rng.choice([0, 0.01, 0.5]), rng.choice(SPECIAL, dims), x
            )
        axis, largest = int(rng.integers(-1, len(dims))), bool(rng.integers(2))
        x = random_view(rng, np.sort(x, axis) if turn % 7 == 0 else x)
        k = min(rng.choice([0, 1, 2, 8, 9, 50, 300, 5000]), dims[axis])
        ranks = np.unique(x, return_inverse=True)[1].reshape(dims)
        wanted = np.argsort(-ranks if largest else ranks, axis, stable=True).take(range(k), axis)
        indices = random_view(rng, np.zeros_like(wanted))
        top = TopK(md_of(x), k, axis, largest=largest, indices_md=md_of(indices))
        values = top.execute(src=x, dst_indices=indices)["dst"].numpy()
        np.testing.assert_array_equal(indices, wanted)
        assert values.tobytes() == np.take_along_axis(x, wanted, axis).tobytes()


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "i64", "i32", "i8", "u8"])
def test_nonzero_is_argwhere(dtype):
    rng = np.random.default_rng(1)
    for _ in range(25):
        dims = random_dims(rng, rng.integers(1, 5))
        values = integers(rng, dims, dtype) * (rng.random(dims) < rng.choice([0, 0.02, 1]))
        x = random_view(rng, values.astype(NUMPY_DTYPES[dtype]))
        found = used_rows(NonZero(md_of(x)).execute(src=x))
        np.testing.assert_array_equal(found, np.argwhere(np.float32(x)), strict=True)


def test_suppression_chooses_as_onnxruntime_does():
    rng = np.random.default_rng(2)
    for turn in range(60):
        count, centered = rng.choice([1, 7, 45, 600]), turn % 2
        boxes = np.float32(rng.uniform(-1, 8, (2, count, 4)).round(turn % 3))
        boxes[rng.random(boxes.shape) < 0.01] = np.nan
        scores = np.float32(rng.standard_normal((2, 3, count)).round(turn % 5))
        most, iou = rng.choice([0, 3, 40, 2**63 - 1]), rng.choice([0, 0.25, 0.5, 1])
        least = [None, -0.5, 0.0, 2.0][turn // 2 % 4]
        if least is not None:
            scores[rng.random(scores.shape) < 0.05] = np.nan
        limits = [np.int64([most]), *(np.float32([n]) for n in (iou, least) if n is not None)]
        made, feeds = single(
            "NonMaxSuppression", [boxes, scores, *limits], center_point_box=centered
        )
        (wanted,) = onnxruntime_session(made).run(None, feeds)
        given = {"src": random_view(rng, boxes), "src1": random_view(rng, scores)}
        mds = [*map(md_of, given.values())]
        fixed = NonMaxSuppression(*mds, most, iou, least, centered=bool(centered))
        np.testing.assert_array_equal(used_rows(fixed.execute(**given)), wanted)
        given |= dict(zip(("src2", "src3", "src4"), limits, strict=False))
        free = NonMaxSuppression(*mds, count, 0.1, centered=bool(centered))
        np.testing.assert_array_equal(used_rows(free.execute(**given)), wanted)


def test_searches_give_the_same_on_any_threads():
    rng = np.random.default_rng(3)
    scores = rng.random((2, 40, 3000), np.float32)
    assert_same_on_any_threads(TopK(md_of(scores), 20), src=scores)
    boxes = np.float32(np.arange(3000)[:, None] + [[[0, 0, 3, 3]]] * np.ones((2, 1, 1)))
    chooser = NonMaxSuppression(md_of(boxes), md_of(scores), 20, 0.2, 0.9)
    assert "threads: 1," not in chooser.explain()
    assert_same_on_any_threads(chooser, src=boxes, src1=scores)  # all of its rows are used


@pytest.mark.parametrize("kind", ["replace", "add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", ["f32", "i32", "i64", "i8", "u8"])
def test_a_scatter_applies_its_updates_in_order(kind, dtype):
    rng = np.random.default_rng(4)
    ufunc = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}.get(kind)
    for turn in range(10):
        dims = random_dims(rng, 3)
        if axis := [None, 1, None, -1][turn % 4]:
            indices = rng.integers(-dims[axis], dims[axis], dims)
            where = [*np.indices(dims, sparse=True)]
            where[axis] = indices
        else:
            where = [rng.integers(-size, size, (2, 3)) for size in dims[: turn % 3 + 1]]
            indices = np.stack(where, -1).astype(np.int32)
        wanted = integers(rng, dims, dtype)
        dst = random_view(rng, wanted)
        src = random_view(rng, integers(rng, wanted[*where].shape, dtype))
        with np.errstate(all="ignore"):
            ufunc.at(wanted, tuple(where), src) if ufunc else wanted.__setitem__(
                tuple(where), src.copy()
            )
        scatter = Scatter(md_of(src), md_of(indices), md_of(dst), axis, kind)
        scatter.execute(src=src, src1=indices, dst=dst)
        np.testing.assert_array_equal(dst, wanted)


def test_a_refused_scatter_writes_nothing():
    src, indices, dst = np.ones(2, np.float32), np.int64([0, 3]), np.zeros(3, np.float32)
    scatter = Scatter(md_of(src), md_of(indices), md_of(dst), 0, "add")
    with pytest.raises(InvalidArgument, match="index 3 is out of range for 3"):
        scatter.execute(src=src, src1=indices, dst=dst)
    with pytest.raises(InvalidArgument, match="dst is missing"):
        scatter.execute(src=src, src1=indices)
    assert not dst.any()


MD = MemoryDesc
REFUSED = {
    "k is 4, but": lambda: TopK(MD((3,)), 4),
    "axis 1 is out of range": lambda: TopK(MD((3,)), 1, 1),
    "not bf16": lambda: TopK(MD((3,), "bf16"), 1),
    "dst_indices must be i64": lambda: TopK(MD((3,)), 1, indices_md=MD((1,), "i32")),
    "result has .6, 2.": lambda: NonZero(MD((3, 2)), dst_md=MD((5, 2), "i64")),
    "images, boxes, 4": lambda: NonMaxSuppression(MD((1, 3, 5)), MD((1, 1, 3)), 1, 0.5),
    "scores must be .1, classes, 3": lambda: NonMaxSuppression(MD((1, 3, 4)), MD((1, 3)), 1, 0.5),
    "from 0 to 1": lambda: NonMaxSuppression(MD((1, 3, 4)), MD((1, 1, 3)), 1, 1.5),
    "do not fit": lambda: Scatter(MD((2,)), MD((2, 3), "i64"), MD((4, 4))),
    "what the indices select": lambda: Scatter(MD((2, 3)), MD((2, 1), "i64"), MD((4, 4))),
    "cannot follow": lambda: Scatter(MD((2, 5)), MD((2, 5), "i64"), MD((4, 4)), 0),
    "only replace": lambda: Scatter(MD((2,), "f16"), MD((2,), "i64"), MD((4,), "f16"), 0, "add"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_size_is_named(words):
    with pytest.raises(InvalidArgument, match=words):
        REFUSED[words]()
