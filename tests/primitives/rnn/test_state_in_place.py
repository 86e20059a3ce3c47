"""A recurrent layer whose last states overwrite its first."""

from dataclasses import replace

import numpy as np
import pytest

import drupe
from support.lstm_reference import Problem, backward, laid_out

PROBLEMS = {
    "by cells": Problem(3, 1, 200, 200, L=2, direction="reverse"),
    "one step": Problem(1, 2, 200, 200, L=2),
    "directions in turn": Problem(3, 3, 20, 170, direction="sum"),
    "ragged spans": Problem(
        7, 90, 24, 24, L=3, direction="concat", lengths=tuple(n * 5 % 8 for n in range(90))
    ),
    "no steps": Problem(0, 3, 4, 4, L=2, direction="concat"),
}


def in_place(given):
    return {**given, **{n.replace("src", "dst"): m for n, m in given.items() if "src_iter" in n}}


@pytest.mark.parametrize("cell", ["lstm", "gru", "linear gru"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_gives_the_same_bits_as_separate_states(name, cell):
    problem = replace(PROBLEMS[name], cell=cell)
    inputs, _ = problem.arrays()
    for training in (False, True):
        fwd = problem.forward(training)
        expected = fwd.execute(**laid_out(fwd, inputs))
        for threads in (1, 2, 3, 4):
            drupe.set_num_threads(threads)
            states = {n: array.copy() for n, array in inputs.items() if "src_iter" in n}
            results = fwd.execute(**in_place(laid_out(fwd, inputs) | states))
            for n, array in states.items():
                np.testing.assert_array_equal(array, expected[n.replace("src", "dst")])
            np.testing.assert_array_equal(results["dst_layer"], expected["dst_layer"])


def test_a_bound_call_runs_a_stream():
    whole = Problem(5, 2, 6, 20, P=6, L=2)
    inputs, _ = whole.arrays()
    fwd, step = whole.forward(False), replace(whole, T=1).forward(False)
    expected = fwd.execute(**laid_out(fwd, inputs))
    x = np.empty((1, 2, 6), np.float32)
    given = laid_out(step, inputs | {"src_layer": x}) | {"src_layer": x}
    call = step.bind(**in_place(given))
    for x[0] in inputs["src_layer"]:
        call()
    np.testing.assert_allclose(given["src_iter_c"], expected["dst_iter_c"], atol=1e-5)


def test_the_backward_pass_does_not_need_the_first_states():
    problem = Problem(3, 2, 5, 5, L=2)
    (inputs, diffs), fwd = problem.arrays(), problem.forward()

    def gradients(given):
        return backward(fwd).execute(**given | fwd.execute(**given), **diffs)

    expected = gradients(laid_out(fwd, inputs))
    copies = {name: array.copy() for name, array in inputs.items()}
    for name, result in gradients(in_place(laid_out(fwd, copies))).items():
        np.testing.assert_array_equal(result, expected[name], err_msg=name)


def test_states_that_only_overlap_are_refused():
    problem = Problem(2, 1, 4, 4, cell="gru")
    fwd, room = problem.forward(False), np.zeros(5, np.float32)
    states = {"src_iter": room[:4].reshape(1, 1, 1, 4), "dst_iter": room[1:].reshape(1, 1, 1, 4)}
    with pytest.raises(drupe.InvalidArgument, match="dst_iter overlaps src_iter"):
        fwd.execute(**laid_out(fwd, problem.arrays()[0]) | states)
