"""What planning decides, and what it refuses."""

import itertools
import re

import numpy as np
import pytest

import drupe
from drupe import ConvForward, Depthwise, Eltwise, InvalidArgument, MemoryDesc, Sum, Unsupported
from drupe._library import ffi, lib
from support.conv_cases import activation_tags, all_passes

LAYOUTS = ["nhwc", "nchw", "nChw8c", "nChw16c"]

# The weights' dims, and the stride.
LAYERS = {
    "1x1": ((256, 64, 1, 1), 1),
    "deep 1x1": ((512, 2048, 1, 1), 1),
    "strided 1x1": ((8, 4, 1, 1), 2),
    "3x3": ((128, 128, 3, 3), 1),
    "strided 3x3": ((256, 256, 3, 3), 2),
    "first layer": ((64, 3, 7, 7), 2),
    "depthwise": ((144, 1, 1, 3, 3), 1),
    "strided depthwise": ((96, 1, 1, 5, 5), 2),
    "narrow groups": ((32, 4, 4, 3, 3), 1),
}
each_layer = pytest.mark.parametrize("layer", LAYERS)
two_machines = pytest.mark.parametrize("machine", ["haswell", "zen5"], indirect=True)


def plan(layer, batch, height, width, layout="nhwc", **options):
    weights, stride = LAYERS[layer]
    channels = weights[-3] * (weights[0] if len(weights) == 5 else 1)
    src = MemoryDesc((batch, channels, height, width), format=layout)
    return ConvForward(
        src, MemoryDesc(weights), bias=True, stride=stride, padding=weights[-1] // 2, **options
    )


@each_layer
def test_one_weights_layout(isa, layer):
    found = set()
    for threads, size, layout in itertools.product(
        (1, 64), [(1, 1, 1), (8, 7, 7), (256, 300, 56)], LAYOUTS
    ):
        drupe.set_num_threads(threads)
        forward, backward, gradient = all_passes(plan(layer, *size, layout))
        found |= {p.query_md("weights") for p in (forward, backward)}
        found.add(gradient.query_md("diff_weights"))
        assert backward.query_md("diff_src") == gradient.query_md("src") == forward.query_md("src")
        assert backward.query_md("diff_dst") == forward.query_md("dst")
        assert gradient.query_md("diff_dst") == forward.query_md("dst")
    assert len(found) == 1


@pytest.mark.parametrize(
    ("src", "expected"),
    [
        *[(MemoryDesc((2, 20, 5, 6), format=tag), tag) for tag in LAYOUTS],
        (MemoryDesc((2, 20, 5, 6)), "nhwc"),
        (MemoryDesc((2, 1, 5, 6), format="nchw"), "nhwc"),  # src is channels-last too
        (MemoryDesc((2, 20, 1, 1), format="nchw"), "nhwc"),
        (MemoryDesc.from_strides((2, 20, 5, 6), (2000, 1, 300, 32)), "nhwc"),  # without the gaps
        (MemoryDesc.from_strides((2, 20, 5, 6), (2000, 50, 8, 1)), "nchw"),
    ],
    ids=str,
)
def test_dst_follows_src(src, expected):
    weights = MemoryDesc((24, src.dims[1], 1, 1))
    for post_ops in [], [Depthwise()]:
        dst = ConvForward(src, weights, padding=1, post_ops=post_ops).query_md("dst")
        assert dst == MemoryDesc(dst.dims, format=expected)
        for tag in LAYOUTS:
            forward = ConvForward(src, weights, padding=1, post_ops=post_ops, dst_format=tag)
            assert forward.query_md("dst") == MemoryDesc(dst.dims, format=tag)


def scratch(primitive):
    return sum(map(int, re.findall(r"\d+", re.search("scratch: .*", primitive.explain())[0])))


@each_layer
@pytest.mark.parametrize("layout", LAYOUTS)
@two_machines
def test_scratch_is_bounded_by_the_tiles(isa, machine, layer, layout):
    drupe.set_num_threads(2)

    def needs(*size):
        return np.array([scratch(p) for p in all_passes(plan(layer, *size, layout))])

    large = needs(8, 512, 8192)
    for larger in (800, 512, 8192), (8, 51200, 8192), (8, 512, 819200):
        assert (needs(*larger) <= 1.5 * large).all()  # the shape of a box varies a little
    assert large.max() < 16 << 20


@pytest.mark.parametrize("sizes", [(441000, 44100), (512, 512, 201, 201), (64,) * 3 + (63,) * 3])
def test_scratch_under_a_huge_kernel_is_in_proportion_to_it(isa, machine, sizes):
    image, kernel = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    src, weights = MemoryDesc((1, 1, *image)), MemoryDesc((1, 1, *kernel))
    for primitive in all_passes(drupe.ConvForward(src, weights, padding=kernel[0] // 2)):
        assert scratch(primitive) < 80 << 20


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_ring_does_not_grow_with_the_height(isa, machine, layout):
    drupe.set_num_threads(2)
    sizes = (2, 1000), (200, 1000), (2, 100000)
    plans = [plan("1x1", *size, 112, layout, post_ops=[Depthwise()]) for size in sizes]
    assert len(set(map(scratch, plans))) == 1


@pytest.mark.parametrize("layout", range(4))
@pytest.mark.parametrize("filters", [(48, 32), (32, 1, 1), (2, 24, 16)], ids=str)
@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (3, 1), (5, 2)])
def test_axes_of_size_one_change_no_plan(isa, layout, filters, taps, stride):
    def plans(before, after):
        def spread(value, elsewhere=1):
            return (*[elsewhere] * before, value, *[elsewhere] * after)

        src = MemoryDesc((3, 32, *spread(500)), format=activation_tags(3 + before + after)[layout])
        weights = MemoryDesc((*filters, *spread(taps)))
        forward = ConvForward(src, weights, stride=spread(stride, 3), padding=spread(taps // 2, 0))
        return [p.explain().split("folded problem")[1] for p in all_passes(forward)]

    for before, after in (1, 0), (0, 1), (2, 0), (1, 1), (0, 2):
        assert plans(before, after) == plans(0, 0)


def imbalance(primitive, threads):
    """The busiest thread's work over an even share of it among all the threads, idle ones too."""
    line = re.search(r"threads: (\d+) .*the busiest has ([\d.]+) times", primitive.explain())
    return float(line[2]) * threads / int(line[1])


@each_layer
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("threads", [64, 256])
@two_machines
def test_many_threads_are_planned_even_shares(isa, machine, layer, layout, threads):
    drupe.set_num_threads(threads)
    size = (250, 224, 224) if layer == "strided 1x1" else (50, 112, 112)
    passes = all_passes(plan(layer, *size, layout))
    # Only large weights give their gradient 256 parts, as its partial sums are of bounded size.
    few_weights = layer in ("first layer", "depthwise", "strided depthwise", "narrow groups")
    for primitive in passes[:2] if threads == 256 and few_weights else passes:
        assert imbalance(primitive, threads) <= 1.1, primitive.explain()


def written_by_each_thread(primitive, threads):
    """Runs the workers one at a time, last first, and counts the outputs that each one fills."""
    memories = {name: drupe.Memory(primitive.query_md(name)) for name in primitive.args}
    output = memories["dst" if "dst" in memories else "diff_src"].data
    output[:], counts = np.nan, []

    @ffi.callback("void(void *, int, drupe_task, void *)")
    def run(context, wanted, task, job):
        for index in reversed(range(wanted)):
            task(job, index, wanted)
            counts.append(np.count_nonzero(output == 0) - sum(counts))

    size = ffi.callback("int(void *)", lambda context: threads)
    pool = ffi.new("drupe_thread_pool *", (run, size))
    lib.drupe_set_thread_pool(pool)
    try:
        primitive.execute(**memories)
    finally:
        lib.drupe_set_thread_pool(ffi.NULL)
    assert sum(counts) == output.size
    return np.array(counts) * threads / output.size


@pytest.mark.parametrize("layer", ["1x1", "3x3", "first layer", "depthwise", "narrow groups"])
@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_many_threads_do_even_shares(layer, layout):
    for primitive in all_passes(plan(layer, 2, 64, 48, layout))[:2]:
        first, *others = written_by_each_thread(primitive, 32)
        assert max(others) <= 1.1, primitive.explain()
        assert first <= 5 * 1.1  # it also helps four others, who have not started


SRC, WEIGHTS = MemoryDesc((1, 4, 5, 5)), MemoryDesc((6, 4, 3, 3))
POINTWISE = MemoryDesc((6, 4, 1, 1))
I32 = {"src_md": MemoryDesc(SRC.dims, "i32"), "weights_md": MemoryDesc(WEIGHTS.dims, "i32")}


def create(src_md=SRC, weights_md=WEIGHTS, **options):
    return ConvForward(src_md, weights_md, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"src_md": MemoryDesc((4, 5))}, "src .* one to three spatial axes"),
        ({"src_md": MemoryDesc((1, 4, 5, 5, 5, 5))}, "src .* one to three spatial axes"),
        ({"src_md": MemoryDesc((1, 5, 5, 4))}, "4 input channels, but src has 5.*logical order"),
        ({"weights_md": MemoryDesc((6, 4, 3))}, "weights: expected 4 dims"),
        ({"weights_md": MemoryDesc((3, 2, 1, 3, 3))}, r"weights: they take 3 group\(s\)"),
        ({"weights_md": MemoryDesc((0, 2, 4, 3, 3))}, "weights: there are 0 groups"),
        ({"weights_md": MemoryDesc((6, 4, 3, 0))}, "weights: the kernel is empty on .* axis 1"),
        ({"weights_md": MemoryDesc((6, 4, 6, 3))}, "weights: .* larger than src's 5 pixels"),
        ({"weights_md": I32["weights_md"]}, "weights: the dtype is i32 and src's is f32"),
        ({"dilation": 3}, "dilation 3 is larger than"),
        ({"dilation": 0}, "dilation: 0 .* limits, 1 to 2\\^40"),
        ({"stride": (1, 0)}, "stride: 0 on spatial axis 1"),
        ({"stride": 2**41}, "stride: .* limits"),
        ({"stride": (1, 1, 1)}, "stride"),
        ({"padding": [(0, 0), (0, -1)]}, "padding: -1 on spatial axis 1"),
        ({"padding": 2**38}, "dst is too large"),
        ({"dst_format": "ncw"}, "dst_format"),
        ({"algorithm": "fft"}, "algorithm.*direct"),
        ({"post_ops": [Depthwise()]}, "Depthwise must follow a 2D convolution with a 1x1"),
        ({"weights_md": POINTWISE, "post_ops": [Depthwise(), Depthwise()]}, "Depthwise"),
        ({"weights_md": POINTWISE, "post_ops": [Sum(), Depthwise()]}, "Sum"),
        (
            {"weights_md": POINTWISE, "post_ops": [Depthwise(9)]},
            "post_ops: Depthwise.* larger than",
        ),
    ],
)
def test_refuses_a_wrong_problem(change, message):
    with pytest.raises(InvalidArgument, match=message):
        create(**change)


@pytest.mark.parametrize("backward", [drupe.ConvBackwardData, drupe.ConvBackwardWeights])
def test_refuses_what_has_no_backward_pass(backward):
    for options in (
        {"post_ops": [Eltwise("relu")]},
        {"post_ops": [Sum()]},
        {"weights_md": POINTWISE, "post_ops": [Depthwise()]},
        {"algorithm": "winograd"},
    ):
        forward = create(**options)
        with pytest.raises(InvalidArgument, match="direct forward convolution with no post-ops"):
            backward(forward)
    with pytest.raises(Unsupported, match="f32 only"):
        backward(create(**I32))


def test_refuses_post_ops_on_integers():
    with pytest.raises(Unsupported, match=r"post_ops.*f32 only"):
        create(**I32, post_ops=[Eltwise("relu")])


def test_a_refused_call_changes_no_buffer():
    fused = create(weights_md=POINTWISE, bias=True, post_ops=[Depthwise(), Sum()])
    for primitive in *all_passes(create(bias=True), accumulate=True), fused:
        arguments = {name: drupe.Memory(primitive.query_md(name)) for name in primitive.args}
        for memory in arguments.values():
            memory.data[:] = 7
        for name in arguments:
            wrong = np.ones([dim + 1 for dim in primitive.query_md(name).dims], np.float32)
            with pytest.raises(InvalidArgument, match=name):
                primitive.execute(**{**arguments, name: wrong})
        assert all((memory.data == 7).all() for memory in arguments.values())
