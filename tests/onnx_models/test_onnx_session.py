"""InferenceSession, beside ONNX Runtime's."""

import pickle
import queue
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from packaging.version import Version

import drupe
from drupe.onnx import InferenceSession, OrtValue, RunOptions, SessionOptions
from support.onnx_support import assert_same, model, noise, onnxruntime_session
from support.programs import python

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


def both(text, **initializers):
    made = model(text, **initializers)
    return InferenceSession(made.SerializeToString()), onnxruntime_session(made)


@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ("float", np.float32([2])),
        ("float", np.float32([[2, 3]])),
        ("int64", [2]),
        ("int64[n]", [1.5, True]),
        ("float[n]", ["1.5"]),
        ("float[n, 2]", [np.ones(2)]),
        ("string[n]", [1, "a"]),
        ("float[2, 3]", onnxruntime.OrtValue.ortvalue_from_numpy(X)),
    ],
)
def test_takes_the_feeds_that_onnxruntime_takes(declared, given):
    sessions = both(f"({declared} x) => (y) {{ y = Identity(x) }}")
    assert_same(*(each.run(None, {"x": given, "absent": None}) for each in sessions))


def test_one_element_serves_where_a_scalar_is_needed():
    sessions = both(
        """(int64 n, float top, bool c) => (y) {
            counted = Range(zero, n, one)  real = Cast <to = 1> (counted)  low = Clip(real, , top)
            y = If(c) <then_branch = a () => (t) { t = Neg(low) },
                       else_branch = b () => (e) { e = Abs(low) }> }""",
        zero=0,
        one=1,
    )
    for shape in (1,), ():
        feeds = {"n": np.full(shape, 4), "top": np.full(shape, 2, "f"), "c": np.full(shape, True)}
        assert_same(*(each.run(None, feeds) for each in sessions))


def test_has_the_private_attributes_that_packages_read(made, tmp_path):
    onnx.save(made, path := tmp_path / "m.onnx")
    for source in path, made.SerializeToString():
        ours, theirs = InferenceSession(source), onnxruntime.InferenceSession(source)
        for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
            assert getattr(ours, name) == getattr(theirs, name)
    assert Version(drupe.onnx.__version__) >= Version("1.23")


def test_an_ortvalue_describes_itself_as_onnxruntimes_does():
    ours, theirs = (kind.ortvalue_from_numpy(X) for kind in (OrtValue, onnxruntime.OrtValue))
    calls = """shape data_type element_type data_ptr device_name tensor_size_in_bytes has_value
        is_tensor is_sparse_tensor is_tensor_sequence"""
    for name in calls.split():
        assert getattr(ours, name)() == getattr(theirs, name)(), name
    assert_same([np.asarray(ours), np.from_dlpack(ours)], [X, X])


@pytest.mark.parametrize("kind", [OrtValue, onnxruntime.OrtValue])
def test_bound_memory_is_read_and_written_at_each_run(session, kind):
    x, picks, z = kind.ortvalue_from_numpy(X.copy()), np.array([1]), np.zeros((1, 3), np.float32)
    y, binding = kind.ortvalue_from_shape_and_type([2, 3], np.float32), session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_input("picks", "cpu", 0, onnx.TensorProto.INT64, [1], picks.ctypes.data)
    binding.bind_ortvalue_output("y", y)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    binding.bind_output("both")
    for given in X, -X:
        x.update_inplace(given)
        session.run_with_iobinding(binding)
        assert_same([y.numpy(), z], [given + noise(3), given[1:] + noise(3)])
    first, second, third = binding.get_outputs()
    assert first is y and second.data_ptr() == z.ctypes.data and third.is_tensor_sequence()
    (fed_back,) = session.run_with_ort_values(["y"], {"x": second})
    assert_same(fed_back.numpy(), z + noise(3))

    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("picks", [0, 1])
    with pytest.raises(drupe.InvalidArgument, match=r"'z' is float32 of shape \(2, 3\), but"):
        session.run_with_iobinding(binding)
    assert_same(y.numpy(), noise(3) - X)
    with pytest.raises(drupe.Unsupported, match="not 'cuda'"):
        binding.bind_output("y", "cuda")


def test_onnxruntimes_class_of_binding_serves_both_kinds_of_session(made, session):
    for each in session, onnxruntime_session(made):
        binding = onnxruntime.IOBinding(each)
        binding.bind_cpu_input("x", X)
        binding.bind_cpu_input("picks", np.array([0]))
        binding.bind_output("y")
        each.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [X + noise(3)])


@pytest.mark.parametrize("runtime", [drupe.onnx, onnxruntime], ids=["ours", "theirs"])
def test_options_that_give_weights_are_honoured(runtime, tmp_path):
    made = model("(float[2, 3] x) => (y) { s = Add(x, v)  y = Mul(s, w) }", v=noise(3), w=noise(3))
    made.graph.input[0].type.tensor_type.shape.dim[0].CopyFrom(
        onnx.TensorShapeProto.Dimension(dim_param="n", denotation="DATA_BATCH")
    )
    onnx.save(made, tmp_path / "m", save_as_external_data=True, location="data", size_threshold=0)
    data, graph = ((tmp_path / name).read_bytes() for name in ("data", "m"))
    options = runtime.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["data"], [data], [len(data)])
    options.add_initializer("w", runtime.OrtValue.ortvalue_from_numpy(X[0]))
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
    session = InferenceSession(graph, options)
    assert session.get_inputs()[0].shape == [2, 3]
    assert_same(session.run(None, {"x": X}), [(X + noise(3)) * X[0]])
    options.add_external_initializers(["v"], [runtime.OrtValue.ortvalue_from_numpy(X)])
    with pytest.raises(drupe.InvalidArgument, match=r"'v' is float32 of shape \(3,\), and cannot"):
        InferenceSession(graph, options)


def test_onnxruntimes_options_still_serve_its_own_sessions():
    data = model("(float[2, 3] x) => (y) { y = Mul(x, w) }", w=noise(3)).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.add_initializer("w", onnxruntime.OrtValue.ortvalue_from_numpy(X[0]))
    for kind in InferenceSession, onnxruntime.InferenceSession:
        assert_same(kind(data, options).run(None, {"x": X}), [X * X[0]])


def test_weights_given_before_drupe_could_see_them_are_refused(tmp_path):
    made = model("(float[3] x) => (y) { s = Add(x, v)  y = Mul(s, w) }", v=noise(3), w=noise(3))
    onnx.save(made, tmp_path / "m.onnx")
    code = """
        import os, onnxruntime as ort

        x = np.ones(3, np.float32)
        value = ort.OrtValue.ortvalue_from_numpy(x)
        plain, inner, outer = (ort.SessionOptions() for _ in range(3))
        inner.add_initializer("w", value)
        outer.add_external_initializers(["v"], [value])
        outer.enable_profiling = True
        for options in inner, outer:
            try:
                drupe.onnx.InferenceSession("m.onnx", options)
            except drupe.Unsupported as error:
                print(str(error).split(",")[0])
        assert outer.enable_profiling and os.listdir() == ["m.onnx"]

        drupe.onnx.InferenceSession("m.onnx", plain)
        plain.add_initializer("v", value)  # which is seen
        plain.add_initializer("w", value)
        print(drupe.onnx.InferenceSession("m.onnx", plain).run(None, {"x": x})[0])
    """
    said = python(code, cwd=tmp_path).stdout.splitlines()
    assert said == ["the options replace 'w'", "the options replace 'v'", "[2. 2. 2.]"]


def test_a_session_of_one_thread_loads_on_one(tmp_path):
    made = model("(float[1, 1024] x) => (y) { y = MatMul(x, w) }", w=noise(1024, 1024))
    onnx.save(made, tmp_path / "m.onnx")
    code = """
        import os

        options = drupe.onnx.SessionOptions(intra_op_num_threads=1)
        drupe.onnx.InferenceSession("m.onnx", options)
        print(len(os.listdir("/proc/self/task")))
    """
    assert python(code, cwd=tmp_path, DRUPE_NUM_THREADS="2").stdout == "1\n"


def test_onnxruntimes_adapters_are_refused(session):
    options = onnxruntime.RunOptions()
    options.add_active_adapter(onnxruntime.capi.onnxruntime_pybind11_state.LoraAdapter())
    with pytest.raises(drupe.Unsupported, match="adapters"):
        session.run(None, {"x": X, "picks": np.array([0])}, options)


@pytest.mark.parametrize("kind", [SessionOptions, onnxruntime.SessionOptions])
def test_options_name_the_folder_of_external_data(kind, tmp_path):
    made = model("(float[2, 3] x) => (y) { y = Add(x, w) }", w=noise(3))
    onnx.save(made, tmp_path / "m", save_as_external_data=True, location="data", size_threshold=0)
    options, graph = kind(), (tmp_path / "m").read_bytes()
    with pytest.raises(drupe.InvalidArgument, match="must be loaded by its path"):
        InferenceSession(graph, options)
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    session = InferenceSession(graph, options)
    for each in session, pickle.loads(pickle.dumps(session)):
        assert_same(each.run(None, {"x": X}), [X + noise(3)])
    with pytest.raises(drupe.InvalidArgument, match="outside the model's folder"):
        InferenceSession(graph.replace(b"data", b"../d"), options)


def test_onnxruntimes_own_format_is_named(tmp_path):
    options, made = onnxruntime.SessionOptions(), model("(float[2] x) => (y) { y = Relu(x) }")
    options.optimized_model_filepath = path = str(tmp_path / "saved.ort")
    onnxruntime.InferenceSession(made.SerializeToString(), options)
    with pytest.raises(drupe.Unsupported, match=r"\.ort format: load the \.onnx"):
        InferenceSession(path)


def terminated():
    options = onnxruntime.RunOptions()
    options.terminate = True
    return options


MISTAKES = {
    "no file": lambda kind, session: kind("absent.onnx"),
    "no model": lambda kind, session: kind(b"junk junk"),
    "no operator": lambda kind, session: kind(model("() => (y) { y = No() }").SerializeToString()),
    "no feed": lambda kind, session: session.run(None, {"x": X}),
    "dtype": lambda kind, session: session.run(None, {"x": X.astype(int), "i": [0], "k": X}),
    "name": lambda kind, session: session.run(["v"], {"x": X, "i": [0], "k": X}),
    "index": lambda kind, session: session.run(None, {"x": X, "i": [9], "k": X}),
    "broadcast": lambda kind, session: session.run(None, {"x": X, "i": [0], "k": X.T}),
    "terminate": lambda kind, session: session.run(None, {"x": X, "i": [0], "k": X}, terminated()),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_onnxruntimes_except_clauses_catch_its_errors(mistake):
    text = "(float[a, b] x, int64[1] i, float[c, d] k) => (y) { s = Add(x, k)  y = Gather(s, i) }"
    ours, theirs = both(text)
    with pytest.raises(Exception) as expected:
        MISTAKES[mistake](type(theirs), theirs)
    with pytest.raises(expected.type) as got:
        MISTAKES[mistake](type(ours), ours)
    assert isinstance(got.value, drupe.Error | FileNotFoundError)
    copied = pickle.loads(pickle.dumps(got.value))
    assert (type(copied), str(copied)) == (got.type, str(got.value))


def test_onnxruntime_is_never_imported(session, monkeypatch):
    monkeypatch.delitem(sys.modules, "onnxruntime")
    with pytest.raises(drupe.InvalidArgument) as got:
        session.run(None, {})
    assert got.type is drupe.InvalidArgument and "onnxruntime" not in sys.modules
