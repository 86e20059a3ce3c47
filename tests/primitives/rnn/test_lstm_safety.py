"""What an LSTM must withstand: bad input, NaN where nothing is to be read, and any thread count."""

import re
from dataclasses import replace

import numpy as np
import pytest

import drupe
from drupe import MemoryDesc
from drupe._library import ffi, lib
from support.layouts import guarded
from support.lstm_reference import WEIGHTS, Problem, laid_out, run, train

RAGGED = Problem(4, 5, 7, 21, P=7, L=2, direction="concat", peephole=True, lengths=(2, 0, 4, 1, 3))


@pytest.mark.parametrize(
    "problem",
    [
        Problem(3, 1, 20, 300),
        Problem(3, 3, 20, 170, P=90, direction="sum", peephole=True, weights_format="ldgoi"),
        Problem(7, 90, 24, 24, L=2, direction="concat", lengths=tuple(n % 8 for n in range(90))),
        Problem(5, 150, 9, 16, P=5, direction="reverse", weights_format="ldigo"),
        Problem(3, 20, 4, 33, P=900, lengths=(3, 2, 1, 3) * 5),
    ],
    ids=["by cells", "projected", "by direction", "by sequences", "by both"],
)
def test_same_bits_at_any_thread_count(isa, problem):
    arrays = problem.arrays()
    drupe.set_num_threads(1)
    expected = run(problem, *arrays)
    for threads in (2, 3, 4, 7, 64):
        drupe.set_num_threads(threads)
        assert "threads: 1\n" not in problem.forward().explain()
        np.testing.assert_equal(run(problem, *arrays), expected, err_msg=f"{threads} threads")
        inference = problem.forward(training=False)
        for name, result in inference.execute(**laid_out(inference, arrays[0])).items():
            np.testing.assert_array_equal(result, expected[name], err_msg=f"{threads} threads")


@pytest.mark.parametrize("threads", [64, 256])
@pytest.mark.parametrize(("batch", "cells"), [(128, 1024), (2000, 650), (4096, 64)])
def test_many_threads_share_a_step_evenly(threads, batch, cells):
    drupe.set_num_threads(threads)
    plan = Problem(100, batch, cells, cells, direction="concat").forward().explain()
    assert f"threads: {threads}, half for each direction" in plan
    busiest = re.search(r"the busiest has (\d+) cells of (\d+) sequences", plan)
    assert int(busiest[1]) * int(busiest[2]) <= 1.1 * batch * cells / (threads // 2)


@pytest.mark.parametrize("problem", [RAGGED, replace(RAGGED, T=2, N=2, lengths=(1, 2))])
def test_nan_in_padding_or_past_a_length_reaches_no_result(isa, problem):
    inputs, diffs = problem.arrays()
    expected = run(problem, inputs, diffs)
    del expected["workspace"]  # which holds padding lanes too
    past = np.arange(problem.T)[:, None] >= inputs["lengths"]
    inputs["src_layer"][past] = diffs["diff_dst_layer"][past] = np.nan
    fwd = problem.forward()
    given = laid_out(fwd, inputs)
    for name in WEIGHTS:
        padding = drupe.reorder(np.ones_like(inputs[name]), given[name].desc).data == 0
        assert padding.any()
        given[name].data[padding] = np.nan
    results = train(fwd, given, diffs)
    np.testing.assert_equal({name: results[name].numpy() for name in expected}, expected)
    assert not expected["dst_layer"][past].any()
    assert not expected["diff_src_layer"][past].any()


def test_a_step_too_small_to_divide_has_no_barrier(isa):
    drupe.set_num_threads(2)
    for problem in (Problem(20, 2, 80, 80, L=3), Problem(100, 1, 512, 64)):
        assert "needs no barrier" in problem.forward(training=False).explain()


def test_a_nan_spoils_its_own_sequence_from_its_step_on(isa):
    problem = Problem(4, 3, 5, 6)
    inputs, diffs = problem.arrays()
    inputs["src_layer"][2, 1, 0] = np.nan
    results = run(problem, inputs, diffs)
    spoilt = np.zeros((4, 3, 6), bool)
    spoilt[2:, 1] = True
    np.testing.assert_array_equal(np.isnan(results["dst_layer"]), spoilt)
    assert np.isfinite(results["diff_src_layer"][:, ::2]).all()


def filled_outputs(primitive):
    outputs = {name: drupe.Memory(primitive.query_md(name)) for name in primitive._outputs}
    for memory in outputs.values():
        memory.data[:] = 7
    return outputs


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize(
    "problem",
    [
        RAGGED,
        replace(RAGGED, direction="sum", src_format="ntc", weights_format="ldgoi", lengths=None),
        Problem(3, 1, 5, 131, direction="reverse", weights_format="ldigo"),
        Problem(3, 5, 11, 8, src_format="aBC2b8c"),
    ],
    ids=["ragged", "plain weights", "one sequence", "blocked input"],
)
def test_writes_all_of_its_outputs_and_nothing_beside_a_buffer(isa, problem, at_end):
    """Every buffer lies against a guard page, and the outputs start as NaN."""
    fwd = problem.forward()
    bwd = drupe.LSTMBackward(fwd)
    inputs, diffs = (laid_out(bwd, arrays) for arrays in problem.arrays())
    expected = train(fwd, inputs, diffs)
    buffers = {}
    for name, memory in (inputs | diffs | expected).items():
        storage = guarded(memory.data.size, memory.data.dtype, at_end)
        storage[:] = np.nan if name in expected else memory.data
        buffers[name] = drupe.Memory(memory.desc, storage)
    fwd.execute(**{name: buffers[name] for name in buffers if name in fwd.args})
    bwd.execute(**buffers)
    for name, memory in expected.items():
        assert not np.isnan(buffers[name].data).any(), name
        np.testing.assert_array_equal(buffers[name].data, memory.data, err_msg=name)


def test_no_steps_give_the_initial_state_and_zero_gradients():
    problem = replace(RAGGED, T=0, lengths=None)
    inputs, diffs = problem.arrays()
    fwd = problem.forward()
    bwd = drupe.LSTMBackward(fwd)
    given = laid_out(fwd, inputs)
    outputs = fwd.execute(**given)
    gradients = bwd.execute(**given, **outputs, **diffs, **filled_outputs(bwd))
    for state in ("iter", "iter_c"):
        np.testing.assert_array_equal(outputs[f"dst_{state}"], inputs[f"src_{state}"])
        np.testing.assert_array_equal(gradients[f"diff_src_{state}"], diffs[f"diff_dst_{state}"])
    for name in (*WEIGHTS, "bias", "weights_peephole"):
        assert not gradients[f"diff_{name}"].data.any()


def test_no_sequences_take_no_time_however_many_steps():
    fwd = Problem(2**38, 0, 1, 1).forward()
    inputs = {name: drupe.Memory(fwd.query_md(name)) for name in ("src_layer", *WEIGHTS[:2])}
    assert fwd.execute(**inputs)["dst_layer"].desc.size == 0


@pytest.mark.parametrize("length", [-1, 5, 2**31 - 1, -(2**31)])
def test_a_bad_length_is_refused_before_any_write(length):
    inputs, _ = RAGGED.arrays()
    inputs["lengths"][4] = length
    fwd = RAGGED.forward()
    outputs = filled_outputs(fwd)
    with pytest.raises(drupe.InvalidArgument, match=rf"lengths\[4\] is {length}, .* T = 4"):
        fwd.execute(**laid_out(fwd, inputs), **outputs)
    assert all((memory.data == 7).all() for memory in outputs.values())


def test_backward_refuses_a_workspace_of_other_lengths():
    inputs, diffs = RAGGED.arrays()
    fwd = RAGGED.forward()
    bwd = drupe.LSTMBackward(fwd)
    given = laid_out(fwd, inputs)
    given |= fwd.execute(**given) | diffs | (gradients := filled_outputs(bwd))
    unused = drupe.Memory(fwd.query_md("workspace"))
    for change in ({"lengths": None}, {"workspace": unused}):
        with pytest.raises(drupe.InvalidArgument, match="workspace is not from"):
            bwd.execute(**given | change)
    assert all((memory.data == 7).all() for memory in gradients.values())


def test_weights_in_another_layout_and_misshapen_states_are_refused():
    inputs, _ = RAGGED.arrays()
    fwd = RAGGED.forward()
    given = laid_out(fwd, inputs)
    with pytest.raises(drupe.InvalidArgument, match=r"drupe.reorder\(weights_iter, "):
        fwd.execute(**given | {"weights_iter": inputs["weights_iter"]})
    with pytest.raises(drupe.InvalidArgument, match=r"src_iter_c is .* the dims differ"):
        fwd.execute(**given | {"src_iter_c": inputs["src_iter"]})


def test_gaps_between_gradients_are_not_written():
    problem = Problem(3, 2, 5, 6, direction="concat", lengths=(1, 2))
    inputs, diffs = problem.arrays()
    names = ("src_layer", *WEIGHTS[:2])
    wide = {name: np.repeat(inputs[name], 2, axis=-1) for name in names}
    spaced = {name: drupe.Memory.from_numpy(array[..., ::2]) for name, array in wide.items()}
    fwd = drupe.LSTMForward(*(m.desc for m in spaced.values()), direction="concat", training=True)
    gradients = {f"diff_{name}": np.full_like(array, 7) for name, array in wide.items()}
    train(fwd, inputs | spaced, diffs | {n: array[..., ::2] for n, array in gradients.items()})
    expected = run(problem, inputs, diffs)
    for name, array in gradients.items():
        np.testing.assert_array_equal(array[..., ::2], expected[name])
        assert (array[..., 1::2] == 7).all()


SRC, LAYER, ITER = (3, 2, 5), (1, 1, 5, 4, 6), (1, 1, 6, 4, 6)


@pytest.mark.parametrize(
    ("dims", "options", "message"),
    [
        (((3, 5), LAYER, ITER), {}, "src_layer has 2 dims"),
        ((SRC, (1, 1, 4, 4, 6), ITER), {}, r"weights_layer .* C, is 4 and not 5"),
        ((SRC, (1, 1, 5, 3, 6), ITER), {}, r"weights_layer .* is 3 and not 4"),
        ((SRC, LAYER, (1, 1, 5, 4, 6)), {}, r"weights_iter .* P, is 5 and not 6"),
        ((SRC, (2, 1, 5, 4, 6), (2, 1, 6, 4, 6)), {}, r"C \(5\) must equal P \(6\)"),
        ((SRC, (1, 1, 5, 4, 0), (1, 1, 0, 4, 0)), {}, "must be at least 1"),
        ((SRC, LAYER, ITER), {"direction": "sum"}, "direction needs D = 2"),
        ((SRC, LAYER, ITER), {"direction": "both"}, "direction is 'both'"),
        ((SRC, LAYER, ITER), {"weights_projection": (1, 1, 6, 6)}, "must be a MemoryDesc"),
        ((SRC, LAYER, ITER), {"weights_projection": MemoryDesc((1, 1, 5, 6))}, "H, is 5 and not 6"),
        (((2**20, 2**20, 5), LAYER, ITER), {"training": True}, "too large"),
    ],
)
def test_bad_problems_are_refused(dims, options, message):
    with pytest.raises(drupe.InvalidArgument, match=message):
        drupe.LSTMForward(*map(MemoryDesc, dims), **options)


def test_integers_and_a_forward_that_does_not_train_are_refused():
    with pytest.raises(drupe.Unsupported, match="src_layer is i32"):
        drupe.LSTMForward(MemoryDesc(SRC, "i32"), MemoryDesc(LAYER), MemoryDesc(ITER))
    with pytest.raises(drupe.InvalidArgument, match="set training"):
        drupe.LSTMBackward(RAGGED.forward(training=False))


def test_c_callers_mistakes_are_refused():
    mds = [MemoryDesc(dims) for dims in (SRC, LAYER, ITER)]
    out, handles = ffi.new("drupe_primitive **"), [md._handle for md in mds]
    bad_direction = ffi.new("drupe_lstm_options *", {"direction": 4})
    backward = drupe.LSTMBackward(RAGGED.forward())
    statuses = [
        lib.drupe_lstm_forward_create(ffi.NULL, *handles, ffi.NULL),
        lib.drupe_lstm_forward_create(out, *handles[:2], ffi.NULL, ffi.NULL),
        lib.drupe_lstm_forward_create(out, *handles, bad_direction),
        lib.drupe_lstm_backward_create(out, ffi.NULL, 0),
        lib.drupe_lstm_backward_create(out, backward._handle, 0),
    ]
    assert statuses == [lib.DRUPE_INVALID_ARGUMENT] * 5
    assert out[0] == ffi.NULL
