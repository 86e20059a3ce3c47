"""The importer knows ONNX from tables of its own, so that few models need the onnx package."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import drupe
from drupe.onnx import dtypes, limits, schemas
from support.onnx_support import model, noise, single
from support.programs import ROOT, python

GENERATOR = "scripts/models/onnx_tables.py"


def test_the_table_is_the_generators():
    is_same = Path(schemas.TABLE_PATH).read_text() == runpy.run_path(ROOT / GENERATOR)["table"]()
    assert is_same, f"run {GENERATOR}"


def test_each_opset_finds_the_schema_that_the_package_does():
    def described(operand):
        names = (name for code, (name, _) in dtypes.NAMES.items() if operand.codes >> code & 1)
        return operand.name, operand.optional, {f"tensor({name})" for name in names}

    def expected(formal):
        tensors = {name for name in formal.types if name.startswith("tensor")}
        return formal.name, formal.option.name == "Optional", tensors

    for domain, op in {(each.domain, each.name) for each in onnx.defs.get_all_schemas()}:
        checked = None
        for version in range(limits.newest_opset(domain) + 1):
            found = schemas.find(op, version, domain)
            if not onnx.defs.has(op, version, domain):
                assert found is None
                continue
            own = onnx.defs.get_schema(op, version, domain)
            assert found.since == own.since_version
            if checked != (checked := found.since):
                operands = found.inputs + found.outputs
                assert [*map(described, operands)] == [*map(expected, own.inputs + own.outputs)]
                assert found.attributes == {k: int(v.type) for k, v in own.attributes.items()}
                assert (found.input_counts[0], found.input_counts[-1]) == (
                    own.min_input,
                    own.max_input,
                )


@pytest.mark.parametrize("code", dtypes.NAMES)
def test_a_stored_tensor_reads_as_the_package_reads_it(code):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    assert (dtypes.dtype_of(code), dtypes.CODES[dtype]) == (dtype, code)
    assert dtypes.element_name(dtype) == onnx.TensorProto.DataType.Name(code).lower()
    values = (
        np.array([[1, 4, 2], [2, 0.5, 1]]) if "int" not in dtype.name else -np.eye(2, 3, 0, int)
    )
    values = np.array([[*"aé字"]] * 2, object) if dtype.kind == "O" else values.astype(dtype)
    listed = helper.make_tensor("y", code, values.shape, values.ravel())
    for tensor in listed, numpy_helper.from_array(values, "y"):
        graph = helper.make_graph([], "stored", [], [onnx.ValueInfoProto(name="y")], [tensor])
        made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        got, wanted = drupe.load(made.SerializeToString())(), numpy_helper.to_array(tensor)
        assert (got.dtype, got.tolist()) == (dtype, wanted.tolist())


def test_ordinary_models_import_nothing_slow(tmp_path):
    layers = """c = Conv(x, w) k = Constant <value = {0}[1] {{2}}> () m = Mul(c, k)
        s = Shape(m) y = Reshape(m, s)"""
    rounded = """q = QuantizeLinear(w, d) v = DequantizeLinear(q, d) a = QuantizeLinear(x, d)
        b = DequantizeLinear(a, d) c = Conv(b, v) y = Det(c)"""
    w = noise(4, 3, 1, 1)
    for name, dtype, nodes, stored in (
        ("float", np.float32, layers.format("float"), {"w": w}),
        ("float16", np.float16, layers.format("float16"), {"w": w.astype(np.float16)}),
        ("float", np.float32, rounded, {"w": w, "d": np.float32(0.1)}),
    ):
        folder = tmp_path / str(len([*tmp_path.iterdir()]))
        folder.mkdir()
        made = model(f"({name}[1, 3, 4, 4] x) => ({name}[] y) {{ {nodes} }}", **stored)
        onnx.save(made, folder / "m.onnx")
        np.save(folder / "x.npy", noise(1, 3, 4, 4).astype(dtype))
    code = """
        import sys
        def imported(names):
            return sorted(sys.modules.keys() & set(names.split()))

        x = np.load("0/x.npy")
        drupe.load("0/m.onnx")(x)
        assert not imported("drupe.onnx.session drupe.graph.operators.numpy_only numpy.random")
        drupe.onnx.InferenceSession("0/m.onnx").run(None, {"x": x})
        assert not imported("drupe.primitives drupe.arrays drupe.model.precision")

        from drupe.cli import main
        for n in "012":
            assert main(["run", f"{n}/m.onnx", f"{n}/x.npy"]) == 0
            assert main(["explain", f"{n}/m.onnx"]) == 0
        assert main(["compile", "1/m.onnx", "--out", "compiled"]) == 0
        assert not imported("onnx ml_dtypes google.protobuf")
    """
    python(code, cwd=tmp_path)


def needing_the_package():
    x = noise(1, 2, 3, 4)
    nibbles = np.ones(2, helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    return {
        "Attention": single("Attention", [x, x, x], 23)[0],
        "ImageDecoder": single("ImageDecoder", [np.uint8([0])], 20)[0],
        "opset 99": single("Abs", [x], 99)[0],
        "int4": single("QuantizeLinear", [x, x[0, :, 0, 0], nibbles], 21)[0],
    }


@pytest.mark.parametrize("need", needing_the_package())
def test_a_missing_or_old_package_is_named_at_loading(need, monkeypatch):
    data = needing_the_package()[need].SerializeToString()
    monkeypatch.setattr(onnx, "__version__", "1.22.0")
    with pytest.raises(ImportError, match=rf"onnx 1\.22\.0 is too old for .*{need}"):
        drupe.load(data)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=rf"{need}.* needs the onnx package: pip install"):
        drupe.load(data)
