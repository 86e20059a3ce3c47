"""The GRU primitives, in both forms, against a float64 reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import drupe
from drupe import MemoryDesc
from drupe._library import ffi, lib
from support.layouts import guarded
from support.lstm_reference import Problem, check, laid_out, reference, run, train

both_forms = pytest.mark.parametrize("cell", ["gru", "linear gru"])

PROBLEMS = {
    "one step": Problem(1, 1, 5, 87, weights_format="ldgoi"),
    "few rows": Problem(3, 1, 100, 140, direction="concat"),
    "looking ahead": Problem(5, 1, 3, 165, direction="reverse"),
    "two sequences": Problem(5, 2, 16, 70, direction="concat", src_format="ntc"),
    "every length": Problem(5, 6, 17, 17, L=3, direction="sum", lengths=(2, 0, 4, 1, 4, 3)),
    "ragged spans": Problem(
        9, 70, 18, 18, L=2, direction="concat", lengths=tuple(n * 7 % 10 for n in range(70)),
        weights_format="ldigo",
    ),
    "packed operands": Problem(2, 20, 100, 100, weights_format="ldgoi"),
    "no steps": Problem(0, 3, 4, 4, L=2, direction="concat"),
    "no sequences": Problem(3, 0, 4, 5, weights_format="ldgoi"),
}  # fmt: skip


@both_forms
@pytest.mark.parametrize("name", PROBLEMS)
def test_matches_the_reference(isa, name, cell):
    check(replace(PROBLEMS[name], cell=cell))


@st.composite
def problems(draw):
    T, N, H, L = (draw(st.integers(1, most)) for most in (6, 9, 90, 2))
    return Problem(
        *(T, N, draw(st.integers(1, 90)) if L == 1 else H, H, 0, L),
        cell=draw(st.sampled_from(["gru", "linear gru"])),
        direction=draw(st.sampled_from(["forward", "reverse", "concat", "sum"])),
        lengths=draw(st.none() | st.tuples(*[st.integers(0, T)] * N)),
        src_format=draw(st.sampled_from(["tnc", "ntc", "bca"])),
        weights_format=draw(st.sampled_from(["any", "ldigo", "ldgoi"])),
    )


@given(problem=problems())
def test_random_problems_match_the_reference(isa, problem):
    check(problem)


@both_forms
@pytest.mark.parametrize(
    "problem",
    [
        Problem(3, 1, 20, 400),
        Problem(30, 2, 80, 80, L=3),
        Problem(300, 1, 300, 108),
        Problem(7, 90, 24, 24, L=2, direction="concat", lengths=tuple(n % 8 for n in range(90))),
        Problem(5, 150, 9, 16, direction="reverse", weights_format="ldigo"),
        Problem(2, 20, 4, 300, lengths=(2, 2, 1, 0) * 5, weights_format="ldgoi"),
    ],
    ids=[
        "by cells",
        "one sequence each",
        "inputs alone",
        "by direction",
        "by sequences",
        "by both",
    ],
)
def test_same_bits_at_any_thread_count(problem, cell):
    problem = replace(problem, cell=cell)
    arrays = problem.arrays()
    drupe.set_num_threads(1)
    expected = run(problem, *arrays)
    for threads in (2, 3, 8):
        drupe.set_num_threads(threads)
        np.testing.assert_equal(run(problem, *arrays), expected, err_msg=f"{threads} threads")
    assert "threads: 1\n" not in problem.forward().explain()


@both_forms
def test_a_stream_in_pieces_has_the_bits_of_the_whole(cell):
    whole = Problem(261, 1, 2, 150, cell=cell)
    inputs, _ = whole.arrays()
    fwd = whole.forward(training=False)
    given = laid_out(fwd, inputs)
    expected = fwd.execute(**given)["dst_layer"].numpy()
    np.testing.assert_allclose(expected, reference(whole, inputs)["dst_layer"], atol=2e-5)
    for first, end in ((0, 1), (1, 4), (4, 261)):
        piece = replace(whole, T=end - first).forward(training=False)
        outputs = piece.execute(**given | {"src_layer": inputs["src_layer"][first:end]})
        np.testing.assert_array_equal(outputs["dst_layer"], expected[first:end])
        given["src_iter"] = outputs["dst_iter"]


@both_forms
def test_the_reset_gate_may_come_first(isa, cell):
    problem = replace(PROBLEMS["every length"], cell=cell)
    inputs, diffs = problem.arrays()

    def swapped(arrays):
        return {
            name: a[..., [1, 0, *range(2, a.shape[-2])], :]
            if "weights" in name or "bias" in name
            else a
            for name, a in arrays.items()
            if name != "workspace"
        }

    mds = (
        MemoryDesc(inputs[name].shape) for name in ("src_layer", "weights_layer", "weights_iter")
    )
    options = {"direction": "sum", "linear_before_reset": cell != "gru", "training": True}
    fwd = drupe.GRUForward(*mds, reset_gate_first=True, **options)
    found = train(fwd, laid_out(fwd, swapped(inputs)), diffs)
    for name, expected in swapped(run(problem, inputs, diffs)).items():
        np.testing.assert_allclose(found[name].numpy(), expected, 1e-4, 1e-5, err_msg=name)


@both_forms
def test_optional_inputs_are_zeros(cell):
    problem = replace(PROBLEMS["every length"], cell=cell)
    inputs, diffs = problem.arrays()
    optional = ("src_iter", "bias", "diff_dst_iter")
    zeroed = ({n: a * (n not in optional) for n, a in d.items()} for d in (inputs, diffs))
    left_out = ({n: a for n, a in d.items() if n not in optional} for d in (inputs, diffs))
    np.testing.assert_equal(run(problem, *left_out), run(problem, *zeroed))


@both_forms
@pytest.mark.parametrize("name", ["one step", "ragged spans"])
def test_accumulate_adds_to_the_parameters_gradients_alone(name, cell):
    problem = replace(PROBLEMS[name], cell=cell)
    inputs, diffs = problem.arrays()
    expected, fwd = run(problem, inputs, diffs), problem.forward()
    bwd = drupe.GRUBackward(fwd, accumulate=True)
    given = laid_out(bwd, inputs | diffs) | fwd.execute(**laid_out(fwd, inputs))
    before = {f"diff_{name}": inputs[name] for name in problem.dims()}
    for name, result in bwd.execute(**given, **laid_out(bwd, before)).items():
        held = 0 if name.startswith("diff_src") else before[name]
        np.testing.assert_allclose(result.numpy(), expected[name] + held, 1e-5, 1e-4, err_msg=name)


@both_forms
def test_a_nan_spoils_its_own_sequence_from_its_step_on(isa, cell):
    problem = Problem(4, 3, 5, 6, cell=cell)
    inputs, diffs = problem.arrays()
    inputs["src_layer"][2, 1, 0] = np.nan
    spoilt = np.zeros((4, 3, 6), bool)
    spoilt[2:, 1] = True
    np.testing.assert_array_equal(np.isnan(run(problem, inputs, diffs)["dst_layer"]), spoilt)


@both_forms
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("name", ["one step", "looking ahead", "every length"])
def test_writes_all_of_its_outputs_and_nothing_beside_a_buffer(name, at_end, cell):
    problem = replace(PROBLEMS[name], cell=cell)
    fwd = problem.forward()
    bwd = drupe.GRUBackward(fwd)
    inputs, diffs = (laid_out(bwd, arrays) for arrays in problem.arrays())
    expected, buffers = train(fwd, inputs, diffs), {}
    for name, memory in (inputs | diffs | expected).items():
        storage = guarded(memory.data.size, memory.data.dtype, at_end)
        storage[:] = np.nan if name in expected else memory.data
        buffers[name] = drupe.Memory(memory.desc, storage)
    fwd.execute(**{name: buffers[name] for name in buffers if name in fwd.args})
    bwd.execute(**buffers)
    for name, memory in expected.items():
        assert not np.isnan(buffers[name].data).any(), name
        np.testing.assert_array_equal(buffers[name].data, memory.data, err_msg=name)


SRC, LAYER, ITER = (3, 2, 5), (1, 1, 5, 3, 6), (1, 1, 6, 3, 6)


@pytest.mark.parametrize(
    ("dims", "options", "message"),
    [
        ((SRC, (1, 1, 5, 4, 6), ITER), {}, r"weights_layer .* is 4 and not 3"),
        ((SRC, LAYER, (1, 1, 5, 3, 6)), {}, r"weights_iter .* H, is 5 and not 6"),
        ((SRC, (2, 1, 5, 3, 6), (2, 1, 6, 3, 6)), {}, r"C \(5\) must equal H \(6\)"),
        ((SRC, LAYER, ITER), {"direction": "sum"}, "direction needs D = 2"),
        ((SRC, LAYER, ITER), {"linear_before_reset": "yes"}, "linear_before_reset must be"),
    ],
)
def test_bad_problems_are_refused(dims, options, message):
    with pytest.raises(drupe.InvalidArgument, match=message):
        drupe.GRUForward(*map(MemoryDesc, dims), **options)


def test_the_two_cells_passes_do_not_mix():
    gru, lstm = (Problem(1, 1, 1, 1, cell=cell).forward() for cell in ("gru", "lstm"))
    assert not any(name.endswith("_c") for name in drupe.GRUBackward(gru).args)
    with pytest.raises(drupe.InvalidArgument, match=r"must be a drupe\.GRUForward"):
        drupe.GRUBackward(lstm)
    mds = [MemoryDesc(dims) for dims in (SRC, LAYER, ITER)]
    out, handles = ffi.new("drupe_primitive **"), [md._handle for md in mds]
    statuses = [
        lib.drupe_gru_backward_create(out, lstm._handle, 0),
        lib.drupe_lstm_backward_create(out, gru._handle, 0),
        lib.drupe_gru_forward_create(out, *handles, ffi.new("drupe_gru_options *", [7])),  # size
    ]
    assert statuses == [lib.DRUPE_INVALID_ARGUMENT] * 3
