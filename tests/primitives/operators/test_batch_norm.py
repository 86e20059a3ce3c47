"""Batch normalisation, forward and backward, against PyTorch in float64."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import drupe
from drupe import (
    BatchNormBackward,
    BatchNormForward,
    Eltwise,
    InvalidArgument,
    MemoryDesc,
    Unsupported,
)
from support.views import channels_last, md_of, random_dims, random_view, seeds

CLIPS = [
    ([], lambda y: y),
    ([Eltwise("relu")], torch.relu),
    ([Eltwise("clip", -0.5, 1.0)], lambda y: functional.hardtanh(y, -0.5, 1.0)),
]
# Several shares, cells and slabs, folded pixels with some left over, long and short planes, and
# results that are streamed.
LARGE = [(3, 24, 41, 41), (9, 3, 77, 77), (2, 300, 9, 9), (1100, 2096), (40000, 1), (300, 70, 3)]


def floats(rng, dims):
    return rng.standard_normal(dims, np.float32)


def step(x, diff_dst, inputs, dst=None, **options):
    fwd = BatchNormForward(md_of(x), dst_md=md_of(diff_dst), **options)
    inputs = {name: array.copy() for name, array in inputs.items()}
    results = fwd.execute(src=x, dst=dst, **inputs)
    workspace = results.pop("workspace")
    results |= BatchNormBackward(fwd).execute(src=x, diff_dst=diff_dst, workspace=workspace)
    return {name: memory.numpy() for name, memory in results.items()}


def expected(x, diff_dst, inputs, clip=CLIPS[0][1], use_running=False, momentum=0.1, epsilon=1e-5):
    channels = x.shape[1]
    given = {"scale": np.ones(channels), "bias": np.zeros(channels), "src": x} | inputs
    t = {name: torch.tensor(array, dtype=torch.float64) for name, array in given.items()}
    sources = [t[name].requires_grad_() for name in ("src", "scale", "bias")]
    running = t.get("running_mean"), t.get("running_variance")
    y = functional.batch_norm(t["src"], *running, *sources[1:], not use_running, momentum, epsilon)
    gradients = torch.autograd.grad(clip(y), sources, torch.tensor(diff_dst).double())
    axes = (0, *range(2, x.ndim))
    used = running if use_running else (t["src"].mean(axes), t["src"].var(axes, correction=0))
    results = dict(zip(("diff_src", "diff_scale", "diff_bias"), gradients, strict=True))
    results |= {"dst": clip(y), "mean": used[0], "variance": used[1]}
    results |= {name: t[name] for name in inputs if "running" in name and not use_running}
    return {name: tensor.detach().numpy() for name, tensor in results.items()}


def assert_close(results, wanted, tolerance=2e-5):
    assert results.keys() == wanted.keys()
    for name, array in wanted.items():
        allowed = tolerance * max(np.abs(array).max(), 1)
        np.testing.assert_allclose(results[name], array, rtol=0, atol=allowed, err_msg=name)


def test_any_layout_and_options(isa):
    for seed in seeds(isa, 40):
        rng = np.random.default_rng(seed)
        dims = random_dims(rng, rng.integers(2, 6))
        use_running = bool(np.prod(dims) <= 2 * dims[1] or rng.random() < 0.3)
        x, diff_dst = (random_view(rng, floats(rng, dims)) for _ in range(2))
        inputs = {name: floats(rng, dims[1]) for name in ("scale", "bias") if rng.random() < 0.7}
        if use_running or rng.random() < 0.7:
            inputs["running_mean"] = floats(rng, dims[1])
            inputs["running_variance"] = np.exp(floats(rng, dims[1]))
        post_ops, clip = CLIPS[rng.integers(3)]
        options = {"use_running": use_running, "momentum": rng.random(), "epsilon": 0.01}
        results = step(x, diff_dst, inputs, post_ops=post_ops, **options)
        assert_close(results, expected(x, diff_dst, inputs, clip, **options))


@pytest.mark.parametrize("dims", LARGE, ids=str)
@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
def test_a_far_mean_on_any_threads(dims, layout):
    """The spread is some twenty steps of f32, so a mean rounded to f32 would not do."""
    rng = np.random.default_rng(0)
    x, diff_dst = layout(floats(rng, dims) / 50 + 10_000), layout(floats(rng, dims))
    inputs = {"scale": floats(rng, dims[1])}
    results = []
    for threads in (1, 2, 5):
        drupe.set_num_threads(threads)
        results.append(step(x, diff_dst, inputs))
        np.testing.assert_equal(results[-1], results[0])
    assert_close(results[0], expected(x, diff_dst, inputs))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
def test_outliers_constants_and_nans_stay_in_their_channels(isa, layout):
    rng = np.random.default_rng(0)
    x, diff_dst = layout(floats(rng, (4, 5, 700))), layout(floats(rng, (4, 5, 700)))
    x[0, 0, 0], x[:, 1], x[:2, 2] = 1e5, 1234.5, 300
    wanted = expected(x[:, :4], diff_dst[:, :4], {})
    x[2, 4, 9] = np.nan
    results = step(x, diff_dst, {})
    assert np.isnan(results["dst"][:, 4]).all()
    assert not results["dst"][:, 1].any()
    for c in range(4):
        mine, theirs = (
            {name: a[:, c] if a.ndim > 1 else a[c] for name, a in each.items()}
            for each in (results, wanted)
        )
        assert_close(mine, theirs)


def test_in_place_and_accumulated(isa):
    rng = np.random.default_rng(0)
    x, diff_dst = floats(rng, (6, 20, 9)), floats(rng, (6, 20, 9))
    wanted = step(x, diff_dst, {}, post_ops=CLIPS[1][0])
    fwd, y = BatchNormForward(md_of(x), post_ops=CLIPS[1][0]), x.copy()
    workspace = fwd.execute(src=y, dst=y)["workspace"]
    sums = {"diff_scale": np.ones(20, np.float32), "diff_bias": np.ones(20, np.float32)}
    bwd = BatchNormBackward(fwd, accumulate=True)
    bwd.execute(src=x, diff_dst=diff_dst, diff_src=diff_dst, workspace=workspace, **sums)
    np.testing.assert_equal((y, diff_dst), (wanted["dst"], wanted["diff_src"]))
    assert_close(sums, {name: wanted[name] + 1 for name in sums})


@pytest.mark.parametrize("dims", [(0, 3, 4), (2, 3, 0), (2, 0, 4)])
def test_an_empty_batch_changes_nothing(dims):
    x, running = np.zeros(dims, np.float32), np.full(dims[1], 7, np.float32)
    results = step(x, x, {"running_mean": running, "running_variance": running})
    np.testing.assert_equal([results["running_mean"], results["running_variance"]], [running] * 2)
    assert not results["diff_scale"].any()
    assert not results["diff_bias"].any()


MD = MemoryDesc((2, 8, 3, 3))


@pytest.mark.parametrize(
    ("md", "options", "error", "words"),
    [
        (MemoryDesc((8,)), {}, InvalidArgument, "needs \\(N, C\\)"),
        (MemoryDesc((1, 8, 1)), {}, InvalidArgument, "one value in each channel"),
        (MemoryDesc((2, 8), "bf16"), {}, InvalidArgument, "must be f32"),
        (MemoryDesc((2, 8, 3, 3), "f32", "nChw8c"), {}, Unsupported, "blocked"),
        (MD, {"dst_md": MemoryDesc((2, 8))}, InvalidArgument, "dst has dims"),
        (MD, {"epsilon": -1}, InvalidArgument, "epsilon"),
        (MD, {"momentum": 2}, InvalidArgument, "momentum"),
        (MD, {"momentum": None}, InvalidArgument, "momentum"),
        (MD, {"post_ops": [Eltwise("relu", 0.1)]}, Unsupported, "no slope"),
        (MD, {"post_ops": [drupe.Sum()]}, Unsupported, "one relu"),
    ],
)
def test_refusals(md, options, error, words):
    with pytest.raises(error, match=words):
        BatchNormForward(md, **options)


def test_misuse():
    with pytest.raises(InvalidArgument, match="BatchNormForward, not Softmax"):
        BatchNormBackward(drupe.Softmax(MD))
    fwd = BatchNormForward(MD, use_running=True)
    with pytest.raises(InvalidArgument, match="running_mean is missing"):
        fwd.execute(src=drupe.Memory(fwd.query_md("src")))
