"""Recurrent inference with precision "int16", against float64."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import drupe
from drupe import InvalidArgument, MemoryDesc, Unsupported
from drupe._library import ffi, lib
from support.back_ends import MACHINES, environment
from support.lstm_reference import WEIGHTS, Problem, laid_out, reference

Rounded = partial(Problem, precision="int16")
CLOSE = 1.5e-3  # for outputs near 1, on which rounding to bf16 errs by 1e-2

PROBLEMS = {
    "a frame": Rounded(1, 1, 65, 81),
    "a stream": Rounded(4, 1, 64, 100, direction="concat", cell="linear gru"),
    "projected": Rounded(3, 2, 99, 70, P=99, L=2, peephole=True, direction="reverse"),
    "ragged": Rounded(3, 11, 72, 72, L=2, lengths=(3, 1, 2, 0, 2, 1, 1, 1, 1, 2, 1), cell="gru"),
    "two spans": Rounded(3, 90, 3, 64, direction="sum", src_format="ntc"),
    "inputs alone": Rounded(5, 3, 300, 20),
    "no steps": Rounded(0, 2, 64, 64),
    "no sequences": Rounded(2, 0, 64, 64, cell="gru"),
}
each_cell = pytest.mark.parametrize("cell", ["lstm", "gru", "linear gru"])


@pytest.fixture(autouse=True)
def _on_a_cpu_that_gains(_own_settings):
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen3"]):
        yield


def infer(problem, inputs):
    fwd = problem.forward(training=False)
    assert fwd.impl.endswith(":int16")
    assert "fixed_round" in fwd.explain()
    return {name: m.numpy() for name, m in fwd.execute(**laid_out(fwd, inputs)).items()}


def assert_right(problem, inputs):
    got = infer(problem, inputs)
    for name, expected in reference(problem, inputs).items():
        np.testing.assert_allclose(got[name], expected, 0, CLOSE, err_msg=name)


@pytest.mark.parametrize("name", PROBLEMS)
def test_matches_the_reference(isa, name):
    assert_right(PROBLEMS[name], PROBLEMS[name].arrays()[0])


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_any_scale_keeps_its_accuracy(isa, scale):
    problem = Rounded(1, 2, 64, 64)
    inputs, _ = problem.arrays()
    for rows, weights in (("src_layer", "weights_layer"), ("src_iter", "weights_iter")):
        inputs[rows] *= np.float32(scale)
        inputs[weights] /= np.float32(scale)
    assert_right(problem, inputs)


@each_cell
def test_quiet_sequences_keep_their_accuracy_and_silent_ones_stay_zero(isa, cell):
    problem = Rounded(3, 3, 64, 72, cell=cell)
    inputs = {n: a for n, a in problem.arrays()[0].items() if n in ("src_layer", *WEIGHTS)}
    inputs["src_layer"] *= np.float32([[1], [1e-6], [0]])
    inputs["weights_iter"][..., 5] = 0
    got, expected = (run(problem, inputs)["dst_layer"] for run in (infer, reference))
    np.testing.assert_allclose(got[:, 1], expected[:, 1], 0, 1e-6 * CLOSE)
    assert not got[:, 2].any()


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_what_is_not_finite_reaches_only_the_outputs_that_read_it(isa, bad):
    problem = Rounded(3, 3, 64, 64, lengths=(3, 3, 2))
    clean, _ = problem.arrays()
    expected = infer(problem, clean)["dst_layer"]
    for name, place, reached in [
        ("src_layer", (1, 1, 7), [np.s_[1:, 1]]),
        ("src_layer", (2, 2, 7), []),
        ("src_iter", (0, 0, 0, 9), [np.s_[:, 0]]),
        ("weights_layer", (0, 0, 4, 2, 33), [np.s_[0, :, 33], np.s_[1], np.s_[2, :2]]),
    ]:
        spoilt, wanted = clean[name].copy(), expected.copy()
        spoilt[place] = bad
        for part in reached:
            wanted[part] = np.nan
        np.testing.assert_array_equal(infer(problem, clean | {name: spoilt})["dst_layer"], wanted)


@each_cell
def test_a_sequence_has_the_same_bits_in_a_batch_alone_and_in_pieces(isa, cell):
    problem = Rounded(3, 10, 65, 72, cell=cell)
    inputs, _ = problem.arrays()
    expected = infer(problem, inputs)["dst_layer"][:, 7:8]
    alone = {n: a[..., 7:8, :] if n.startswith("src") else a for n, a in inputs.items()}
    for steps in (np.s_[:1], np.s_[1:]):
        x = inputs["src_layer"][steps, 7:8]
        got = infer(replace(problem, T=len(x), N=1), alone | {"src_layer": x})
        np.testing.assert_array_equal(got.pop("dst_layer"), expected[steps])
        alone |= {name.replace("dst", "src"): state for name, state in got.items()}


@pytest.mark.parametrize(
    "problem",
    [
        Rounded(3, 1, 70, 600, P=300),
        Rounded(3, 1, 70, 600, cell="gru"),
        Rounded(30, 9, 80, 80, L=2, cell="linear gru"),
        Rounded(5, 90, 64, 64, direction="concat", lengths=tuple(n % 6 for n in range(90))),
    ],
    ids=["by cells", "by cells, twice a step", "by sequences", "by direction"],
)
def test_threads_change_no_bit(problem):
    inputs, _ = problem.arrays()
    drupe.set_num_threads(1)
    expected = infer(problem, inputs)
    for threads in (2, 3, 8):
        drupe.set_num_threads(threads)
        np.testing.assert_equal(infer(problem, inputs), expected, err_msg=f"{threads} threads")
    assert "threads: 1\n" not in problem.forward(training=False).explain()


@each_cell
def test_errors_do_not_grow_along_a_sequence(cell):
    problem = Rounded(1500, 1, 64, 72, cell=cell)
    inputs, _ = problem.arrays()
    inputs["bias"][0, 0, int(cell == "lstm")] += 3  # the gate that keeps the state
    errors = infer(problem, inputs)["dst_layer"] - reference(problem, inputs)["dst_layer"]
    early, late = (np.sqrt(np.mean(errors[part] ** 2)) for part in (np.s_[200:500], np.s_[-300:]))
    assert late < min(2 * early, CLOSE / 4)


def test_f32_is_kept_where_it_is_faster():
    def formats(problem):
        fwd = problem.forward(training=False)
        return [fwd.query_md(name).format.startswith("int16") for name in WEIGHTS[:2]]

    assert formats(Rounded(9, 1, 3, 64)) == formats(Rounded(1, 500, 3, 64)) == [False, True]
    assert Rounded(9, 1, 8, 8).forward(training=False).impl == drupe.isa()
    with environment(DRUPE_TEST_MACHINE=MACHINES["zen1"], DRUPE_ISA="portable"):
        assert formats(Rounded(9, 1, 256, 256)) == [False, False]


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_refusals(cell):
    problem = Rounded(2, 1, 64, 80, cell=cell)
    with pytest.raises(Unsupported, match="'int16' is for inference"):
        problem.forward(training=True)
    for changes, error, message in [
        ({"weights_format": "ldigo"}, Unsupported, "needs weights of format 'any'"),
        ({"weights_dtype": "f16"}, Unsupported, "rounds weights of f32"),
        ({"precision": "int8"}, InvalidArgument, "but must be one of"),
        ({"weights_format": "int16v1_16ce"}, InvalidArgument, "for another instruction set or"),
        ({"weights_format": "int16v1_8ec", "precision": "f32"}, InvalidArgument, "needs precision"),
        ({"src_format": "int16v1_8ab"}, InvalidArgument, "src_layer has a format of rounded"),
    ]:
        with pytest.raises(error, match=message):
            replace(problem, **changes).forward(training=False)


def test_gru_options_of_the_released_size_mean_f32():
    src, weights = MemoryDesc((1, 1, 96)), MemoryDesc((1, 1, 96, 3, 96))
    options, out = ffi.new("drupe_gru_options *"), ffi.new("drupe_primitive **")
    options.size, options.precision = 24, 77
    mds = src._handle, weights._handle, weights._handle
    assert lib.drupe_gru_forward_create(out, *mds, options) == lib.DRUPE_OK
    lib.drupe_primitive_destroy(out[0])
    options.size = ffi.sizeof("drupe_gru_options")
    assert lib.drupe_gru_forward_create(out, *mds, options) == lib.DRUPE_INVALID_ARGUMENT


@pytest.mark.parametrize(("kind", "gates"), [(drupe.LSTM, 4), (drupe.GRU, 3)])
def test_on_numpy_arrays(kind, gates):
    random = np.random.default_rng(0)
    shapes = {"ih_l0": 5, "hh_l0": 64, "ih_l1": 64, "hh_l1": 64}
    arrays = {
        f"weight_{key}": (random.standard_normal((gates * 64, size)) / 8).astype(np.float16)
        for key, size in shapes.items()
    }
    x = random.standard_normal((6, 2, 5), np.float32)
    rounded, exact = (kind.from_state_dict(arrays, precision=name) for name in ("int16", "f32"))
    y = rounded(x)[0]
    assert 0 < abs(y - exact(x)[0]).max() < CLOSE
    stored = pickle.dumps(rounded)
    np.testing.assert_array_equal(pickle.loads(stored)(x)[0], y)
    with environment(DRUPE_ISA="portable"):
        np.testing.assert_allclose(pickle.loads(stored)(x)[0], y, 0, CLOSE)
    with pytest.raises(Unsupported, match="rounds weights of f32"):
        kind.from_state_dict(arrays, weights_dtype="f16", precision="int16")
