"""A compiled model keeps all that any CPU needs of it, for every precision and algorithm.

Each library runs from a C program, on each back end and planned for each made-up machine. A model
of everything would keep every kernel and hide what is wrongly left out, so some are small.
"""

import itertools
import logging
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from compiled_models import MORE, compile_model, make_again, repeated
from onnxruntime import quantization

import drupe
from drupe.compile import folder
from drupe.compile.needs import Needs
from drupe_gen.library import compiler
from support.back_ends import BACK_ENDS, MACHINES, environment
from support.graphs import Builder, RandomGraph
from support.onnx_support import network, noise, onnxruntime_session, single
from support.programs import run

# Which layers become narrow depends on the CPU that compiles, so the twins stand in for one.
WITH_FEATURES = {"DRUPE_TEST_FEATURES": "vnni,bf16"}
COMPILERS = {"new": BACK_ENDS["portable512"] | WITH_FEATURES, "old": BACK_ENDS["portable"]}
# A CPU that lacks an instruction set runs the best that it has.
CPUS = [
    back_end | features
    for back_end in BACK_ENDS.values()
    for features in (WITH_FEATURES, {"DRUPE_DISABLE": "vnni,bf16"})
]


class Workshop:
    """Compiles each model over the last one, so that `make` builds only the files that differ."""

    def __init__(self, folder):
        self.folder = folder

    def build(self, made, feeds, *options):
        np.savez(self.folder / "feeds.npz", **feeds)
        options = "-i", str(self.folder / "feeds.npz"), *options
        assert compile_model(made, self.folder, "net", *options) == 0
        return self.make()

    def make(self):
        library = make_again(self.folder / "net", "", "libnet.so")
        if not (self.folder / "pipe").exists():
            source, where = Path(__file__).with_name("pipe.c"), library.parent
            flags = f"-I{where}", f"-Wl,-rpath,{where}", "-o", self.folder / "pipe"
            run(*compiler(), source, library, *flags)
        return library

    def run(self, feeds, like, **variables):
        sizes = [str(array.nbytes) for array in (*feeds.values(), *like)]
        return subprocess.run(
            [self.folder / "pipe", str(len(feeds)), *sizes],
            input=b"".join(array.tobytes() for array in feeds.values()),
            env=os.environ | variables,
            capture_output=True,
        )

    def check(self, feeds, expected, error, same_as=None, **options):
        """`error` is a share of each output's largest value. `same_as` is a model to load."""

        def compare(results, where):
            for index, (got, want) in enumerate(zip(results, expected, strict=True)):
                message, most = f"output {index}, {where}", error * abs(want).max()
                np.testing.assert_allclose(got, want, 0, most, err_msg=message, strict=True)

        ends = np.cumsum([array.nbytes for array in expected])
        for turn, (machine, cpu) in enumerate(itertools.product(MACHINES.values(), CPUS)):
            where = cpu | {"DRUPE_TEST_MACHINE": machine, "DRUPE_NUM_THREADS": str(1 + turn % 3)}
            done = self.run(feeds, expected, **where)
            assert done.returncode == 0, (where, done.stderr)
            if same_as and cpu.keys() >= WITH_FEATURES.keys():
                with environment(**where):
                    results = drupe.load(same_as.SerializeToString(), **options).run(feeds).values()
                assert done.stdout == b"".join(array.tobytes() for array in results), where
            parts = np.split(np.frombuffer(done.stdout, np.uint8), ends[:-1])
            pairs = zip(parts, expected, strict=True)
            compare([part.view(like.dtype).reshape(like.shape) for part, like in pairs], where)
        # A copy, as the loader knows a file that it has loaded before.
        copy = shutil.copy(self.folder / "net/libnet.so", self.folder / "copy.so")
        loaded = drupe.load(copy)
        copy.unlink()
        results = loaded.run(feeds)
        compare([results[port.name] for port in loaded.outputs], "from Python")
        return loaded.explain(feeds)


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("workshop"))


def proto(b, *outputs):
    made = b.proto(*outputs)
    made.ir_version = 10
    return made


def layers():
    """Side by side, one for each way that the library has to multiply, with usual post-ops."""
    b = Builder()
    image, line = b.input(b.normal(1, 16, 12, 12)), b.input(b.normal(1, 16, 100))
    rows, steps = b.input(b.normal(25, 128)), b.input(b.normal(2, 1, 128))

    def w(*shape):
        return b.normal(*shape, scale=np.prod(shape[1:]) ** -0.5)

    def silu(x):
        return b.Mul(x, b.Sigmoid(x))

    same = {"pads": [1] * 4}
    outputs = [
        b.Relu(b.Add(b.Conv(image, w(16, 16, 3, 3), w(16), **same), image)),
        b.Conv(silu(b.Conv(image, w(24, 16, 1, 1))), w(24, 1, 3, 3), group=24, **same),
        b.Conv(image, w(16, 1, 5, 5), group=16, strides=[2, 2]),
        b.Conv(image, w(8, 4, 3, 3), group=4),
        b.Conv(image, w(2, 16, 3, 3), strides=[2, 1]),
        b.ConvTranspose(image, w(16, 8, 2, 2), strides=[2, 2]),
        b.Conv(line, w(16, 16, 5)),
        b.Tanh(b.MatMul(rows, w(40, 128).T.copy())),
        b.MatMul(steps, w(1024, 128).T.copy()),
        b.LSTM(steps, w(512, 128)[None], w(512, 128)[None], hidden_size=128),
    ]
    return proto(b, *outputs), b.feeds


ALGORITHMS = ("auto", "direct", "winograd", "paired")
# Each algorithm, and each precision with and without --specialize and on both kinds of compiler.
OPTIONS = [
    ("f32", "auto", False, "old"),
    ("f32", "direct", True, "old"),
    ("f32", "winograd", False, "old"),
    ("f32", "paired", False, "old"),
    ("bf16", "auto", False, "new"),
    ("bf16", "winograd", True, "old"),
    ("int8", "auto", False, "new"),
    ("int8", "paired", True, "old"),
]
if MORE:
    OPTIONS = itertools.product(("f32", "bf16", "int8"), ALGORITHMS, (False, True), COMPILERS)


@pytest.mark.parametrize(("precision", "algorithm", "specialize", "cpu"), list(OPTIONS))
def test_options(workshop, precision, algorithm, specialize, cpu):
    made, feeds = layers()
    options = ["--precision", precision, "--algorithm", algorithm]
    options += ["--calibration", str(workshop.folder / "feeds.npz")] * (precision == "int8")
    if specialize:
        pytest.importorskip("peachpy")
    with environment(**COMPILERS[cpu]):
        workshop.build(made, feeds, *options, *["--specialize"] * specialize)
    error = {"f32": 1e-4, "bf16": 0.01, "int8": 0.04}[precision]
    same_as = made if (precision, algorithm, specialize) == ("f32", "auto", False) else None
    steps = workshop.check(feeds, onnxruntime_session(made).run(None, feeds), error, same_as)
    assert bool(re.search(r"\b(bf16|i8)\b", steps)) == (precision != "f32")


def test_int16(workshop):
    b = Builder()
    image, line, rows = (
        b.input(b.normal(*dims)) for dims in ((1, 96, 8, 8), (1, 64, 99), (5, 128))
    )
    outputs = [
        b.Conv(image, b.normal(96, 96, 3, 3, scale=0.03)),
        b.ConvTranspose(image, b.normal(96, 96, 2, 2, scale=0.1), strides=[2, 2]),
        b.Conv(line, b.normal(96, 64, 5, scale=0.05)),
        b.Tanh(b.MatMul(rows, b.normal(128, 128, scale=0.1))),
    ]
    made = proto(b, *outputs)
    workshop.build(made, b.feeds, "--precision", "int16")
    expected = onnxruntime_session(made).run(None, b.feeds)
    workshop.check(b.feeds, expected, 5e-3, same_as=made, precision="int16")


def test_int16_with_no_product_but_those_of_sequences(workshop, tmp_path):
    b = Builder()
    steps, rows = b.input(b.normal(3, 1, 64)), b.input(b.normal(260, 128, scale=0.2))
    outputs = [
        b.LSTM(steps, *[b.normal(1, 256, 64, scale=0.1) for _ in range(2)], hidden_size=64),
        b.GRU(
            steps, b.normal(1, 240, 64, scale=0.1), b.normal(1, 240, 80, scale=0.1), hidden_size=80
        ),
        b.MatMul(b.Softmax(b.MatMul(rows, b.Transpose(rows))), rows),
    ]
    made = proto(b, *outputs)
    np.savez(feeds := tmp_path / "feeds.npz", **b.feeds)
    assert compile_model(made, tmp_path, "net", "-i", str(feeds)) == 0
    assert not [*tmp_path.glob("net/kernels/fixed*"), *tmp_path.rglob("rounded.c")]
    workshop.build(made, b.feeds, "--precision", "int16")
    expected = onnxruntime_session(made).run(None, b.feeds)
    workshop.check(b.feeds, expected, 2e-3, same_as=made, precision="int16")


def test_one_bf16_layer_with_a_post_op(workshop):
    b = Builder()
    made = proto(b, b.Tanh(b.MatMul(b.input(b.normal(3, 16)), b.normal(16, 20, scale=0.2))))
    with environment(**COMPILERS["new"]):
        workshop.build(made, b.feeds, "--precision", "bf16")
    assert "bf16" in workshop.check(b.feeds, onnxruntime_session(made).run(None, b.feeds), 0.01)


def test_a_separable_block_that_is_all_in_bf16(workshop):
    b = Builder()
    x = b.Relu(b.Conv(b.input(b.normal(1, 16, 12, 12)), b.normal(64, 16, 1, 1, scale=0.2)))
    x = b.Relu(b.Conv(x, b.normal(64, 1, 3, 3, scale=0.3), group=64, pads=[1] * 4))
    made = proto(b, b.Conv(x, b.normal(64, 64, 1, 1, scale=0.1)))
    with environment(**COMPILERS["new"]):
        workshop.build(made, b.feeds, "--precision", "bf16")
    for family in "bf16_depthwise", "bf16_rounding_gemm":
        assert (workshop.folder / f"net/kernels/{family}_avx512.S").exists()
    workshop.check(b.feeds, onnxruntime_session(made).run(None, b.feeds), 0.01)


def integer_product(workshop):
    made, feeds = single("MatMulInteger", [np.uint8([[1, 2]]), np.int8([[3], [4]])])
    workshop.build(made, feeds)
    return feeds, [np.int32([[11]])]


def test_an_integer_product(workshop):
    workshop.check(*integer_product(workshop), error=0)


def test_integer_convolutions(workshop):
    b = Builder()
    x = b.input(b.rng.integers(0, 256, (1, 32, 10, 10), np.uint8))
    outputs = [
        b.ConvInteger(x, b.rng.integers(-63, 64, shape, np.int8), np.uint8(3), group=groups)
        for shape, groups in (((20, 32, 3, 3), 1), ((32, 1, 3, 3), 32))
    ]
    made = proto(b, *outputs)
    workshop.build(made, b.feeds)
    workshop.check(b.feeds, b.expected(*outputs), error=0)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_quantised_files(workshop, form, tmp_path, caplog):
    feeds, files = {"x": noise(1, 3, 12, 12)}, (tmp_path / "f32.onnx", tmp_path / "int8.onnx")
    onnx.save(network(16), files[0])
    caplog.set_level(logging.ERROR)
    if form == "dynamic":
        quantization.quantize_dynamic(*files, reduce_range=True)  # or ONNX Runtime may saturate
    else:
        reader = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
        types = {"QDQ": quantization.QuantType.QInt8, "QOperator": quantization.QuantType.QUInt8}
        quantization.quantize_static(
            *files,
            reader,
            quantization.QuantFormat[form],
            reduce_range=True,
            activation_type=types[form],
        )
    made = onnx.load(files[1])
    workshop.build(made, feeds)
    # A sum that lies on a tie may round either way, and move a few results by a step.
    assert "i8" in workshop.check(feeds, onnxruntime_session(made).run(None, feeds), 0.02)


def test_a_loop_whose_results_are_declared_has_fixed_shapes(workshop):
    feeds = {"x": np.float32([1, 2, 3])}
    workshop.build(repeated(4), feeds)
    rows = -feeds["x"] * np.float32([[2], [4], [8], [16]])
    assert workshop.check(feeds, [-rows[-1], rows], error=0).count("Add") == 4


class CompilableGraph(RandomGraph):
    def add_fallback(self, b, x, shape):
        return None


@pytest.mark.parametrize("seed", range(2 + MORE))
def test_random_graphs(workshop, seed):
    graph = CompilableGraph(seed, moves=24, size=1 + seed % 2)
    workshop.build(proto(graph.b, *graph.outputs), graph.b.feeds)
    workshop.check(graph.b.feeds, graph.b.expected(*graph.outputs), 2e-4)


@pytest.mark.parametrize(
    ("weights", "attributes", "kept"),
    [
        ((16, 16, 1, 1), {}, "dot"),
        ((16, 16, 3, 3), {}, "winograd_input"),
        ((16, 16, 3, 3), {"strides": [2, 2]}, ""),
        ((16, 16, 1, 5), {}, "winograd_line_input"),
        ((16, 1, 3, 3), {"group": 16}, "lanewise depthwise"),
    ],
)
def test_only_what_a_step_allows_is_kept(tmp_path, weights, attributes, kept):
    made, feeds = single("Conv", [noise(1, 16, 8, 8), noise(*weights)], **attributes)
    assert compile_model(made, tmp_path, "net", "--input", f"{next(iter(feeds))}=1x16x8..99x8") == 0
    listings = " ".join(path.name for path in (tmp_path / "net/kernels").iterdir())
    families = (
        "dot winograd_input winograd_line_input lanewise depthwise paired finish i32 u8 bf16 fixed"
    )
    assert [name for name in families.split() if name in listings] == kept.split()
    code = "".join(path.read_text() for path in (tmp_path / "net/driver").rglob("*.c"))
    assert "ifndef WITHOUT_" not in code


@pytest.mark.parametrize(("columns", "kept"), [(64, ""), (80, "u8_gemm_8x16_avx512")])
def test_an_integer_product_keeps_only_the_kernels_of_its_types_and_width(tmp_path, columns, kept):
    b = Builder()
    sums = b.MatMulInteger(b.input(np.ones((1, 8), np.uint8)), np.ones((8, columns), np.int8))
    made = proto(b, b.Softmax(b.Cast(sums, to=onnx.TensorProto.FLOAT)))
    assert compile_model(made, tmp_path, "net", "--input", "1..99x8") == 0
    listings = "".join(path.read_text() for path in (tmp_path / "net/kernels").iterdir())
    names = "u8_gemm_8x16_avx512 finish_bf16 finish_bytes gemv eltwise_silu eltwise_log"
    assert [name for name in names.split() if name in listings] == kept.split()


def test_what_is_left_out_wrongly_is_refused_at_creation(workshop, monkeypatch):
    """No model shows this, so the test takes things away itself."""
    b = Builder()
    made = proto(b, b.Tanh(b.MatMul(b.input(b.normal(3, 16)), b.normal(16, 20))))
    monkeypatch.setattr(Needs, "may_call", lambda _, family, kernel: "tanh" not in kernel.stem)
    workshop.build(made, b.feeds)
    done = workshop.run(b.feeds, [noise(3, 20)])
    assert done.returncode == 2 and re.match(rb"create: .*tanh was left out", done.stderr)

    monkeypatch.setattr(folder, "Needs", lambda steps: Needs([]))
    done = workshop.run(*integer_product(workshop))
    assert done.returncode == 2 and re.match(rb"create: .*algorithm was left out", done.stderr)
