"""What every primitive does with its arguments, shown on a convolution."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st

import drupe
from drupe import ConvForward, InvalidArgument, Memory, MemoryDesc
from support.back_ends import environment

SRC, WEIGHTS = MemoryDesc((2, 3, 4, 5), format="nchw"), MemoryDesc((3, 3, 1, 1), format="oihw")


def ones(*shape):
    return np.ones(shape, np.float32)


def inputs():
    return {"src": ones(2, 3, 4, 5), "weights": ones(3, 3, 1, 1)}


def test_describes_itself(isa):
    conv = ConvForward(SRC, WEIGHTS, bias=True, post_ops=[drupe.Sum(), drupe.Binary("add", SRC)])
    assert sorted(conv.args) == ["bias", "dst", "post1_src", "src", "weights"]
    assert conv.query_md("dst") == SRC
    assert isa in conv.impl
    assert "(2, 3, 4, 5)" in repr(conv)
    assert "scratch" in conv.explain()
    with pytest.raises(InvalidArgument, match=r"no argument 'diff_src'.*weights"):
        conv.query_md("diff_src")


def test_keeps_its_back_end():
    with environment(DRUPE_ISA="portable"):
        conv = ConvForward(SRC, WEIGHTS)
    assert "portable" in conv.impl
    assert (conv.execute(**inputs())["dst"].numpy() == 3).all()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"src": ones(2, 4, 5, 3).transpose(0, 3, 1, 2)},
            r"src is .*(nhwc|acdb).*(nchw|abcd).*reorder\(src, primitive.query_md\(\"src\"\)\)",
        ),
        ({"src": ones(2, 3, 4, 6)}, "src is .*dims differ"),
        ({"src": ones(2, 3, 4, 5).astype(np.int32)}, "src is i32.*dtypes differ"),
        ({"src": np.ones((2, 3, 4, 5))}, "src has dtype float64"),
        ({"src": [1.0]}, "src must be a Memory"),
        ({"weights": None}, "weights is missing"),
        ({"bias": ones(3)}, "no argument 'bias'"),
        ({"self": None}, "no argument 'self'"),
        ({"dst": read_only(ones(2, 3, 4, 5))}, "dst .*read-only"),
        ({"dst": Memory.from_numpy(read_only(ones(2, 3, 4, 5)))}, "dst .*read-only"),
    ],
)
@pytest.mark.parametrize("method", ["execute", "bind"])
def test_refuses_a_wrong_argument(change, message, method):
    dst = ones(2, 3, 4, 5)
    with pytest.raises(InvalidArgument, match=message):
        getattr(ConvForward(SRC, WEIGHTS), method)(**{**inputs(), "dst": dst, **change})
    assert (dst == 1).all()


def test_an_output_that_is_read_must_be_passed():
    with pytest.raises(InvalidArgument, match="dst is missing"):
        ConvForward(SRC, WEIGHTS, post_ops=[drupe.Sum()]).execute(**inputs())


def add_into_dst(operand, dst):
    """Runs a convolution whose operand has any strides, to offer the overlap check any pair."""
    post_ops = [drupe.Binary("add", Memory.from_numpy(operand).desc)]
    ConvForward(SRC, WEIGHTS, post_ops=post_ops).execute(**inputs(), post0_src=operand, dst=dst)


@given(
    st.integers(0, 400), st.integers(0, 400), st.lists(st.integers(0, 40), min_size=2, max_size=2)
)
@budget(max_examples=200)
def test_an_output_that_overlaps_is_never_accepted(dst_at, operand_at, strides):
    block = ones(1000)
    dst = block[dst_at:][:120].reshape(2, 3, 4, 5)
    steps = 4 * strides[0], 4 * strides[1], 0, 0
    operand = np.lib.stride_tricks.as_strided(block[operand_at:], (2, 3, 1, 1), steps)
    if np.shares_memory(dst, operand):
        with pytest.raises(InvalidArgument, match="dst overlaps post0_src"):
            add_into_dst(operand, dst)
    elif not np.may_share_memory(dst, operand):
        add_into_dst(operand, dst)
        assert (dst == 4).all()


def test_slices_of_one_array_may_be_read_and_written():
    block = ones(2, 4, 5, 8).transpose(0, 3, 1, 2)
    conv = ConvForward(Memory.from_numpy(block[:, :3]).desc, WEIGHTS, dst_format="nhwc")
    backward = drupe.ConvBackwardData(conv)  # diff_src has src's gaps
    gradient = ones(2, 4, 5, 3).transpose(0, 3, 1, 2)
    backward.execute(diff_dst=gradient, weights=ones(3, 3, 1, 1), diff_src=block[:, 3:6])
    assert block[1, :, 3, 4].tolist() == [1, 1, 1, 3, 3, 3, 1, 1]

    in_gaps = np.lib.stride_tricks.as_strided(block[0, 6:], (3, 3, 1, 1), (96, 32, 0, 0))
    conv = ConvForward(conv.query_md("src"), Memory.from_numpy(in_gaps).desc, dst_format="nhwc")
    backward = drupe.ConvBackwardData(conv)
    backward.execute(diff_dst=2 * gradient, weights=in_gaps, diff_src=block[:, :3])
    assert block[1, :, 3, 4].tolist() == [6, 6, 6, 3, 3, 3, 1, 1]
    with pytest.raises(InvalidArgument, match="diff_src overlaps weights"):
        backward.execute(diff_dst=gradient, weights=in_gaps, diff_src=block[:, 4:7])


def test_a_bound_call_keeps_its_buffers_and_sees_their_changes():
    storage = ones(120)
    alive = weakref.ref(storage)
    run = ConvForward(SRC, WEIGHTS).bind(src=storage.reshape(SRC.dims), weights=ones(3, 3, 1, 1))
    del storage
    gc.collect()
    assert (run()["dst"].numpy() == 3).all()
    alive()[:] = 2
    run()
    assert (run.outputs["dst"].numpy() == 6).all()
    del run
    assert alive() is None


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 1.5},
        {"stride": (1, 1, 1)},
        {"stride": 2**64 + 1},
        {"dilation": "1"},
        {"dilation": None},
        {"padding": "same"},
        {"padding": [(1, 2, 3), 1]},
        {"bias": ones(3)},
        {"dst_format": None},
        {"dst_format": "nchw\0"},
        {"algorithm": ["direct"]},
        {"post_ops": "relu"},
        {"post_ops": ["relu"]},
        {"post_ops": drupe.Sum()},
    ],
    ids=str,
)
def test_refuses_an_option_of_the_wrong_type(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        ConvForward(SRC, WEIGHTS, **options)


@pytest.mark.parametrize("array", [np.array(1.0), np.ones(3)], ids=["scalar", "vector"])
@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda x: ConvForward(SRC, WEIGHTS, post_ops=x), "post_ops"),
        (lambda x: drupe.Elementwise(x), "src_mds"),
        (lambda x: drupe.Elementwise(SRC, x), "steps"),
        (lambda x: drupe.Step(x), "Step"),
        (lambda x: drupe.Pad(SRC, x), "padding"),
        (lambda x: drupe.Resize(SRC, 8, scales=x), "scales"),
        (lambda x: drupe.NonMaxSuppression(SRC, SRC, 1, 0.5, x), "score_threshold"),
    ],
)
def test_an_array_in_the_wrong_place_is_named(make, name, array):
    with pytest.raises(InvalidArgument, match=name):
        make(array)


def test_refuses_what_is_no_descriptor_or_forward_pass():
    with pytest.raises(InvalidArgument, match="weights_md must be a MemoryDesc"):
        ConvForward(SRC, ones(3, 3, 1, 1))
    with pytest.raises(InvalidArgument, match=r"fwd must be a drupe\.ConvForward"):
        drupe.ConvBackwardWeights(SRC)
