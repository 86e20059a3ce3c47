"""InferenceSession, beside ONNX Runtime's."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import drupe
from drupe.onnx import InferenceSession, RunOptions, SessionOptions
from support.onnx_support import assert_same, model, noise, onnxruntime_session

X = noise(2, 3)


@pytest.fixture(scope="module")
def made():
    made = model(
        """(float[batch, 3] x, int64[?] picks, float[3] w)
            => (float[batch, 3] y, float[?, 3] z, seq(float[?, 3]) both) {
            y = Add(x, w)
            z = Gather(y, picks)
            both = SequenceConstruct(y, z)
        }""",
        w=noise(3),
    )
    made.producer_name, made.doc_string, made.graph.doc_string = "tests", "a model", "a graph"
    onnx.helper.set_model_props(made, {"character": "a\nb"})
    return made


@pytest.fixture(scope="module")
def session(made):
    return InferenceSession(made.SerializeToString())


def test_describes_a_model_as_onnxruntime_does(made, session):
    theirs = onnxruntime_session(made)
    for call in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        ours, expected = (
            [(each.name, each.type, each.shape) for each in getattr(side, call)()]
            for side in (session, theirs)
        )
        assert ours == expected
    for name, value in vars(session.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}


@pytest.mark.parametrize("names", [None, [], ["z"], ["z", "y", "z"]])
@pytest.mark.parametrize(
    "feeds",
    [
        {"x": X, "picks": np.array([1, 1, 0])},
        {"x": X.tolist(), "picks": [1]},
        {"x": X[::-1], "picks": np.array([0]), "w": X[0]},
    ],
)
def test_runs_as_onnxruntime_does(made, session, names, feeds):
    assert_same(session.run(names, feeds), onnxruntime_session(made).run(names, feeds))


@pytest.mark.parametrize(
    ("names", "feeds", "words"),
    [
        (None, {"x": X}, "'picks' is missing"),
        (None, {"x": X, "picks": [0], "v": X}, "no input 'v'"),
        (None, {"x": X.astype(float), "picks": [0]}, "'x' has dtype float64"),
        (None, {"x": X.T, "picks": [0]}, "'x' has shape"),
        (None, {"x": X, "picks": [2]}, "Gather"),
        (["v"], {"x": X, "picks": [0]}, "no output 'v'"),
        ("y", {"x": X, "picks": [0]}, "must be a list"),
    ],
)
def test_a_wrong_call_is_a_value_error(session, names, feeds, words):
    with pytest.raises(ValueError, match=words):
        session.run(names, feeds)


def test_takes_onnxruntimes_own_options(made):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    before = drupe.get_num_threads()
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider is not available"):
        session = InferenceSession(made.SerializeToString(), options, providers=providers)
    assert_same(session.run(["y"], {"x": X, "picks": [0]}), [X + noise(3)])
    assert session.get_session_options() is options
    assert drupe.get_num_threads() == before


def test_a_free_dim_can_be_fixed(made):
    options = SessionOptions()
    options.add_free_dimension_override_by_name("batch", 5)
    session = InferenceSession(made.SerializeToString(), sess_options=options)
    assert session.get_inputs()[0].shape == [5, 3]
    with pytest.raises(ValueError, match="'x' has shape"):
        session.run(None, {"x": X, "picks": [0]})


def test_an_optional_input_may_be_left_out():
    made = model("(optional(float[3]) x) => (bool has) { has = OptionalHasElement(x) }")
    session = InferenceSession(made.SerializeToString())
    assert [session.run(None, feeds)[0].item() for feeds in ({}, {"x": X[0]})] == [False, True]


def test_other_ways_to_run(session):
    binding, answers = session.io_binding(), queue.Queue()
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("picks", np.array([0]))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [X + noise(3)])

    session.run_async(["y"], binding.inputs, lambda *answer: answers.put(answer), "mine")
    outputs, data, error = answers.get(timeout=60)
    assert_same(outputs, [X + noise(3)])
    assert (data, error) == ("mine", "")
    with pytest.raises(drupe.Error, match="terminate"):
        session.run(None, binding.inputs, RunOptions(terminate=True))
