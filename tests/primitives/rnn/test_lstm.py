"""The LSTM primitives' results, against a float64 reference and PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from support.lstm_reference import OUTPUTS, WEIGHTS, Problem, check, laid_out, reference, run, train

DIRECTIONS = ("forward", "reverse", "concat", "sum")

PROBLEMS = {
    "one step": Problem(1, 1, 5, 7),
    "few rows": Problem(2, 2, 100, 150, P=100, L=2, direction="sum"),
    "streaming": Problem(9, 1, 53, 70, direction="concat"),
    "looking ahead": Problem(5, 1, 3, 165, direction="reverse", peephole=True),
    "nothing ahead": Problem(1, 1, 3, 150, weights_format="ldgoi"),
    "two sequences": Problem(5, 2, 16, 64, direction="reverse", src_format="ntc"),
    "three layers": Problem(4, 3, 20, 20, L=3, direction="sum", peephole=True),
    "projected": Problem(4, 7, 9, 37, P=9, L=2, direction="concat", peephole=True),
    "wide projection": Problem(3, 2, 5, 6, P=83, weights_format="ldgoi"),
    "every length": Problem(5, 6, 3, 17, direction="concat", lengths=(2, 0, 4, 1, 4, 3)),
    "equal lengths": Problem(5, 2, 3, 4, direction="sum", lengths=(3, 3)),
    "several spans": Problem(7, 101, 6, 6, L=2, direction="sum", weights_format="ldgoi"),
    "ragged spans": Problem(
        9, 70, 5, 18, P=5, L=2, direction="concat", peephole=True,
        lengths=tuple(n * 7 % 10 for n in range(70)), weights_format="ldigo",
    ),
    "copied operands": Problem(2, 140, 1400, 5, P=100, weights_format="ldgoi"),
    "blocked input": Problem(3, 5, 11, 8, direction="reverse", src_format="aBC2b8c"),
    "blocked weights": Problem(3, 5, 11, 19, weights_format="abCdE4c8e"),
    "no steps": Problem(0, 3, 4, 4, L=2, direction="concat", peephole=True),
    "no sequences": Problem(3, 0, 4, 5, P=2, weights_format="ldgoi"),
    "empty sequences": Problem(3, 2, 4, 5, direction="sum", lengths=(0, 0)),
}  # fmt: skip


@pytest.mark.parametrize("name", PROBLEMS)
def test_matches_the_reference(isa, name):
    check(PROBLEMS[name])


@st.composite
def problems(draw):
    T, N, H = draw(st.integers(1, 6)), draw(st.integers(1, 9)), draw(st.integers(1, 90))
    P, L = draw(st.just(0) | st.integers(1, 90)), draw(st.integers(1, 2))
    return Problem(
        *(T, N, draw(st.integers(1, 90)) if L == 1 else P or H, H, P, L),
        direction=draw(st.sampled_from(DIRECTIONS)),
        peephole=draw(st.booleans()),
        lengths=draw(st.none() | st.tuples(*[st.integers(0, T)] * N)),
        src_format=draw(st.sampled_from(["tnc", "ntc", "bca"])),
        weights_format=draw(st.sampled_from(["any", "ldigo", "ldgoi"])),
    )


@given(problem=problems())
def test_random_problems_match_the_reference(isa, problem):
    check(problem)


def test_a_long_sequence_crosses_spans(isa):
    check(Problem(300, 1, 3, 3, L=2, direction="reverse"))


def test_a_stream_in_pieces_has_the_bits_of_the_whole(isa):
    """The whole crosses a span, and the pieces start at odd steps."""
    whole = Problem(261, 1, 2, 130)
    inputs, _ = whole.arrays()
    fwd = whole.forward(training=False)
    given = laid_out(fwd, inputs)
    expected = fwd.execute(**given)["dst_layer"].numpy()
    for first, end in ((0, 1), (1, 4), (4, 7), (7, 261)):
        piece = replace(whole, T=end - first).forward(training=False)
        assert "looking ahead" in piece.explain()
        outputs = piece.execute(**given | {"src_layer": inputs["src_layer"][first:end]})
        np.testing.assert_array_equal(outputs["dst_layer"], expected[first:end])
        given |= {"src_iter": outputs["dst_iter"], "src_iter_c": outputs["dst_iter_c"]}


def test_optional_inputs_are_zeros():
    problem = PROBLEMS["three layers"]
    inputs, diffs = problem.arrays()
    optional = ("src_iter", "src_iter_c", "bias", "diff_dst_iter", "diff_dst_iter_c")
    zeroed = ({n: a * (n not in optional) for n, a in d.items()} for d in (inputs, diffs))
    left_out = ({n: a for n, a in d.items() if n not in optional} for d in (inputs, diffs))
    np.testing.assert_equal(run(problem, *left_out), run(problem, *zeroed))


@pytest.mark.parametrize("size", [90.0, 1e30])
def test_gates_saturate(isa, size):
    problem = Problem(2, 1, 1, 16)
    inputs, diffs = problem.arrays()
    signs = 1 - 2 * (np.arange(16) >> np.arange(4)[:, None] & 1)  # all 16 combinations
    inputs["bias"][0, 0] = size * signs
    results = run(problem, inputs, diffs)
    for name, expected in reference(problem, inputs).items():
        np.testing.assert_allclose(results[name], expected, rtol=1e-6, atol=1e-7)
    assert np.abs(results["diff_bias"]).max() < 1e-30
    assert all(np.isfinite(result).all() for result in results.values())


@pytest.mark.parametrize("name", ["projected", "ragged spans", "copied operands", "no steps"])
def test_accumulate_adds_to_the_parameters_gradients_alone(name):
    problem = PROBLEMS[name]
    inputs, diffs = problem.arrays()
    expected = run(problem, inputs, diffs)
    fwd = problem.forward()
    bwd = drupe.LSTMBackward(fwd, accumulate=True)
    given = laid_out(bwd, inputs | diffs) | fwd.execute(**laid_out(fwd, inputs))
    with pytest.raises(drupe.InvalidArgument, match="diff_weights_layer is missing"):
        bwd.execute(**given)

    before = {f"diff_{name}": inputs[name] for name in problem.dims()}
    for name, result in bwd.execute(**given, **laid_out(bwd, before)).items():
        held = 0 if name.startswith("diff_src") else before[name]
        np.testing.assert_allclose(result.numpy(), expected[name] + held, 1e-5, 1e-4, err_msg=name)


def test_weights_have_one_layout(isa):
    problem = Problem(50, 1, 53, 250, P=40, direction="concat", peephole=True)
    first = problem.forward(training=False)
    for fwd in (problem.forward(), replace(problem, T=1, N=300).forward()):
        bwd = drupe.LSTMBackward(fwd)
        for name in (*WEIGHTS, "bias", "weights_peephole"):
            layouts = fwd.query_md(name), bwd.query_md(name), bwd.query_md(f"diff_{name}")
            assert layouts == (first.query_md(name),) * 3


def test_gradients_have_zeros_in_their_padding(isa):
    problem = PROBLEMS["projected"]
    fwd = problem.forward()
    bwd = drupe.LSTMBackward(fwd)
    inputs, diffs = problem.arrays()
    inputs["src_layer"][0, 0, 0] = np.inf  # whose product with a zero is not zero
    results = train(fwd, laid_out(fwd, inputs), laid_out(bwd, diffs))
    for name in WEIGHTS:
        gradient = results[f"diff_{name}"]
        clean = drupe.reorder(gradient.numpy(), gradient.desc)
        np.testing.assert_array_equal(gradient.data, clean.data)


@pytest.mark.parametrize("tag", ["tnc", "ntc", "bca"])
def test_dst_layer_follows_src_layer(tag):
    fwd = Problem(3, 2, 5, 4, direction="concat", src_format=tag).forward()
    assert fwd.query_md("dst_layer") == drupe.MemoryDesc((3, 2, 8), format=tag)


def test_has_no_argument_of_a_feature_that_is_off():
    plain = Problem(1, 1, 1, 1)
    assert set(plain.forward(training=False).args) == {*plain.dims(), "lengths", *OUTPUTS}
    full = set(replace(plain, P=1, peephole=True).forward().args)
    assert full - set(plain.forward(training=False).args) == {
        "weights_peephole",
        "weights_projection",
        "workspace",
    }


def _scratch(primitive):
    return int(primitive.explain().rpartition("scratch: ")[2].split()[0])


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_inference_scratch_does_not_grow_with_the_steps(direction):
    short, long = (Problem(T, 8, 32, 32, L=2, direction=direction) for T in (1024, 1024_000))
    assert _scratch(long.forward(training=False)) == _scratch(short.forward(training=False))
    sizes = [problem.forward().query_md("workspace").size for problem in (short, long)]
    assert 900 < sizes[1] / sizes[0] <= 1000


def test_explain_says_what_happens_to_the_weights(isa):
    packed, plain = (Problem(9, 1, 8, 40, weights_format=tag).forward() for tag in ("any", "ldgoi"))
    assert isa in packed.impl
    assert "weights_iter: 12 blocks of 40x16 f32, used in place" in packed.explain()
    assert "weights_iter: 12 blocks of 40x16 f32, in scratch, copied once" in plain.explain()
    assert "weights_iter: 12 transposed blocks" in drupe.LSTMBackward(packed).explain()
