"""What was released keeps working. A release wrote each folder here, which never changes."""

import importlib
import io
import json
import pickle
import subprocess
from contextlib import chdir
from pathlib import Path

import interface
import numpy as np
import pytest

import drupe
from drupe._library import PREFIX, ffi, lib
from drupe.bench import records, tuning
from drupe.bench.runner import cpu_name
from drupe.cli import main
from support import onnx_support
from support.back_ends import BACK_ENDS, environment, require_back_end
from support.onnx_support import assert_same, noise
from support.programs import ROOT, drupe_command, run

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))
PUBLIC = ("drupe", "drupe.onnx", "drupe.torch")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def only(releases):
    """For a format that the first release lacked."""
    return pytest.mark.parametrize("release", releases, ids=lambda folder: folder.name)


def pinned(release):
    return json.loads((release / "interface.json").read_text())


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def commit_of(release):
    commit = (release / "commit.txt").read_text().strip()
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT, capture_output=True).returncode:
        pytest.skip("this copy lacks the history")
    return commit


def leaves(result):
    return [x for part in result for x in leaves(part)] if isinstance(result, tuple) else [result]


def check_results(stored):
    for name, (layer, x, expected) in stored.items():
        for got, want in zip(leaves(layer(x)), leaves(expected), strict=True):
            np.testing.assert_allclose(got, want, atol=2e-5, err_msg=name, strict=True)


@pytest.mark.parametrize("module", ["drupe", "drupe.torch"])
def test_python_calls(release, module):
    pytest.importorskip(module)
    today = interface.python(module)
    for name, old in pinned(release)[module].items():
        assert name in today
        if old is None:
            continue
        new = today[name]
        by_position = [p for p in old if "POSITIONAL" in p[1]]
        assert [p[:2] for p in new[: len(by_position)]] == [p[:2] for p in by_position], name
        defaults = {p[0]: p[2:] for p in new}
        assert all(p[0] in defaults and p[2:] in ([], defaults[p[0]]) for p in old), name
        required = {p[0] for p in new if len(p) == 2 and "VAR" not in p[1]}
        assert required <= {p[0] for p in old}, name


def test_c_constants_functions_and_structs(release):
    today, old = interface.c(), pinned(release)["c"]
    for name, layout in old.items():
        if isinstance(layout, list) and layout[0] == "0: size_t size":  # it may grow at its end
            today[name] = [*today[name][: len(layout) - 1], layout[-1]]
    assert {name: today.get(name) for name in old} == old


def test_resize_options_of_their_released_size():
    src = drupe.MemoryDesc((1, 1, 2, 2), "f32", "nchw")
    sizes, out = ffi.new("int64_t[]", [4, 4]), ffi.new("drupe_primitive **")
    # What lies past the end would be refused, if it were read.
    options = ffi.new("drupe_resize_options *", {"size": 40, "output_size": sizes, "antialias": 1})
    assert lib.drupe_resize_create(out, src._handle, ffi.NULL, options) == 0
    lib.drupe_primitive_destroy(out[0])
    options.size = ffi.sizeof(options[0])
    assert lib.drupe_resize_create(out, src._handle, ffi.NULL, options) != 0


def test_command_line(release):
    commands = {part: flags for part, flags in pinned(release).items() if " " in part}
    for part, flags in commands.items():
        today = interface.command(part.split()[1])
        for flag, choices in flags.items():
            assert (today[flag] is None) == (choices is None), (part, flag)
            assert not today[flag] or (choices and set(choices) <= set(today[flag])), (part, flag)


def test_pickled_layers(release, isa):
    check_results(unpickled(release, "arrays"))


def test_pickled_layouts(release):
    descs, memory, values = unpickled(release, "layouts")
    assert [(repr(md), md.size) for md, *_ in descs] == [tuple(rest) for _, *rest in descs]
    assert np.array_equal(memory.numpy(), values)


def test_pickled_models(release):
    with pytest.importorskip("torch").no_grad():
        check_results(unpickled(release, "models"))


def with_names(stored):
    """A copy by way of a new pickle, and the globals of Drupe's that this names."""
    names = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            if module.partition(".")[0] == "drupe":
                names.add((module, name))
            return super().find_class(module, name)

    return Reader(io.BytesIO(pickle.dumps(stored))).load(), names


@pytest.mark.parametrize("name", ["arrays", "layouts", "transformed", "models", "narrow"])
def test_new_pickles_name_public_paths(name):
    if name in ("models", "narrow"):
        pytest.importorskip("torch")
    copied, names = with_names(unpickled(RELEASES[-1], name))
    assert names
    for module, member in names:
        assert module in PUBLIC
        assert member.partition(".")[0] in importlib.import_module(module).__all__
    if name == "arrays":
        check_results(copied)
    if name == "layouts":
        assert np.array_equal(copied[1].numpy(), copied[2])


def test_pickled_onnx_models():
    """Version 1. The int8 model was calibrated on a CPU with VNNI."""
    old = unpickled(Path(__file__).parent / "model-pickle-1", "models")
    new, names = with_names(old)
    assert names == {("drupe", "Model"), ("drupe.onnx", "InferenceSession")}
    for stored in old, new:
        feeds, (session, expected) = {"x": stored["x"]}, stored["session"]
        assert_same(session.run(None, feeds), expected)
        assert session.get_inputs()[0].shape == [1, 3, 12, 12]
        for name, (model, outputs) in stored["models"].items():
            assert ("-> u8 " in model.explain(feeds)) == (name == "int8")
            assert_same([*model.run(feeds).values()], [*outputs.values()], atol=1e-3)


@pytest.mark.parametrize("module", PUBLIC)
def test_a_public_name_is_pickled_as_itself(module):
    package = pytest.importorskip(module)
    members = [getattr(package, name) for name in package.__all__]
    copied, names = with_names(members)
    assert copied == members and names <= {(module, name) for name in package.__all__}


@only(RELEASES[1:])
def test_pickled_narrow_models(release):
    pytest.importorskip("torch")
    with environment(**BACK_ENDS["portable512"], DRUPE_TEST_FEATURES="vnni,bf16"):
        for precision, (model, x, expected) in unpickled(release, "narrow").items():
            np.testing.assert_allclose(model(x), expected, atol=5e-3, strict=True)
            assert {"int8": "u8_gemm", "bf16": "bf16_gemm"}[precision] in model.explain(x)


@only(RELEASES[1:])
def test_pickled_winograd_weights(release):
    with environment(**BACK_ENDS["portable"]):  # which has AVX2's layouts
        for algorithm, (w, x, expected) in unpickled(release, "transformed").items():
            conv = drupe.ConvForward(x.desc, w.desc, algorithm=algorithm)
            got = conv.execute(src=x, weights=w)["dst"].numpy()
            np.testing.assert_allclose(got, expected, atol=1e-3)
            newer = drupe.MemoryDesc(w.desc.dims, format=w.desc.format.replace("v1", "v2"))
            conv = drupe.ConvForward(x.desc, newer, algorithm=algorithm)
            again = conv.execute(src=x, weights=drupe.reorder(w, newer))["dst"].numpy()
            np.testing.assert_array_equal(again, got)


@only(RELEASES[1:])
def test_its_compiled_library(release, tmp_path):
    """The release's own `drupe compile` writes it, from the release's driver and listings.

    That command runs on today's libdrupe, to save building the release's. None of it is linked in.
    """
    archive, folders = tmp_path / "release.tar", ("runtime", "gen", "templates", "build")
    run("git", "archive", "-o", archive, commit_of(release), *folders, cwd=ROOT)
    run("tar", "xf", archive, cwd=tmp_path)
    (tmp_path / "runtime/drupe/_native").symlink_to(PREFIX)
    made = onnx_support.model(
        "(float[2,3] x, int64[2] i) => (float[] y, float[] z) { y = Relu(x)  z = Gather(w, i) }",
        w=noise(4, 5),
    )
    (tmp_path / "old.onnx").write_bytes(made.SerializeToString())
    source = f"{tmp_path / 'runtime'}:{tmp_path / 'gen'}"
    drupe_command("compile", "old.onnx", "--out", "old", cwd=tmp_path, PYTHONPATH=source)
    run("make", "-C", tmp_path / "old", "CFLAGS=-O0", "libold.so")

    loaded, x = drupe.load(tmp_path / "old/libold.so"), noise(2, 3)
    assert loaded.inputs == [("x", np.float32, (2, 3)), ("i", np.int64, (2,))]
    feeds = {"x": x, "i": np.int64([3, 0])}
    assert_same(list(loaded.run(feeds).values()), [np.maximum(x, 0), noise(4, 5)[[3, 0]]])
    assert "Gather" in loaded.explain(feeds)
    with pytest.raises(drupe.InvalidArgument, match="Gather"):
        loaded(x, np.int64([3, 4]))


def test_saved_results(release, capsys):
    assert main(["bench", "--load", str(release / "results.json"), "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((release / "results.json").read_text())


def test_saved_results_whose_numbers_all_have_a_point(release, tmp_path):
    saved = release / "results.json"
    (tmp_path / "copy").write_text(json.dumps(json.loads(saved.read_text(), parse_int=float)))
    assert records.to_json(records.load(tmp_path / "copy")) == records.to_json(records.load(saved))


def test_tuning_file(release, tmp_path):
    def plan():
        src = drupe.MemoryDesc((2, 70, 9, 11), format="nhwc")
        return drupe.ConvForward(src, drupe.MemoryDesc((75, 70, 3, 3)), padding=1)

    require_back_end("avx2")
    path = tmp_path / "tuning.txt"
    path.write_text((release / "tuning.txt").read_text().replace("Some CPU", cpu_name()))
    with environment(DRUPE_ISA="avx2"):
        usual = plan()
        assert list(tuning.read(path)[cpu_name()]) == [tuning.key_of(usual)]
        with environment(DRUPE_TUNING=str(path)):
            assert plan().explain() != usual.explain()


def test_its_kernels_can_be_compared_with_todays(release, capsys):
    commit = commit_of(release)
    with chdir(release):
        assert main(["diff", commit, "--only", "f32_gemm_6x16*", "--format", "json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["identical"] + len(report["kernels"]) == 2  # one for each instruction set
